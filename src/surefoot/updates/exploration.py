"""How off-policy methods act while they train."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from surefoot.maths.bounded import AbstractBounded, Action


@dataclasses.dataclass(frozen=True)
class Exploration:
    """Uniform actions in the warm-up, the actor's samples for `explore_fraction` of the `horizon`, then greedy ones.

    The fields but for the last two are the algorithm's settings of those names. Correlated noise follows
    x ← x − θ·x + e, from zero at each episode's start (Ornstein and Uhlenbeck, 1930).
    """

    warmup_steps: int
    random_warmup: bool = True
    explore_fraction: float = 1.0
    noise: str = "gaussian"
    noise_theta: float = 0.15
    horizon: ArrayLike = math.inf
    share: float = 1.0
    """This stream's fraction of the run's environments, and so of its steps."""

    def __call__(
        self, distribution: AbstractBounded, noise: Action, first: Array, memory: Any, steps: Array
    ) -> tuple[Action, Action]:
        """A `Behaviour`, whose memory is the noise that it last used."""
        steps, drift = steps[:, None] / self.share, noise
        if self.noise != "gaussian":
            drift += (1 - self.noise_theta) * jnp.where(first[:, None], 0.0, memory)
        is_noisy = self.explore_fraction == 1 or steps < self.explore_fraction * self.horizon
        action = distribution.shape_noise(jnp.where(is_noisy, drift, 0.0))
        return jnp.where(self.random_warmup and steps < self.warmup_steps, distribution.uniform(noise), action), drift
