"""A point that must find a goal which it cannot see."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome


class _Point(Env):
    """It starts at the origin, observes its position, and moves by up to 0.1 along each axis. The task is the goal."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1.0, 1.0, (2,))
    max_episode_steps = 100
    goal: Array

    def set_task(self, task: Array) -> None:
        self.goal = task

    def describe_task(self, task: Array) -> Array:
        return task

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return (jnp.zeros(2, jnp.float32),) * 2

    @staticmethod
    def moved(position: Array, action: Array) -> Array:
        return position + 0.1 * jnp.clip(action, -1, 1)


class Navigation2D(_Point):
    """Reach a goal in the square of side 1 around the start (Finn et al., 2017). The reward is minus the distance.

    An episode ends within 0.01 of the goal along both axes, or after 100 steps.
    """

    def sample_task(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (2,), jnp.float32, -0.5, 0.5)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        position = self.moved(state, action)
        there = jnp.all(jnp.abs(position - self.goal) < 0.01)
        return position, Outcome(position, -jnp.linalg.norm(position - self.goal), there, info={"is_success": there})


class SparsePoint(_Point):
    """Find a goal on the upper half of the unit circle, in three episodes. The reward is 1 − distance within 0.2.

    With `full_circle` the goal may be anywhere on the circle. With `dense`, the reward is always minus the distance.
    """

    trial_episodes = 3

    def __init__(self, full_circle: bool = False, dense: bool = False) -> None:
        self.full_circle, self.dense = full_circle, dense

    def sample_task(self, key: PRNGKeyArray) -> Array:
        angle = jax.random.uniform(key, (), jnp.float32, 0, (2 if self.full_circle else 1) * np.pi)
        return jnp.stack([jnp.cos(angle), jnp.sin(angle)])

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        position = self.moved(state, action)
        distance = jnp.linalg.norm(position - self.goal)
        near = distance <= 0.2
        reward = -distance if self.dense else near * (1 - distance)
        return position, Outcome(position, reward, info={"is_success": near})
