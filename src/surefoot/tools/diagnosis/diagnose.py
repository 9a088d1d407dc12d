"""`diagnose`: where a policy gradient's variance comes from, and how much of it each estimator leaves."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from surefoot.algorithms.assisted import simulators
from surefoot.algorithms.assisted.estimators import ESTIMATORS, Estimator, StateBaseline
from surefoot.algorithms.assisted.learned import LearnedWorld
from surefoot.algorithms.assisted.sigmas import for_sigmas, measure_sigmas
from surefoot.envs.envs import Envs, Restartable
from surefoot.envs.python.states import NoRestartError
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import Source, with_spec
from surefoot.errors import SettingError, SurefootError, import_extra
from surefoot.networks.model import Model
from surefoot.networks.policy import Policy
from surefoot.options import DiagnoseOptions
from surefoot.paths import Location
from surefoot.settings import About, Setting, from_arguments
from surefoot.storage.arrays import filled
from surefoot.storage.folder import RunFolder
from surefoot.storage.outputs import output_file
from surefoot.storage.policy_file import check_spaces, load, read_policy
from surefoot.tools.diagnosis.comparison import compare
from surefoot.tools.diagnosis.plot import draw

_MOST_ENVS, _WORLD = 50, "assistance.world."


@dataclasses.dataclass(frozen=True, eq=False)
class Diagnosis:
    """The noise of one policy's gradient. Variances are summed over the parameters."""

    sigmas: dict[str, float] | None
    """Standard deviations of one step's z·G due to the "state", "action" and later "trajectory"; None if unmeasured."""
    survivors: int
    """How many of the sampled episodes lasted until that step."""
    errors: dict[str, float]
    """For each estimator, the mean over episodes of ‖g − g_ref‖²."""
    standard_errors: dict[str, float]
    notes: tuple[str, ...]
    """Why something was not measured."""

    @property
    def reductions(self) -> dict[str, float]:
        """The fraction of each other estimator's error that the last one removes."""
        *others, last = self.errors
        return {name: 1 - self.errors[last] / self.errors[name] for name in others if self.errors[name]}


def diagnose(
    run: Policy | Location,
    env: Any,
    *,
    episodes: int = 200,
    reference_episodes: int = 2000,
    estimators: Mapping[str, Any] | None = None,
    simulator: Any = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    perturbation: float = 0.0,
    gamma: float | None = None,
    time: int = 100,
    samples: tuple[int, int, int] = (30, 30, 30),
    seed: int = 0,
    plot: Location | None = None,
    workers: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    env_python: Location | None = None,
    **own_networks: Any,
) -> Diagnosis:
    """Split the variance of a frozen policy's gradient by its causes, and compare estimators on the same episodes.

    Args:
        run: A run folder, a policy file or a policy, from an on-policy method without memory.
        env: The real environment, in any form that `train` takes.
        episodes: Episodes on which the estimators are compared.
        reference_episodes: Other episodes, over which the state baseline's mean is the reference gradient.
        estimators: Those to compare, by any names. None is all five, with their defaults.
        simulator: As in training. None is the one that the run learned, if it did, and otherwise the same environment.
        simulator_kwargs: Arguments for the simulator.
        perturbation: The fraction by which the simulator's masses are perturbed.
        gamma: The discount factor. None is the run's, or else 0.99.
        time: The step of an episode whose gradient is split.
        samples: States, actions in each, and continuations of each, for that split.
        seed: The random seed.
        plot: A PNG, SVG or PDF file for a plot of the results. It needs the `report` extra.
        workers: Processes for a Python environment. 0 keeps it in this one, and None chooses by timing it.
        env_kwargs: Arguments for the environment.
        env_python: Another interpreter for the workers.
        own_networks: For a saved policy, any `encoder`, `actor_network` or `critic_network` of your own, again.
    """
    options = from_arguments(DiagnoseOptions, locals())
    if picture := options.plot and output_file(options.plot, "plot", (".png", ".svg", ".pdf")):
        import_extra("matplotlib", extra="report", needed_by="A plot")
    model, (record, arrays) = _model(run, own_networks), _saved(run)
    _, real = resolve(env, options.env_kwargs, python=options.env_python)
    check_spaces(model.spec, real.spec, "The policy")
    real = with_spec(real, origins=model.spec.origins)
    gamma = record.get("gamma", 0.99) if options.gamma is None else options.gamma
    sigma_key, key = jax.random.split(jax.random.key(options.seed))
    with Envs(real, real.fixed_size or min(options.episodes, _MOST_ENVS), workers=options.workers) as envs:
        envs.require_pausing("diagnose")
        try:
            model_envs, reason = _simulator(envs, options, record, arrays), None
        except NoRestartError as error:
            model_envs, reason = None, str(error)
        chosen, notes = _estimators(estimators, real, model_envs, reason)
        sigmas, survivors, why_not = _sigmas(envs, model, gamma, options, sigma_key)
        errors = compare(envs, model, chosen, model_envs, gamma, (options.episodes, options.reference_episodes), key)
    means = {name: float(each.mean()) for name, each in errors.items()}
    standard_errors = {name: float(each.std(ddof=1) / np.sqrt(len(each))) for name, each in errors.items()}
    if picture:
        draw(picture, sigmas, options.time, means, standard_errors)
    return Diagnosis(sigmas, survivors, means, standard_errors, (*notes, *why_not))


def _model(run: Any, own_networks: Mapping[str, Any]) -> Model:
    policy = run if isinstance(run, Policy) else load(run, **own_networks)
    if not isinstance(policy.model, Model) or policy.recurrent:
        raise SurefootError("diagnose measures a policy gradient, so it needs an on-policy method's, without memory.")
    return policy.model


def _sigmas(
    envs: Envs, model: Model, gamma: float, options: DiagnoseOptions, key: PRNGKeyArray
) -> tuple[dict[str, float] | None, int, list[str]]:
    """The split of the variance, how many episodes lasted long enough for it, and any reason that there is none."""
    try:
        measure = jax.jit(partial(measure_sigmas, for_sigmas(envs), model, gamma, options.time, options.samples))
    except NoRestartError as error:
        return None, 0, [str(error)]
    found = envs.run(partial(measure, key))
    if not found.survivors:
        return None, 0, [f"No episode lasted until step {options.time}. Choose an earlier time."]
    return {name: float(sigma) for name, sigma in found.by_name.items()}, int(found.survivors), []


def _saved(run: Any) -> tuple[Mapping[str, Any], dict[str, np.ndarray]]:
    """A run folder's or a snapshot's settings, and the arrays of the simulator that it learned."""
    if isinstance(run, Policy):
        return {}, {}
    if not RunFolder(run).has_checkpoint:
        header, arrays = read_policy(run, companions=True)
        return header.get("record", {}), arrays
    header, arrays = RunFolder(run).read_checkpoint()
    parts = _WORLD + "dynamics", _WORLD + "starts"
    return header["record"], {name.removeprefix(_WORLD): own for name, own in arrays.items() if name.startswith(parts)}


def _simulator(
    envs: Envs, options: DiagnoseOptions, record: Mapping[str, Any], arrays: dict[str, np.ndarray]
) -> Restartable:
    """A simulator that can try other actions from a state. If there is none, a `NoRestartError` says why."""
    real = envs.source
    named = options.simulator
    if named is None:
        named = record["simulator"] or simulators.LEARNED if arrays and not options.perturbation else simulators.SAME
    if options.simulator_kwargs and not simulators.is_named(named):
        raise SettingError("simulator_kwargs needs a simulator that is named as an environment is.", "simulator_kwargs")
    if simulators.is_learned(named):
        if options.perturbation:
            raise SettingError("A learned simulator has no masses.", "perturbation")
        if not arrays:
            raise SettingError(
                "This is not the folder or a snapshot of a run that learned a simulator. Name another.", "simulator"
            )
        simulators.require_learnable(real, named)
        like = jax.eval_shape(partial(LearnedWorld.make, real.spec, tuple(record["model_sizes"]), 1), jax.random.key(0))
        parts = filled(
            like.for_playing, arrays, "The learned simulator", "Use the environment that the run trained on."
        )
        return dataclasses.replace(like, **parts).simulator(real.spec, 1, simulators.known_outcome(real, named))
    if options.simulator is None and real.shared:
        return simulators.open_for_imagining(envs, real)
    source = simulators.simulator_source(real, named, options.simulator_kwargs, options.perturbation, options.seed)
    return simulators.open_for_imagining(envs, source)


def _estimators(
    given: Mapping[str, Any] | None, real: Source, simulator: Restartable | None, reason: str | None
) -> tuple[dict[str, Estimator], list[str]]:
    if given is None:
        # On a single episode, centring would take out the very thing that is estimated.
        every = {name: cls() for name, cls in ESTIMATORS.items()} | {"state": StateBaseline(centre=False)}
        able = {name: one for name, one in every.items() if not (reason and one.needs_simulator)}
        return able, [f"{', '.join(name for name in every if name not in able)}: {reason}"] if reason else []
    if not isinstance(given, Mapping) or not given:
        raise SettingError("estimators must be a dict from names of your choice to estimators.", "estimators")
    setting, chosen = Setting("estimators", Estimator, None, About(parts=ESTIMATORS)), {}
    for name, one in given.items():
        estimator = setting.convert(one)
        if refusal := estimator.refusal(real.spec, simulator) or (estimator.needs_simulator and reason):
            raise SettingError(refusal, "estimators")
        chosen[str(name)] = dataclasses.replace(estimator, centre=False) if hasattr(estimator, "centre") else estimator
    return chosen, []
