"""The simulator that a run's settings name, checked against the real environment."""

from collections.abc import Mapping
from typing import Any

from surefoot.algorithms.assisted.learned import Known, LearnedWorld
from surefoot.envs.batch import Batch
from surefoot.envs.envs import Envs, Restartable
from surefoot.envs.python.states import NoRestartError
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Source, with_spec
from surefoot.errors import SettingError

BATCH = "simulator"
SAME, LEARNED, LEARNED_DYNAMICS = "same", "learned", "learned-dynamics"


def is_learned(simulator: Any) -> bool:
    return isinstance(simulator, str) and simulator in (LEARNED, LEARNED_DYNAMICS)


def is_named(simulator: Any) -> bool:
    """Whether the simulator is a separate environment, and not None, "same" or a learned one."""
    return not (simulator is None or is_learned(simulator) or (isinstance(simulator, str) and simulator == SAME))


def simulator_source(real: Source, simulator: Any, kwargs: Mapping[str, Any], share: float, seed: int) -> Source:
    """The source of a simulator that is not learned, checked against the real environment's spaces."""
    source = resolve(simulator, kwargs)[1] if is_named(simulator) else real
    if real.shared and (source is real or any(held is simulator for held in vars(real).values())):
        raise SettingError("One instance cannot be its own simulator too. Give its id, class or factory.", "simulator")
    ours, theirs = source.spec, real.spec
    if not ours.shows_like(theirs) or (ours.actions, ours.masked) != (theirs.actions, theirs.masked):
        raise SettingError(
            f"The simulator has {_spaces(ours)}, but the real environment has {_spaces(theirs)}. One policy must act "
            "in both, so give them the same.",
            "simulator",
        )
    return with_spec(source.perturbed(share, seed) if share else source, origins=theirs.origins)


def require_learnable(real: Source, simulator: str) -> None:
    spec = real.spec
    if len(spec.observations.leaves) > 1 or not spec.observations.leaves[0].is_float or spec.masked:
        raise SettingError(
            f"A learned simulator needs one Box of floats and no masks, but here are {_spaces(spec)}. "
            "Give a simulator of your own.",
            "simulator",
        )
    if simulator == LEARNED_DYNAMICS and known_outcome(real, simulator) is None:
        raise SettingError(
            "learned-dynamics takes the reward and the ending from the environment, which must be a surefoot.Env with "
            "outcome_of(observation, action, next_observation). Add that, or use simulator='learned'.",
            "simulator",
        )


def known_outcome(real: Source, simulator: str) -> Known | None:
    wanted = simulator == LEARNED_DYNAMICS and real.compiled
    known, space = getattr(real.env, "outcome_of", None) if wanted else None, real.spec.observations

    def widened(observation: Any) -> Any:
        return space.join(real.spec.widened(space.split(observation)))

    return known and (lambda before, action, after: known(widened(before), action, widened(after)))


def open_for_imagining(envs: Envs, source: Source) -> Restartable:
    """Make the simulator ready to try other actions from the real environment's states, or raise a `NoRestartError`."""
    remedy = "Give it a method state_of(observation)."
    try:
        if envs.spec.tasks and not source.compiled:
            raise NoRestartError("In a task family, only one that is written in JAX can be.")
        simulator = envs.restartable(BATCH, source)
        if simulator.reads_observations:
            return simulator
        if not (source.compiled or envs.source.compiled):
            envs.save_states()
            if envs.spec.state_size == simulator.spec.state_size:
                return simulator
    except NoRestartError as error:
        remedy = str(error)
    raise NoRestartError(
        "This estimator asks the simulator about actions that were not taken, so that must be put in the real "
        f"environment's states. {remedy} Or use simulator='learned'."
    )


def simulator_batch(envs: Envs, simulator: Any, world: LearnedWorld | None) -> Batch:
    if world is None:
        return envs.batch(BATCH)
    learned = world.simulator(envs.spec, envs.num_envs, known_outcome(envs.source, simulator))
    return Batch(BATCH, learned.spec, learned.size, learned)


def for_imagining(envs: Envs, simulator: Any, world: LearnedWorld | None) -> Restartable:
    return world.simulator(envs.spec, 1, known_outcome(envs.source, simulator)) if world else envs.restartable(BATCH)


def _spaces(spec: EnvSpec) -> str:
    return f"observations {spec.observations} and actions {spec.actions}{' with masks' * spec.masked}"
