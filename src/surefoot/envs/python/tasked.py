"""A Gymnasium task family that sets its own task when it is reset."""

import contextlib
import numbers
import pickle
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from surefoot.envs import family
from surefoot.envs.family import ANY_TASK, FIRST_HELD_OUT, TaskSpec, as_numbers
from surefoot.envs.python.wrappers import Layer, attribute
from surefoot.errors import SurefootError

_REPEATS = 8


class Tasked(Layer):
    """A seed that holds a task number fixes that task for the resets that follow. Any other seed starts a stream of
    tasks, one for each episode."""

    def __init__(self, env: Any) -> None:
        self.env, self._find = env, partial(attribute, env)
        self._update_belief = self._find("update_belief")
        self._number, self._random = ANY_TASK, np.random.default_rng()
        self._hints: list[Any] = []

    @staticmethod
    def around(env: Any) -> Any:
        """Wrap `env` if it is a task family, and otherwise return it as it is."""
        return Tasked(env) if family.is_family(partial(attribute, env)) else env

    def reset(self, *, seed: int | None = None) -> Any:
        if seed is not None:
            seed, self._number = family.seed_and_task(seed)
            # With a second word of 0 this would be the environment's own stream, whose start would reveal the task.
            self._random = np.random.default_rng([seed, 2])
        if self._number == ANY_TASK:
            self._set(self._find("sample_task")(self._random))
        elif seed is not None:
            self._set(self.task(self._number))
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        returned = self.env.step(action)
        if self._update_belief:
            belief = as_numbers(self._update_belief(self._hints[1], action, returned[1], returned[0]), "update_belief")
            if belief.size != self._hints[1].size:
                raise SurefootError("update_belief must give an array of the same size as prior_belief.")
            self._hints[1] = belief
        return returned

    def task(self, number: int) -> Any:
        held_out = self._find("eval_tasks")
        if number >= FIRST_HELD_OUT and held_out is not None:
            return held_out[(number - FIRST_HELD_OUT) % len(held_out)]
        return self._find("sample_task")(np.random.default_rng([number, 1]))

    def hints(self) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in self._hints])

    def task_spec(self) -> TaskSpec:
        """Validate the family, which must have been reset, and return its spec."""
        if not all(_same(self.task(number), self.task(number)) for number in range(_REPEATS)):
            raise SurefootError(family.UNREPEATABLE)
        if self._reset_draws():
            raise SurefootError("reset calls sample_task, which would replace the task that was set. Take that out.")
        spec = family.task_spec(self._find, *map(np.size, self._hints[:2]), compiled=False)
        for number in range(_REPEATS if spec.num_tasks else 0):
            spec.check_index(self._find("task_index")(self.task(number)))
        return spec

    def _reset_draws(self) -> bool:
        sample, calls = self._find("sample_task"), list[Any]()
        own = getattr(getattr(sample, "__self__", None), "__dict__", None)
        if own is None or "sample_task" in own:
            return False

        def counted(*arguments: Any, **named: Any) -> Any:
            calls.append(arguments)
            return sample(*arguments, **named)

        own["sample_task"] = counted
        try:
            self.env.reset(seed=0)
        finally:
            del own["sample_task"]
        return bool(calls)

    def _set(self, task: Any) -> None:
        self._find("set_task")(family.drawn(task))
        describe, prior, index = map(self._find, ("describe_task", "prior_belief", "task_index"))
        self._hints = [
            as_numbers(describe(task), "describe_task") if describe else (),
            as_numbers(() if prior is None else prior, "prior_belief"),
            index(task) if callable(index) else (),
        ]


class OneTask(Layer):
    """A family whose every draw is `task`."""

    def __init__(self, env: Any, task: Any) -> None:
        samples = [attribute(env, "sample_task")(np.random.default_rng(number)) for number in range(_REPEATS)]
        try:
            task = _like(samples, task)
        except (TypeError, ValueError):
            raise family.unlike("task", repr(samples[0]), task) from None
        self.env, self._own = env, {"sample_task": lambda rng: task, "eval_tasks": None}

    def get_wrapper_attr(self, name: str) -> Any:
        return self._own[name] if name in self._own else attribute(self.env, name)


def _like(samples: list[Any], given: Any) -> Any:
    """Convert `given` to the types that all the samples have, since JSON has no arrays and no tuples."""
    first = samples[0]
    if any(type(sample) is not type(first) for sample in samples):
        return given
    if isinstance(first, np.ndarray) and first.dtype.kind in "biuf":
        array = np.array(given, float)
        has_one_shape = all(sample.shape == first.shape for sample in samples)
        if array.ndim != first.ndim or (has_one_shape and array.shape != first.shape):
            raise ValueError
        return array if first.dtype.kind != "f" and np.any(array % 1) else array.astype(first.dtype)
    if isinstance(first, dict) and all(sample.keys() == first.keys() for sample in samples):
        if not isinstance(given, Mapping) or given.keys() != first.keys():
            raise ValueError
        return {key: _like([sample[key] for sample in samples], given[key]) for key in first}
    if type(first) is tuple and all(len(sample) == len(first) for sample in samples):
        return tuple(_like(list(column), one) for *column, one in zip(*samples, given, strict=True))
    if isinstance(first, numbers.Real) and not (np.ndim(given) == 0 and np.asarray(given).dtype.kind in "biuf"):
        raise ValueError
    if isinstance(first, str) and not isinstance(given, str):
        raise ValueError
    return given


def _same(one: Any, other: Any) -> bool:
    with contextlib.suppress(Exception):
        np.testing.assert_equal(one, other)
        return True
    try:
        return pickle.dumps(one) == pickle.dumps(other)
    except Exception:  # Objects that can be neither compared nor pickled are taken on trust.
        return True
