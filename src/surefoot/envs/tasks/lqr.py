"""A linear system with a quadratic cost, on which values and gradients have closed forms."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome
from surefoot.errors import SurefootError


class LQR(Env):
    """Steer x′ = a·x + b·u + noise from a standard normal start. The reward is −(xᵀ·c·x + uᵀ·r·u).

    A number for `c` or `r` is that multiple of the identity. Nothing is clipped.
    """

    def __init__(
        self,
        a: Any = ((1.0, 0.1), (0.0, 1.0)),
        b: Any = ((0.0,), (0.1,)),
        c: Any = 1.0,
        r: Any = 0.1,
        noise_std: float = 0.1,
        max_episode_steps: int = 50,
    ) -> None:
        self.a, self.b = (np.atleast_2d(np.asarray(matrix, np.float32)) for matrix in (a, b))
        states, actions = self.b.shape[0], self.b.shape[-1]
        self.c, self.r = _square(c, states), _square(r, actions)
        shapes = self.a.shape, self.b.shape, self.c.shape, self.r.shape
        if shapes != ((states, states), (states, actions), (states, states), (actions, actions)):
            raise SurefootError(f"LQR needs a, b, c and r shaped (n, n), (n, m), (n, n) and (m, m), not {shapes}.")
        self.observation_space, self.action_space = (spaces.Box(-np.inf, np.inf, (n,)) for n in (states, actions))
        self.noise_std, self.max_episode_steps = noise_std, max_episode_steps

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return (jax.random.normal(key, self.a.shape[:1], np.float32),) * 2

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        after = self.a @ state + self.b @ action + self.noise_std * jax.random.normal(key, state.shape, state.dtype)
        return after, Outcome(after, *self.outcome_of(state, action, after))

    def state_of(self, observation: Array) -> Array:
        return observation

    def outcome_of(self, observation: Array, action: Array, next_observation: Array) -> tuple[Array, bool]:
        return -(observation @ self.c @ observation + action @ self.r @ action), False

    def perturb(self, scale: Callable[[Any], Any]) -> None:
        self.b = scale(self.b).astype(np.float32)


def _square(given: Any, size: int) -> np.ndarray:
    return np.asarray(given * np.eye(size) if np.ndim(given) == 0 else given, np.float32)
