"""Task families: environments with `sample_task` and `set_task`. NumPy only.

A task goes by a number, which seeds its draw. So copies in any process agree on it, and no task is ever sent or saved.
"""

from __future__ import annotations

import dataclasses
import inspect
import numbers
from collections.abc import Callable
from typing import Any

from surefoot.errors import SurefootError

FIRST_HELD_OUT = 2**30
"""Training draws its tasks' numbers from below this, and evaluation from here on."""
ANY_TASK = -1
"""In place of a number: a new task for each episode."""

TWO_METHODS = """Give it these two methods:

    def sample_task(self, rng):  # a NumPy Generator, or in a surefoot.Env a key
        return rng.uniform(-1, 1, size=2)

    def set_task(self, task):
        self.goal = task
"""

Lookup = Callable[[str], Any]
"""An environment's attribute by name, or None."""


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """What a family says of its tasks. A size of 0 means that it does not give that."""

    trial_episodes: int = 1
    task_size: int = 0
    belief_size: int = 0
    num_tasks: int = 0
    num_eval_tasks: int = 0
    compiled: bool = False

    @property
    def hint_size(self) -> int:
        """Hints are what only oracles and decoders may read: the task's description, the exact belief, its index."""
        return self.task_size + self.belief_size + (self.num_tasks > 0)

    def split(self, hints: Any) -> dict[str, Any]:
        beliefs_end = self.task_size + self.belief_size
        return {
            "task": hints[..., : self.task_size],
            "belief": hints[..., self.task_size : beliefs_end],
            "index": hints[..., beliefs_end:],
        }


def is_family(lookup: Lookup) -> bool:
    return _takes_one(lookup("sample_task")) and _takes_one(lookup("set_task"))


def task_spec(lookup: Lookup, task_size: int, belief_size: int, *, compiled: bool) -> TaskSpec:
    """The spec of a family, once its optional attributes are known to make sense."""
    for pair in (("task_index", "num_tasks"), ("prior_belief", "update_belief")):
        has = [lookup(name) is not None for name in pair]
        if has[0] != has[1] and pair[has[1]] != "num_tasks":
            raise SurefootError(f"The task family has {pair[has[1]]}, which also needs {pair[has[0]]}. Add it.")
    held_out = lookup("eval_tasks")
    if held_out is not None and not (hasattr(held_out, "__len__") and len(held_out)):
        raise SurefootError("eval_tasks must be a list of at least one task. Leave it out to draw them instead.")
    return TaskSpec(
        _count(lookup, "trial_episodes") or 1,
        task_size,
        belief_size,
        _count(lookup, "num_tasks") if lookup("task_index") else 0,
        0 if held_out is None else len(held_out),
        compiled,
    )


def seed_with_task(seed: int, number: int) -> int:
    """A simulator's seed that also holds a copy to one task, until it is next seeded."""
    return int(seed) | (int(number) + 1) << 32


def seed_and_task(seed: int) -> tuple[int, int]:
    return seed & (2**32 - 1), (seed >> 32) - 1


def no_tasks(who: str) -> SurefootError:
    return SurefootError(f"{who} needs a family of tasks, and this environment has none. {TWO_METHODS}")


def _count(lookup: Lookup, name: str) -> int:
    value = lookup(name)
    if value is not None and (isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1):
        raise SurefootError(f"The task family's {name} must be a whole number, at least 1, but it is {value!r}.")
    return int(value or 0)


def _takes_one(method: Any) -> bool:
    try:
        inspect.signature(method).bind(None)
    except TypeError:
        return False
    except ValueError:  # A method from a compiled extension may have no signature to read.
        pass
    return True
