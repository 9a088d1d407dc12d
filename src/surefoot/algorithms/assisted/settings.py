"""The settings that bring an estimator or a simulator to a policy gradient, and what they need."""

from typing import Annotated, Any, Literal

import equinox as eqx

from surefoot.algorithms.assisted import simulators
from surefoot.algorithms.assisted.estimators import ESTIMATORS, Estimator
from surefoot.algorithms.assisted.sigmas import NO_RESTART
from surefoot.algorithms.on_policy.base import AbstractOnPolicy, room_to_finish
from surefoot.envs.envs import Envs
from surefoot.envs.sources import CompiledSource
from surefoot.errors import SettingError
from surefoot.settings import About, is_data, settings_of

ESTIMATOR = About("How the gradient is estimated.", parts=ESTIMATORS)
DiagnosticTime = Annotated[int, About("The step of an episode whose gradient is diagnosed.", at_least=0)]
DiagnosticSamples = Annotated[
    tuple[int, int, int], About("States, actions in each, and continuations of each.", at_least=3, at_most=1000)
]


class AbstractAssistedSettings(AbstractOnPolicy):
    """Without an estimator, none of these apply."""

    estimator: Annotated[Estimator | None, ESTIMATOR] = None
    plain_updates: Annotated[int, About("The first updates use the state baseline.", at_least=0)] = 0
    simulator: Annotated[
        Any | None, About("An environment; or same, learned, or learned-dynamics, with the known reward.")
    ] = None
    simulator_kwargs: Annotated[dict[str, Any], About("Arguments for the simulator.")] = eqx.field(default_factory=dict)
    perturbation: Annotated[
        float, About("The simulator's masses and hinge damping are off by this share.", at_least=0, below=1)
    ] = 0.0
    perturbation_seed: Annotated[int, About("The signs of the perturbation come from it.", at_least=0)] = 0
    simulated_steps: Annotated[
        int | None, About("Steps in a simulated batch. None is batch_steps.", at_least=1, at_most=2**24)
    ] = None
    critic_data: Annotated[Literal["real", "simulated", "both"], About("What the critic is fitted to.")] = "real"
    model_sizes: Annotated[
        tuple[int, ...], About("Widths of a learned simulator's hidden layers.", at_least=1, at_most=16_384)
    ] = (64, 64)
    model_updates: Annotated[int, About("A learned simulator's minibatches a round.", at_least=1, at_most=100_000)] = (
        256
    )
    model_replay_size: Annotated[
        int, About("Real steps that a learned simulator keeps.", at_least=1, at_most=2**26)
    ] = 100_000
    normaliser_steps: Annotated[
        int | None, About("The first steps only set the normaliser, which is then frozen.", at_least=1)
    ] = None
    warmup_steps: Annotated[int, About("Steps after those, that only fit the critic and the models.", at_least=0)] = 0
    diagnose_every: Annotated[int | None, About("Updates between variance diagnostics.", at_least=1)] = None
    diagnostic_time: DiagnosticTime = 100
    diagnostic_samples: DiagnosticSamples = (16, 16, 8)

    def __check_init__(self) -> None:
        if self.estimator is None:
            own = settings_of(AbstractAssistedSettings).keys() - settings_of(AbstractOnPolicy).keys()
            for name in sorted(own):
                value, default = getattr(self, name), settings_of(type(self))[name].default
                if value is not default and (default is None or value != default):
                    raise SettingError(f"{name} needs an estimator. Add estimator='state', or another.", name)
            return
        named = self.chosen_simulator
        for wrong, setting, message in (
            (self.recurrent, "recurrent", "An estimator needs a policy without memory. Leave recurrent out."),
            (
                named is not None and not self.simulates,
                "simulator",
                "Nothing would use the simulator. Choose an estimator that does, or set critic_data.",
            ),
            (
                self.simulator_kwargs and (simulators.is_learned(named) or named is None or named == simulators.SAME),
                "simulator_kwargs",
                "simulator_kwargs needs a simulator that is named as an environment is.",
            ),
            (
                not is_data(self.simulator_kwargs),
                "simulator_kwargs",
                "simulator_kwargs holds an object, which no run folder can. Make the simulator in a factory instead.",
            ),
            (self.perturbation and simulators.is_learned(named), "perturbation", "A learned simulator has no masses."),
            (self.critic_data != "real" and not self.critic, "critic_data", "critic_data needs a critic."),
        ):
            if wrong:
                raise SettingError(message, setting)

    @property
    def simulates(self) -> bool:
        """Whether anything uses a simulator."""
        return self.plays_in_simulator or (self.estimator is not None and self.estimator.needs_simulator)

    @property
    def plays_in_simulator(self) -> bool:
        return self.critic_data != "real"

    @property
    def chosen_simulator(self) -> Any:
        """Where none is named: the environment itself if it is to be perturbed, or a learned one if one is needed."""
        if self.simulator is not None:
            return self.simulator
        return simulators.SAME if self.perturbation else simulators.LEARNED if self.simulates else None

    def prepare(self, envs: Envs) -> None:
        if self.estimator is None:
            return
        named, refusal = self.chosen_simulator, self.estimator.refusal(envs.spec)
        if simulators.is_learned(named):
            simulators.require_learnable(envs.source, named)
        elif named is not None:
            given = self.simulator_kwargs, self.perturbation, self.perturbation_seed
            source = simulators.simulator_source(envs.source, named, *given)
            refusal = refusal or (simulators.restart_refusal(source) if self.estimator.needs_simulator else None)
            if self.plays_in_simulator and self.rollout_steps(envs)[1] and not source.can_pause:
                raise SettingError(
                    "Whole episodes need copies that can wait for one another, which those of a vector environment "
                    "cannot. Give the simulator as an id, a class or a factory of single environments.",
                    "simulator",
                )
            if refusal is None:
                envs.add_batch(simulators.BATCH, source)
        if refusal:
            raise SettingError(refusal, "estimator")
        if self.diagnose_every and not isinstance(envs.source, CompiledSource):
            raise SettingError(f"The variance diagnostic {NO_RESTART}. Leave diagnose_every out.", "diagnose_every")
        if self.diagnose_every and (limit := envs.spec.max_episode_steps) and self.diagnostic_time >= limit:
            raise SettingError(
                f"Episodes end after {limit} steps, so none reaches diagnostic_time={self.diagnostic_time}. Lower it.",
                "diagnostic_time",
            )

    def rollout_steps(self, envs: Envs) -> tuple[int, int]:
        steps, room = super().rollout_steps(envs)
        return steps, room_to_finish(envs) if self.estimator and not self.estimator.bootstrap else room
