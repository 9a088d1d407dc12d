"""Balancing a heavy pole with a continuous force, after the DART task of Cheng et al. (2019)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome

_GRAVITY, _HALF_LENGTH, _FORCE, _DT, _SUBSTEPS = 9.81, 0.3, 100.0, 0.02, 2
_RAIL, _MAX_ANGLE, _START = 1.0, 0.2, 0.01


class CartPoleBalance(Env):
    """Keep a pole within 0.2 of upright. The reward is 1 per step, and a return of 950 counts as solved.

    The state and the observation are (position, angle, velocity, angular velocity). The cart is stopped at ±1.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(
        self,
        cart_mass: float = 9.42477796,
        pole_mass: float = 4.8953899,
        hinge_damping: float = 1.0,
        max_episode_steps: int = 1000,
    ) -> None:
        self.cart_mass, self.pole_mass, self.hinge_damping = cart_mass, pole_mass, hinge_damping
        self.max_episode_steps = max_episode_steps

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return (jax.random.uniform(key, (4,), jnp.float32, -_START, _START),) * 2

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        after = state
        for _ in range(_SUBSTEPS):
            after = self._substep(after, _FORCE * jnp.clip(action[0], -1, 1))
        return after, Outcome(after, *self.outcome_of(state, action, after))

    def state_of(self, observation: Array) -> Array:
        return observation

    def outcome_of(self, observation: Array, action: Array, next_observation: Array) -> tuple[float, Array]:
        return 1.0, (jnp.abs(next_observation[1]) > _MAX_ANGLE) | ~jnp.isfinite(next_observation).all()

    def perturb(self, scale: Callable[[Any], Any]) -> None:
        self.cart_mass, self.pole_mass, self.hinge_damping = scale([self.cart_mass, self.pole_mass, self.hinge_damping])

    def _substep(self, state: Array, force: Array) -> Array:
        position, angle, velocity, spin = state
        lever, mass = float(self.pole_mass) * _HALF_LENGTH, float(self.cart_mass + self.pole_mass)
        coupling, inertia = lever * jnp.cos(angle), lever * _HALF_LENGTH * 4 / 3
        push = force - velocity + lever * spin**2 * jnp.sin(angle)
        torque = _GRAVITY * lever * jnp.sin(angle) - float(self.hinge_damping) * spin
        determinant = mass * inertia - coupling**2
        velocity += _DT * (inertia * push - coupling * torque) / determinant
        spin += _DT * (mass * torque - coupling * push) / determinant
        position += _DT * velocity
        stopped = (jnp.abs(position) >= _RAIL) & (position * velocity > 0)
        return jnp.stack([jnp.clip(position, -_RAIL, _RAIL), angle + _DT * spin, jnp.where(stopped, 0, velocity), spin])
