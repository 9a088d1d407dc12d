"""The settings that add a gradient estimator or a simulator to a policy-gradient algorithm."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.assisted import simulators
from surefoot.algorithms.assisted.estimators import ESTIMATORS, Estimator
from surefoot.envs.sources import Source
from surefoot.errors import SettingError
from surefoot.settings import About, Only, is_data, part_from

ESTIMATOR = About("How the gradient is estimated.", parts=ESTIMATORS)
DiagnosticTime = Annotated[int, About("The step of an episode whose gradient is diagnosed.", at_least=0)]
DiagnosticSamples = Annotated[
    tuple[int, int, int], About("States, actions per state, and rollouts per action.", at_least=3, at_most=1000)
]


def _only(when: str, holds: Callable[["ModelAssistance"], object]) -> Only:
    return Only(when, lambda settings: holds(part_from(settings, ModelAssistance)))


_WITH_ESTIMATOR = Only("with an estimator, such as estimator='state'", lambda settings: settings.estimator is not None)
_WITH_SIMULATION = _only(
    "where the estimator, the predictor or critic_data uses a simulator", lambda own: own.simulates
)
_WITH_LEARNED = _only("with a learned simulator", lambda own: simulators.is_learned(own.chosen_simulator))
_WITH_WARMUP = _only("with warmup_steps", lambda own: own.warmup_steps)
_WITH_DIAGNOSTIC = _only("with diagnose_every", lambda own: own.diagnose_every)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelAssistance:
    """VPG, NPG and PicCoLO include the annotated settings. The plain fields are settings that they have already."""

    estimator: Estimator | None
    recurrent: bool
    rule: str = "model-free"
    predictor: str = "none"

    plain_updates: Annotated[int, About("Initial updates with the state baseline.", at_least=0), _WITH_ESTIMATOR] = 0
    simulator: Annotated[
        Any | None,
        About("The simulator: an environment, same, learned, or learned-dynamics (which uses the known reward)."),
        _WITH_ESTIMATOR,
        _WITH_SIMULATION,
    ] = None
    simulator_kwargs: Annotated[
        dict[str, Any],
        About("Arguments for the simulator."),
        _only("with a simulator that is named as an environment is", lambda own: simulators.is_named(own.simulator)),
    ] = dataclasses.field(default_factory=dict)
    perturbation: Annotated[
        float,
        About("The simulator's masses and hinge damping are off by this fraction.", at_least=0, below=1),
        _WITH_ESTIMATOR,
        _WITH_SIMULATION,
        _only("to a simulator with masses, not a learned one", lambda own: not simulators.is_learned(own.simulator)),
    ] = 0.0
    perturbation_seed: Annotated[
        int,
        About("The seed for the signs of the perturbation.", at_least=0),
        _only("with a perturbation", lambda own: own.perturbation),
    ] = 0
    simulated_steps: Annotated[
        int | None,
        About("Steps in a simulated batch. None is batch_steps.", at_least=1, at_most=2**24),
        _only("where the predictor or critic_data plays in a simulator", lambda own: own.plays_in_simulator),
    ] = None
    critic_data: Annotated[
        Literal["real", "simulated", "both"], About("What the critic is fitted to."), _WITH_ESTIMATOR, words.WITH_CRITIC
    ] = "real"
    model_sizes: Annotated[
        tuple[int, ...], About("Widths of the simulator's hidden layers.", at_least=1, at_most=16_384), _WITH_LEARNED
    ] = (64, 64)
    model_updates: Annotated[
        int, About("Minibatches per update that fit the learned simulator.", at_least=1, at_most=100_000), _WITH_LEARNED
    ] = 256
    model_replay_size: Annotated[
        int, About("The learned simulator's replay buffer size, in steps.", at_least=1, at_most=2**26), _WITH_LEARNED
    ] = 100_000
    normaliser_steps: Annotated[
        int | None, About("The first steps only set the normaliser, which is then frozen.", at_least=1), _WITH_ESTIMATOR
    ] = None
    warmup_steps: Annotated[
        int, About("Steps after normaliser_steps that only fit the critic and models.", at_least=0), _WITH_ESTIMATOR
    ] = 0
    warmup_critic_epochs: Annotated[
        int | None,
        About("The critic's epochs on each batch of the warm-up. None is critic_epochs.", at_least=1, at_most=100_000),
        _WITH_WARMUP,
        words.WITH_CRITIC,
    ] = None
    warmup_dynamics_updates: Annotated[
        int | None,
        About(
            "Minibatches that fit the dynamics in a warm-up update. None is model_updates.", at_least=1, at_most=10**5
        ),
        _WITH_WARMUP,
        _WITH_LEARNED,
    ] = None
    warmup_reward_updates: Annotated[
        int | None,
        About("Minibatches that fit the reward in a warm-up update. None is model_updates.", at_least=1, at_most=10**5),
        _WITH_WARMUP,
        _WITH_LEARNED,
    ] = None
    diagnose_every: Annotated[
        int | None, About("Updates between variance diagnostics.", at_least=1), _WITH_ESTIMATOR
    ] = None
    diagnostic_time: Annotated[DiagnosticTime, _WITH_DIAGNOSTIC] = 100
    diagnostic_samples: Annotated[DiagnosticSamples, _WITH_DIAGNOSTIC] = (16, 16, 8)

    def __post_init__(self) -> None:
        if self.estimator is not None and self.recurrent:
            raise SettingError("An estimator needs a policy without memory. Leave recurrent out.", "recurrent")
        if not is_data(self.simulator_kwargs):
            raise SettingError(
                "simulator_kwargs holds an object, which no run folder can. Make the simulator in a factory instead.",
                "simulator_kwargs",
            )

    @property
    def warmup_updates(self) -> dict[str, int]:
        """The minibatches for each network of a learned simulator, in an update of the warm-up."""
        dynamics = self.warmup_dynamics_updates or self.model_updates
        return {"change": dynamics, "ending": dynamics, "reward": self.warmup_reward_updates or self.model_updates}

    @property
    def predictor_in_force(self) -> str:
        if self.rule == "model-free":
            return "none"
        if self.predictor != "auto":
            return self.predictor
        return "last-batch" if self.simulator is None and not self.perturbation else "simulator"

    @property
    def plays_in_simulator(self) -> bool:
        return self.critic_data != "real" or self.predictor_in_force == "simulator"

    @property
    def simulates(self) -> bool:
        """Whether anything uses a simulator."""
        return self.plays_in_simulator or (self.estimator is not None and self.estimator.needs_simulator)

    @property
    def chosen_simulator(self) -> Any:
        """The named simulator; by default the real environment if it is perturbed, or a learned one if needed."""
        if self.simulator is not None:
            return self.simulator
        return simulators.SAME if self.perturbation else simulators.LEARNED if self.simulates else None

    def simulator_source(self, real: Source) -> Source | None:
        """The simulator's environment source, or None if there is no simulator or it is learned."""
        if (named := self.chosen_simulator) is None or simulators.is_learned(named):
            return None
        return simulators.simulator_source(
            real, named, self.simulator_kwargs, self.perturbation, self.perturbation_seed
        )
