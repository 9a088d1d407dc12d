"""How off-policy methods act while they train."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import ArrayLike, Scalar

from surefoot.experience.rollout import Stream
from surefoot.maths.bounded import AbstractBounded, Action


@dataclasses.dataclass(frozen=True)
class Exploration:
    """Uniform actions for `uniform_steps`, then the actor's samples until `noisy_steps`, and greedy ones after that.

    The actor's noise follows x ← x − θ·x + e, from zero at each episode's start (Ornstein and Uhlenbeck, 1930).
    With `theta` at 1 the noise is independent at each step.
    """

    uniform_steps: int
    noisy_steps: ArrayLike = math.inf
    theta: float = 1.0
    share: float = 1.0
    """This stream's fraction of the run's environments, and so of its steps."""

    @staticmethod
    def of(settings: Any, horizon: Scalar) -> "Exploration":
        """Built from whichever of `random_warmup`, `explore_fraction`, `noise` and `noise_theta` an algorithm has."""
        fraction, drifts = (
            getattr(settings, "explore_fraction", 1),
            getattr(settings, "noise", "gaussian") != "gaussian",
        )
        return Exploration(
            settings.warmup_steps if settings.random_warmup else 0,
            math.inf if fraction == 1 else fraction * horizon,
            settings.noise_theta if drifts else 1.0,
        )

    def __call__(self, distribution: AbstractBounded, noise: Action, stream: Stream) -> tuple[Action, Action]:
        assert stream.memory is not None
        steps = stream.env.total_steps / self.share
        drift = (1 - self.theta) * jnp.where(stream.env.first[:, None], 0.0, stream.memory) + noise
        action = distribution.shape_noise(jnp.where(steps < self.noisy_steps, drift, 0.0))
        return jnp.where(steps < self.uniform_steps, distribution.uniform(noise), action), drift
