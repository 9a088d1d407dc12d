"""Computing a Gymnasium goal environment's rewards for relabelled goals."""

import contextlib
import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from surefoot.envs.masks import find_mask
from surefoot.envs.python import wire
from surefoot.envs.python.contract import close_env
from surefoot.envs.python.conventions import as_one
from surefoot.envs.python.probe import mild_action
from surefoot.envs.python.tasked import Tasked
from surefoot.envs.python.wrappers import attribute
from surefoot.envs.simulator import number_or_nan, one_number
from surefoot.envs.spaces import Space
from surefoot.errors import SurefootError


class GoalRewardFn(Protocol):
    """Maps rows of achieved goals, desired goals and `spec.reward_info` to a float array shaped (3, pair).

    Its rows are the reward, the reward for achieving the desired goal exactly, and whether the episode would terminate:
    1, 0, or NaN where the environment does not say.
    """

    def __call__(self, achieved: Any, desired: Any, info: Any) -> Any: ...

    def close(self) -> None: ...


class LocalGoalRewardFn:
    """Calls the goal methods of an environment in this process. With `owned`, it also closes that environment."""

    def __init__(self, env: Any, reward_info: tuple[str, ...], *, owned: bool) -> None:
        self._to_close = [env] if owned else []
        reward, terminated = attribute(env, "compute_reward"), attribute(env, "compute_terminated")
        if reward is None:
            self.close()
            raise no_reward_function(type(getattr(env, "unwrapped", env)).__name__)
        self._keys, self._sample = reward_info, _sample_info(env) if reward_info else {}
        if owned and not reward_info:
            Tasked.around(env).reset(seed=0)
        self._reward = _OverRows(reward, "compute_reward")
        self._terminated = terminated and _OverRows(terminated, "compute_terminated")

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
        answers, infos = np.full((3, len(achieved)), np.nan, np.float32), self._infos(info)
        answers[0] = self._reward(achieved, desired, infos)
        changes = np.ones(len(desired), bool)
        if not self._keys:  # Neighbouring rows often share their goal.
            changes[1:] = (desired[1:] != desired[:-1]).reshape(len(desired) - 1, desired[0].size).any(axis=1)
        answers[1] = self._reward(desired[changes], desired[changes], infos[changes])[np.cumsum(changes) - 1]
        if self._terminated:
            with contextlib.suppress(NotImplementedError):  # As Gymnasium-Robotics' base class leaves it.
                answers[2] = self._terminated(achieved, desired, infos) != 0
        return answers

    def answer(self, body: bytes) -> bytes:
        """Serve a `RemoteGoalRewardFn`, as a worker's role."""
        return wire.pack(self(*wire.unpack(body)))

    def _infos(self, table: np.ndarray) -> np.ndarray:
        """An info dict for each row. Non-scalar entries were not stored, and come from one sample step."""
        if not self._keys:
            return np.full(len(table), {})
        fixed = {key: value for key, value in self._sample.items() if math.isnan(number_or_nan(value))}
        whole = {key for key, value in self._sample.items() if isinstance(value, int | np.integer)}

        def stand_in(key: str) -> Any:
            return self._sample[key] if key in self._keys or key in self._sample else 0.0

        def info(row: list[float]) -> dict[str, Any]:
            given = ((key, value) for key, value in zip(self._keys, row, strict=True) if not math.isnan(value))
            own = {key: int(value) if key in whole and value % 1 == 0 else value for key, value in given}
            return _Info(fixed | own, stand_in)

        return np.array([info(row) for row in table.tolist()])

    def close(self) -> None:
        while self._to_close:
            close_env(self._to_close.pop())


class _Info(dict[str, Any]):
    """An info with stand-ins for keys that were never stored, such as those read only after a rare event. What they add
    to a reward is still kept, as the part of the step's reward that no goal explains."""

    def __init__(self, known: dict[str, Any], stand_in: Callable[[str], Any]) -> None:
        super().__init__(known)
        self._stand_in = stand_in

    def __missing__(self, key: str) -> Any:
        return self._stand_in(key)


def _sample_info(env: Any) -> Mapping[str, Any]:
    env = as_one(env)
    actions, mask = Space.of(env.action_space, "action"), find_mask(*env.reset(seed=0))
    return copy.copy(env.step(actions.rows(mild_action(actions, mask))[0])[-1])


def no_reward_function(name: str) -> SurefootError:
    return SurefootError(
        f"{name} has no compute_reward, so hindsight cannot tell what another goal would have paid. Give it a method "
        "compute_reward(achieved_goal, desired_goal, info)."
    )


def reads_info(name: str, error: KeyError) -> SurefootError:
    return SurefootError(
        f"{name} looked up {error}, which a step's info lacked. Give it in every step, or use info.get."
    )


class _OverRows:
    """Applies a function of one goal pair to many: in batches if the first batch matched a loop, else row by row."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._takes_batches: bool | None = None

    def __call__(self, *columns: np.ndarray) -> np.ndarray:
        if self._takes_batches and len(columns[0]) > 1:
            return self._at_once(*columns)
        try:
            answers = [self._function(*row) for row in zip(*columns, strict=True)]
        except KeyError as error:
            raise reads_info(self._name, error) from error
        try:
            looped = np.array(answers, float).reshape(len(answers))
        except (TypeError, ValueError):
            looped = np.array([one_number(answer, self._name) for answer in answers])
        if self._takes_batches is None:
            self._takes_batches = False
            with contextlib.suppress(Exception):  # Whatever goes wrong with a batch, the loop is right.
                tolerance = 1e-6 * np.abs(looped).max()
                self._takes_batches = bool(np.allclose(self._at_once(*columns), looped, atol=tolerance))
        return looped

    def _at_once(self, *columns: np.ndarray) -> np.ndarray:
        return np.asarray(self._function(*columns), float).reshape(len(columns[0]))
