"""Single tasks of a family: holding it to one, and looking up those that numbers stand for."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from surefoot.envs.compiled_family import CompiledFamily
from surefoot.envs.family import FIRST_HELD_OUT, TaskSpec, no_tasks
from surefoot.envs.python.contract import close_env
from surefoot.envs.python.tasked import OneTask, Tasked, make_one_task
from surefoot.envs.sources import CompiledSource, FactorySource, InstanceSource, Source


def with_task(source: Source, task: Any) -> Source:
    """`source`, with `task` as its only one, if one is given."""
    if task is None:
        return source
    if source.spec.tasks is None:
        raise no_tasks("task")
    if isinstance(source, InstanceSource):
        return InstanceSource(OneTask(source.env, task), source.spec.log_info)
    if isinstance(source, FactorySource):
        return FactorySource(
            partial(make_one_task, source.factory, task), source.spec, source.step_seconds, source.python
        )
    return CompiledSource(_compiled(source).held_to(task), source.spec.log_info)


def held_out_numbers(tasks: TaskSpec, count: int, entropy: Sequence[int]) -> np.ndarray:
    """Numbers that training never draws. They go through `eval_tasks` in turn, if the family lists any."""
    first = 0 if tasks.num_eval_tasks else np.random.default_rng([*entropy, 1]).integers(FIRST_HELD_OUT // 2)
    return (FIRST_HELD_OUT + first + np.arange(count)).astype(np.int32)


def tasks_of(source: Source, numbers: np.ndarray) -> list[Any]:
    """Each number's task, as `set_task` takes it; or None where the family lives in another interpreter."""
    if isinstance(source, InstanceSource):
        return [Tasked(source.env).task(number) for number in numbers.tolist()]
    if isinstance(source, FactorySource):
        if source.python is not None:
            return [None] * len(numbers)
        env = source.factory()
        try:
            return [Tasked(env).task(number) for number in numbers.tolist()]
        finally:
            close_env(env)
    stacked = jax.device_get(jax.jit(jax.vmap(_compiled(source).task))(numbers))
    return [jax.tree.map(lambda stack, i=i: stack[i], stacked) for i in range(len(numbers))]


def _compiled(source: Source) -> CompiledFamily:
    assert isinstance(source, CompiledSource)
    assert isinstance(source.env, CompiledFamily)
    return source.env
