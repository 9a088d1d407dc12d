"""Any task as a family of one."""

from collections.abc import Callable
from typing import Any


def family_of_one(task: Callable[..., Any], **kwargs: Any) -> Any:
    env = task(**kwargs)
    env.sample_task, env.set_task = lambda _: 0, lambda _: None
    return env
