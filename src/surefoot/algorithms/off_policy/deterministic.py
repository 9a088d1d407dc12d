"""What DDPG and TD3 share: an actor with no spread of its own, and the noise that it explores with."""

import abc
import math
from typing import Annotated, Literal

from jaxtyping import PRNGKeyArray, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.off_policy.base import AbstractOffPolicy
from surefoot.algorithms.off_policy.exploration import Exploration
from surefoot.algorithms.off_policy.learner import Targets
from surefoot.envs.simulator import EnvSpec
from surefoot.networks.network import Architecture
from surefoot.networks.q_model import QModel, Spread
from surefoot.settings import About


class AbstractDeterministic(AbstractOffPolicy):
    noise: Annotated[
        Literal["gaussian", "ornstein-uhlenbeck"], About("Exploration noise: fresh at each step, or drifting.")
    ] = "gaussian"
    noise_std: words.NoiseStd = 0.1
    noise_theta: Annotated[
        float, About("With drifting noise, the share that fades in a step.", at_least=0, at_most=1)
    ] = 0.15
    explore_fraction: Annotated[
        float, About("The share of the horizon for which the noise is on; 1 is for ever.", at_least=0, at_most=1)
    ] = 1.0

    @property
    @abc.abstractmethod
    def num_critics(self) -> int: ...

    def init_model(self, spec: EnvSpec, form: Architecture, key: PRNGKeyArray) -> QModel:
        return QModel.make(
            spec,
            form,
            Spread(std=self.noise_std),
            critics=self.num_critics,
            key=key,
            **self.inputs,
        )

    def targets_of(self, model: QModel) -> Targets:
        return Targets(actor=model.actor, critics=model.critics)

    def exploration(self, horizon: Scalar) -> Exploration:
        return Exploration(
            self.warmup_steps if self.random_warmup else 0,
            math.inf if self.explore_fraction == 1 else self.explore_fraction * horizon,
            1.0 if self.noise == "gaussian" else self.noise_theta,
        )
