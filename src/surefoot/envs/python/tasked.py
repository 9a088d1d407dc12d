"""A Gymnasium task family that sets its own task when it is reset."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from surefoot.envs.family import ANY_TASK, FIRST_HELD_OUT, TaskSpec, is_family, seed_and_task, task_spec
from surefoot.errors import SurefootError

_REPEATS = 8


def attribute(env: Any, name: str) -> Any:
    """The outermost wrapper's attribute of that name, or None."""
    with contextlib.suppress(AttributeError):
        return env.get_wrapper_attr(name)
    own = getattr(env, name, None)
    return getattr(getattr(env, "unwrapped", None), name, None) if own is None else own


class Tasked:
    """A seed with a task's number in it holds that task through the resets that follow. Any other seed starts a stream
    of tasks, one for each episode."""

    def __init__(self, env: Any) -> None:
        self._env, self._find = env, partial(attribute, env)
        self._update_belief = self._find("update_belief")
        self._number, self._random = ANY_TASK, np.random.default_rng()
        self._hints: list[Any] = []

    @staticmethod
    def around(env: Any) -> Any:
        """`env` itself, unless it is a family."""
        return Tasked(env) if is_family(partial(attribute, env)) else env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, *, seed: int | None = None) -> Any:
        if seed is not None:
            seed, self._number = seed_and_task(seed)
            self._random = np.random.default_rng([seed, 0])
        if self._number == ANY_TASK:
            self._set(self._find("sample_task")(self._random))
        elif seed is not None:
            self._set(self.task(self._number))
        return self._env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        returned = self._env.step(action)
        if self._update_belief:
            self._hints[1] = self._update_belief(self._hints[1], action, returned[1], returned[0])
        return returned

    def task(self, number: int) -> Any:
        held_out = self._find("eval_tasks")
        if number >= FIRST_HELD_OUT and held_out is not None:
            return held_out[(number - FIRST_HELD_OUT) % len(held_out)]
        return self._find("sample_task")(np.random.default_rng([number, 1]))

    def hints(self) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in self._hints])

    def task_spec(self) -> TaskSpec:
        """For a family that has been reset."""
        if not all(_same(self.task(number), self.task(number)) for number in range(_REPEATS)):
            raise SurefootError(
                "sample_task gave two different tasks from the same generator, so copies could not share a task. Draw "
                "everything from the rng that it is given."
            )
        return task_spec(self._find, *map(np.size, self._hints[:2]), compiled=False)

    def _set(self, task: Any) -> None:
        self._find("set_task")(task)
        describe, prior, index = map(self._find, ("describe_task", "prior_belief", "task_index"))
        self._hints = [describe(task) if describe else (), np.array(() if prior is None else prior, float)]
        self._hints.append(index(task) if index else ())


class OneTask:
    """A family whose every draw is `task`."""

    def __init__(self, env: Any, task: Any) -> None:
        self._env, self._own = env, {"sample_task": lambda rng: task, "eval_tasks": None}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return self._own[name] if name in self._own else attribute(self._env, name)


def make_one_task(factory: Callable[[], Any], task: Any) -> OneTask:
    return OneTask(factory(), task)


def _same(one: Any, other: Any) -> bool:
    with contextlib.suppress(Exception):
        np.testing.assert_equal(one, other)
        return True
    try:
        return pickle.dumps(one) == pickle.dumps(other)
    except Exception:  # Objects that can be neither compared nor pickled are taken on trust.
        return True
