"""Asking a Gymnasium goal environment what other goals would have paid."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from surefoot.envs.python.contract import close_env
from surefoot.envs.python.tasked import Tasked, attribute
from surefoot.envs.simulator import one_number
from surefoot.errors import SurefootError


class Referee(Protocol):
    """It takes rows of achieved and desired goals, and gives three rows of floats, with a column for each pair.

    They are the reward, the reward for standing exactly on that desired goal, and whether the episode would end: 1, 0,
    or NaN where the environment does not say.
    """

    def __call__(self, achieved: Any, desired: Any) -> Any: ...

    def close(self) -> None: ...


class LocalReferee:
    """The methods of one environment in this process. With `owned`, that was made for the purpose."""

    def __init__(self, env: Any, *, owned: bool) -> None:
        self._to_close = [env] if owned else []
        reward, terminated = attribute(env, "compute_reward"), attribute(env, "compute_terminated")
        if reward is None:
            self.close()
            raise no_reward_function(type(getattr(env, "unwrapped", env)).__name__)
        if owned:
            Tasked.around(env).reset(seed=0)
        self._reward = _OverRows(reward, "compute_reward")
        self._terminated = terminated and _OverRows(terminated, "compute_terminated")

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        answers = np.full((3, len(achieved)), np.nan, np.float32)
        answers[0] = self._reward(achieved, desired)
        changes = np.ones(len(desired), bool)  # Neighbouring rows often share their goal.
        changes[1:] = (desired[1:] != desired[:-1]).reshape(len(desired) - 1, desired[0].size).any(axis=1)
        answers[1] = self._reward(desired[changes], desired[changes])[np.cumsum(changes) - 1]
        if self._terminated:
            with contextlib.suppress(NotImplementedError):  # As Gymnasium-Robotics' base class leaves it.
                answers[2] = self._terminated(achieved, desired) != 0
        return answers

    def close(self) -> None:
        while self._to_close:
            close_env(self._to_close.pop())


def no_reward_function(name: str) -> SurefootError:
    return SurefootError(
        f"{name} has no compute_reward, so hindsight cannot tell what another goal would have paid. Give it a method "
        "compute_reward(achieved_goal, desired_goal, info)."
    )


def reads_info(name: str, error: KeyError) -> SurefootError:
    return SurefootError(
        f"{name} looked up {error}, but for another goal its info is empty. Put what it needs in achieved_goal."
    )


class _OverRows:
    """A function of one pair of goals, for many. It is given whole batches if it answered the first as a loop did."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self._takes_batches and len(achieved) > 1:
            return self._at_once(achieved, desired)
        try:
            answers = [self._function(one, other, {}) for one, other in zip(achieved, desired, strict=True)]
        except KeyError as error:
            raise reads_info(self._name, error) from error
        try:
            looped = np.array(answers, float).reshape(len(answers))
        except (TypeError, ValueError):
            looped = np.array([one_number(answer, self._name) for answer in answers])
        if self._takes_batches is None:
            self._takes_batches = False
            with contextlib.suppress(Exception):  # Whatever goes wrong with a batch, the loop is right.
                self._takes_batches = bool(np.allclose(self._at_once(achieved, desired), looped, atol=1e-6))
        return looped

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        answers = self._function(achieved, desired, np.full(len(achieved), {}))
        return np.asarray(answers, float).reshape(len(achieved))
