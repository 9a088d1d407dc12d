"""Swinging a pendulum upright with too little torque to lift it, with the constants of Gymnasium's Pendulum-v1."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome

_MAX_SPIN, _MAX_TORQUE, _DT = 8.0, 2.0, 0.05


class Pendulum(Env):
    """Swing a pendulum upright and hold it there.

    The rod has unit mass and length. The state is (angle from upright, angular velocity); `g` is gravity.
    """

    def __init__(self, g: float = 10.0, max_episode_steps: int = 200) -> None:
        high = np.array([1, 1, _MAX_SPIN], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-_MAX_TORQUE, _MAX_TORQUE, (1,))
        self.max_episode_steps = max_episode_steps
        self.g = g

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (2,), minval=-1, maxval=1) * jnp.array([np.pi, 1])
        return state, _observe(state)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        angle, spin = state
        torque = jnp.clip(action[0], -_MAX_TORQUE, _MAX_TORQUE)
        from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
        reward = -(from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin = jnp.clip(spin + _DT * (1.5 * self.g * jnp.sin(angle) + 3 * torque), -_MAX_SPIN, _MAX_SPIN)
        state = jnp.stack([angle + _DT * spin, spin])
        return state, Outcome(_observe(state), reward)

    def state_of(self, observation: Array) -> Array:
        return jnp.stack([jnp.arctan2(observation[1], observation[0]), observation[2]])


def _observe(state: Array) -> Array:
    return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
