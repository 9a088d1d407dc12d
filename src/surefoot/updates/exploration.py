"""How off-policy methods act while they train."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from surefoot.maths.bounded import Action
from surefoot.maths.distributions import Categorical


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
        self, distribution: Any, noise: Action, first: Array, memory: Any, steps: Array
    ) -> tuple[Action, Action]:
        """A `Behaviour`, whose memory is the correlated noise that it last used."""
        steps, drift = steps[:, None] / self.share, noise
        if self.noise != "gaussian":
            memory = drift = noise + (1 - self.noise_theta) * jnp.where(first[:, None], 0.0, memory)
        if self.explore_fraction < 1:
            drift = jnp.where(steps < self.explore_fraction * self.horizon, drift, 0.0)
        action = distribution.shape_noise(drift)
        return jnp.where(self.random_warmup and steps < self.warmup_steps, distribution.uniform(noise), action), memory


@dataclasses.dataclass(frozen=True)
class EpsilonGreedy:
    """Uniform actions in the warm-up; and then with a chance ε, which falls linearly. The fields are as above."""

    warmup_steps: int
    random_warmup: bool
    initial_epsilon: float
    final_epsilon: float
    epsilon_fraction: float
    cost_limit: Any
    horizon: ArrayLike
    share: float = 1.0

    def epsilon(self, steps: Array) -> Array:
        fallen = jnp.minimum((steps + 1) / (self.epsilon_fraction * self.horizon + 1), 1)
        epsilon = self.initial_epsilon + fallen * (self.final_epsilon - self.initial_epsilon)
        if self.cost_limit is not None:
            # The multipliers should follow the cost of the policy itself, which explores by its softmax.
            epsilon *= 1 - jnp.minimum(steps / self.horizon, 1)
        return jnp.where(self.random_warmup and steps < self.warmup_steps, 1.0, epsilon)

    def __call__(self, policy: Categorical, noise: Array, first: Array, memory: Any, steps: Array) -> tuple[Array, Any]:
        own = policy.greedy() if self.cost_limit is None else policy
        return own.mixed_with_uniform(self.epsilon(steps[:, None, None] / self.share)).shape_noise(noise), memory
