"""How off-policy methods act while they train."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from surefoot.envs.simulator import EnvSpec
from surefoot.maths.bounded import Action
from surefoot.maths.distributions import Categorical
from surefoot.networks.actor import output_size
from surefoot.networks.branches import branches_of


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

    def blank_memory(self, spec: EnvSpec, size: int) -> Array:
        return jnp.zeros((size, output_size(spec.actions)))

    def randomness(self, distribution: Any, key: PRNGKeyArray) -> Array:
        return distribution.noise(key)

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
    """Random actions in the warm-up; and then with a chance ε, which falls linearly. The fields are as above.

    While ε falls, a random action may be held: for at least k steps with a chance of 1/k (Dabney et al., 2021). Random
    actions that change at every step cancel out, and so never reach what lies far away.
    """

    warmup_steps: int
    random_warmup: bool
    initial_epsilon: float | None
    final_epsilon: float
    epsilon_fraction: float
    hold_random_actions: bool
    cost_limit: Any
    horizon: ArrayLike
    share: float = 1.0

    def blank_memory(self, spec: EnvSpec, size: int) -> tuple[Array, Array]:
        """For how many steps a random action has been held, and the noise that chooses it among those allowed."""
        return jnp.zeros((size, 1)), jnp.zeros((size, *branches_of(spec.actions).real.shape))

    def randomness(self, policy: Categorical, key: PRNGKeyArray) -> tuple[Array, Array]:
        return policy.noise(key), jax.random.uniform(jax.random.fold_in(key, 1), (policy.logits.shape[0], 2))

    def __call__(self, policy: Categorical, noise: Any, first: Array, memory: Any, steps: Array) -> tuple[Array, Any]:
        (gumbel, chances), steps, (age, held) = noise, steps[:, None] / self.share, memory
        learning = steps - self.random_warmup * self.warmup_steps
        fallen = jnp.clip((learning + 1) / (self.epsilon_fraction * self.horizon + 1), 0, 1)
        initial = self.initial_epsilon
        if initial is None:
            initial, fallen = 1.0, fallen if self.random_warmup else jnp.ones_like(fallen)
        epsilon = jnp.where(learning < 0, 1.0, initial + fallen * (self.final_epsilon - initial))
        own = policy.mode()
        if self.cost_limit is not None:
            # The multipliers should follow the cost of the policy itself, which explores by its softmax.
            own, epsilon = policy.shape_noise(gumbel), epsilon * (1 - fallen * jnp.minimum(steps / self.horizon, 1))
        # An action goes on with a chance of age/(age + 1).
        least_age = jnp.where(self.hold_random_actions & (fallen < 1), chances[:, :1] / (1 - chances[:, :1]), jnp.inf)
        holds, starts = (age > least_age) & ~first[:, None], chances[:, 1:] < epsilon
        held, age = jnp.where(holds[..., None], held, gumbel), jnp.where(holds, age + 1, starts.astype(float))
        return jnp.where(age > 0, policy.uniform(held), own), (age, held)
