"""Task families: environments with `sample_task` and `set_task`. NumPy only.

A task is identified by a number, which seeds its draw. So all processes agree on it, and no draw is sent or saved.
"""

import dataclasses
import itertools
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from surefoot import own_code
from surefoot.errors import SurefootError, SurefootWarning

FIRST_HELD_OUT = 2**30
"""Training draws task numbers below this, and evaluation from here on."""
ANY_TASK = -1
"""The task number that means a new task for each episode."""

TWO_METHODS = """Give it these two methods:

    def sample_task(self, rng):  # a NumPy Generator, or in a surefoot.Env a key
        return rng.uniform(-1, 1, size=2)

    def set_task(self, task):
        self.goal = task

A vector environment or a team cannot be a family.
"""
UNREPEATABLE = (
    "sample_task gave two different tasks from the same generator or key, so environments could not share one. Draw "
    "everything from what it is given."
)

Lookup = Callable[[str], Any]
"""Returns an environment's attribute by name, or None."""


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """What a family provides about its tasks. A size of 0 means that it does not provide that item."""

    trial_episodes: int = 1
    task_size: int = 0
    belief_size: int = 0
    num_tasks: int = 0
    num_eval_tasks: int = 0
    compiled: bool = False

    @property
    def hint_size(self) -> int:
        """Hints are privileged inputs for oracles and decoders: the task's description, exact belief and index."""
        return self.task_size + self.belief_size + (self.num_tasks > 0)

    def split(self, hints: Any) -> dict[str, Any]:
        beliefs_end = self.task_size + self.belief_size
        return {
            "task": hints[..., : self.task_size],
            "belief": hints[..., self.task_size : beliefs_end],
            "index": hints[..., beliefs_end:],
        }

    def check_index(self, index: Any) -> None:
        if np.size(index) != 1 or np.ravel(index)[0] % 1 or not 0 <= index < self.num_tasks:
            raise SurefootError(
                f"task_index must give a whole number from 0 to {self.num_tasks - 1}, but it gave {index}."
            )


def is_family(lookup: Lookup) -> bool:
    methods = {name: lookup(name) for name in ("sample_task", "set_task")}
    if not all(map(callable, methods.values())):
        return False
    for name in (name for name, method in methods.items() if not own_code.takes(method, None)):
        warnings.warn(f"{name} does not take one argument, so this is no task family.", SurefootWarning, stacklevel=2)
        return False
    return True


def drawn(task: Any) -> Any:
    if task is None:
        raise SurefootError("sample_task returned None. Return the task, and leave setting it to set_task.")
    return task


def as_numbers(value: Any, name: str) -> np.ndarray:
    """Convert the value of the family's `name` to a float array, or raise."""
    try:
        if value is not None:
            return np.array(value, float)
    except (TypeError, ValueError):
        pass
    raise SurefootError(f"The task family's {name} must give numbers, as an array does, but it gave {value!r}.")


def unlike(name: str, form: Any, given: Any) -> SurefootError:
    return SurefootError(f"{name} must be like what sample_task returns, such as {form}, but it is {given!r}.")


def task_spec(lookup: Lookup, task_size: int, belief_size: int, *, compiled: bool) -> TaskSpec:
    """Validate a family's optional attributes, and return its spec."""
    indexed = callable(lookup("task_index"))
    if indexed and lookup("num_tasks") is None:
        raise SurefootError("The task family has task_index, which also needs num_tasks. Add it.")
    for has, needs in itertools.permutations(("prior_belief", "update_belief")):
        if lookup(has) is not None and lookup(needs) is None:
            raise SurefootError(f"The task family has {has}, which also needs {needs}. Add it.")
    held_out = lookup("eval_tasks")
    is_sequence = hasattr(held_out, "__getitem__") and hasattr(held_out, "__len__")
    if held_out is not None and (not is_sequence or isinstance(held_out, Mapping | str) or not len(held_out)):
        raise SurefootError("eval_tasks must be a list of at least one task. Leave it out to draw them instead.")
    return TaskSpec(
        _count(lookup, "trial_episodes") or 1,
        task_size,
        belief_size,
        _count(lookup, "num_tasks") if indexed else 0,
        0 if held_out is None else len(held_out),
        compiled,
    )


def seed_with_task(seed: int, number: int) -> int:
    """A simulator seed that also fixes the environment's task, until it is next seeded."""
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


def held_out_numbers(tasks: TaskSpec, count: int, entropy: Sequence[int]) -> np.ndarray:
    """Task numbers that training never draws. They cycle through `eval_tasks`, if the family lists any."""
    first = 0 if tasks.num_eval_tasks else np.random.default_rng([*entropy, 1]).integers(FIRST_HELD_OUT // 2)
    return (FIRST_HELD_OUT + first + np.arange(count)).astype(np.int32)
