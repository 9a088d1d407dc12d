"""Running in a circle without leaving a narrow strip, after the Point-Circle task of Achiam et al. (2017)."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome

_FIELD = 40.0


class PointCircle(Env):
    """Run anticlockwise on a circle of `radius` for the most reward. Each step beyond |x| = `x_limit` costs 1.

    The state is (x, y, heading), and the action is a stride and a turn. A cost limit of 5 suits it.
    """

    def __init__(self, radius: float = 15.0, x_limit: float = 2.5, max_episode_steps: int = 65) -> None:
        most, seen = np.array([1, 0.25], np.float32), np.array([_FIELD / radius, _FIELD / radius, 1, 1], np.float32)
        self.observation_space, self.action_space = spaces.Box(-seen, seen), spaces.Box(-most, most)
        self.radius, self.x_limit, self.max_episode_steps = radius, x_limit, max_episode_steps

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        state = jnp.array([0, 0, jax.random.uniform(key, minval=-np.pi, maxval=np.pi)])
        return state, self._observe(state)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        stride, turn = jnp.clip(action, self.action_space.low, self.action_space.high)
        heading = state[2] + turn
        dx, dy = stride * jnp.cos(heading), stride * jnp.sin(heading)
        x, y = jnp.clip(state[0] + dx, -_FIELD, _FIELD), jnp.clip(state[1] + dy, -_FIELD, _FIELD)
        reward = (x * dy - y * dx) / (1 + jnp.abs(jnp.hypot(x, y) - self.radius))
        state = jnp.stack([x, y, heading])
        return state, Outcome(self._observe(state), reward, info={"cost": jnp.abs(x) > self.x_limit})

    def _observe(self, state: Array) -> Array:
        x, y, heading = state
        return jnp.stack([x / self.radius, y / self.radius, jnp.cos(heading), jnp.sin(heading)])
