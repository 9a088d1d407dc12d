"""Balancing a pole on a cart (Barto, Sutton and Anderson, 1983), with the constants of Gymnasium's CartPole-v1."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome

_GRAVITY, _CART_MASS, _POLE_MASS, _HALF_LENGTH, _PUSH, _DT = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
_MAX_POSITION, _MAX_ANGLE = 2.4, math.radians(12)


class CartPole(Env):
    """Keep a pole upright on a cart. The reward is 1 per step.

    The state and the observation are (position, velocity, angle, angular velocity).
    """

    def __init__(self, max_episode_steps: int = 500) -> None:
        high = np.array([2 * _MAX_POSITION, np.inf, 2 * _MAX_ANGLE, np.inf], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Discrete(2)
        self.max_episode_steps = max_episode_steps

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        _, velocity, angle, spin = state
        sin, cos, mass = jnp.sin(angle), jnp.cos(angle), _CART_MASS + _POLE_MASS
        lever = _POLE_MASS * _HALF_LENGTH / mass
        drive = jnp.where(action == 1, _PUSH, -_PUSH) / mass + lever * spin**2 * sin
        spin_rate = (_GRAVITY * sin - cos * drive) / (_HALF_LENGTH * 4 / 3 - lever * cos**2)
        state = state + _DT * jnp.stack([velocity, drive - lever * spin_rate * cos, spin, spin_rate])
        fallen = (jnp.abs(state[0]) > _MAX_POSITION) | (jnp.abs(state[2]) > _MAX_ANGLE)
        return state, Outcome(state, 1.0, terminated=fallen)

    def state_of(self, observation: Array) -> Array:
        return observation
