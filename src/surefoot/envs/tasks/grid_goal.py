"""The grid of Zintgraf et al. (2020), on which the Bayes-optimal return is known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome

_SIDE = 5
_CELLS = np.array(list(np.ndindex(_SIDE, _SIDE)), np.int32)
_IS_CANDIDATE = _CELLS.max(axis=1) > 1
_MOVES = np.array([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0]], np.int32)


class GridGoal(Env):
    """Find a hidden cell of a 5×5 grid, in four episodes of 15 steps from (0, 0). Its reward is 1, any other's −0.1.

    The goal is any of the 21 cells outside the 2×2 corner at the start. The actions stay, or move along +y, +x, −y or
    −x. Cell (x, y) has index 5x + y.
    """

    observation_space = spaces.MultiDiscrete([_SIDE, _SIDE])
    action_space = spaces.Discrete(len(_MOVES))
    max_episode_steps, trial_episodes, num_tasks = 15, 4, len(_CELLS)
    eval_tasks = _CELLS[_IS_CANDIDATE]
    prior_belief = _IS_CANDIDATE / _IS_CANDIDATE.sum()
    goal: Array

    def sample_task(self, key: PRNGKeyArray) -> Array:
        return jax.random.choice(key, jnp.asarray(self.eval_tasks))

    def set_task(self, task: Array) -> None:
        self.goal = task

    def describe_task(self, task: Array) -> Array:
        return task

    def task_index(self, task: Array) -> Array:
        return _SIDE * task[0] + task[1]

    def update_belief(self, belief: Array, action: Array, reward: Array, observation: Array) -> Array:
        """The exact posterior over the goal's cell."""
        here = jnp.arange(len(_CELLS)) == self.task_index(observation)
        possible = jnp.where(reward > 0, here, belief * ~here)
        return possible / jnp.maximum(possible.sum(), 1e-30)

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return (jnp.zeros(2, jnp.int32),) * 2

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        cell = jnp.clip(state + jnp.asarray(_MOVES)[action], 0, _SIDE - 1)
        there = jnp.all(cell == self.goal)
        return cell, Outcome(cell, jnp.where(there, 1.0, -0.1), info={"is_success": there})
