"""Any task whose actions are one bounded Box, with a grid of discrete actions in its place."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from jaxtyping import PRNGKeyArray, PyTree

from surefoot.envs.env import Env, Outcome
from surefoot.envs.simulator import GOAL_FUNCTIONS

_LEVELS = 7


def on_a_grid(task: Callable[..., Any], **kwargs: Any) -> Any:
    env = task(**kwargs)
    if isinstance(env, Env):
        return _Compiled(env)
    return gymnasium.wrappers.TransformAction(env, lambda index: at(env.action_space, index), _grid(env.action_space))


def at(box: Any, index: Any) -> Any:
    """The continuous action that a discrete one stands for."""
    return box.low + (box.high - box.low) * index / (_LEVELS - 1)


def _grid(box: Any) -> spaces.MultiDiscrete:
    return spaces.MultiDiscrete(np.full(box.shape, _LEVELS))


class _Compiled(Env):
    def __init__(self, env: Env) -> None:
        self._env, self.max_episode_steps = env, env.max_episode_steps
        self.observation_space, self.action_space = env.observation_space, _grid(env.action_space)
        for name in GOAL_FUNCTIONS:
            setattr(self, name, getattr(env, name, None))

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        return self._env.reset(key)

    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        return self._env.step(state, at(self._env.action_space, action), key)
