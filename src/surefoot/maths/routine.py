"""A small function of one environment's arrays, as plain data that NumPy runs on many environments at once.

Every array has a leading axis with a row for each environment. No operation mixes rows, and each row gets a matrix
product of its own, so a row's result is the same to the last bit whichever others are computed with it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "div": np.divide,
    "eq": np.equal,
    "exp": np.exp,
    "expm1": np.expm1,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select_n": lambda which, first, second: np.where(which, second, first),
    "sqrt": np.sqrt,
    "square": np.square,
    "sub": np.subtract,
    "tanh": np.tanh,
}
"""By the names of JAX's primitives."""
_FROM_PARAMETER: dict[str, Callable[[Any], Callable[..., np.ndarray]]] = {
    "argmax": partial(methodcaller, "argmax"),
    "astype": partial(methodcaller, "astype"),
    "concatenate": lambda axis: lambda *parts: np.concatenate(parts, axis),
    "matmul": lambda _: np.matmul,
    "power": partial(methodcaller, "__pow__"),
    "reduce_max": partial(methodcaller, "max"),
    "reduce_sum": lambda axes: lambda x: x.sum(axes, x.dtype),
    "reshape": partial(methodcaller, "reshape"),
    "take": lambda _: lambda x, index: x.reshape(len(x), -1).take(index, 1),
}

Operation = tuple[str, Any, tuple[int, ...]]
"""A name, a parameter, and the slots that it reads. Its result goes in the next free slot."""


class Routine(NamedTuple):
    """The first slots hold its constants, and then its arguments."""

    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]

    def reads(self, slot: int) -> bool:
        return slot in self.outputs or any(slot in reads for *_, reads in self.operations)

    def bound(self, constants: Sequence[np.ndarray], rows: int) -> Callable[..., Sequence[np.ndarray]]:
        """The function, for that many rows. The constants have no axis of rows."""
        steps, outputs, shared = _prepared(self)
        # NumPy is twice as quick on small arrays when it has nothing to broadcast.
        known = [array if slot in shared else _repeated(array, rows) for slot, array in enumerate(constants)]

        @np.errstate(all="ignore")
        def run(*arguments: np.ndarray) -> Sequence[np.ndarray]:
            slots = [*known, *arguments]
            for function, operands in steps:
                slots.append(function(*operands(slots)))
            return outputs(slots)

        return run


@lru_cache(maxsize=8)
def _prepared(routine: Routine) -> tuple[list[tuple[Any, Any]], Any, set[int]]:
    """Each operation's function and a getter of its operands; a getter of the outputs; and the slots with no rows."""
    operations = routine.operations
    steps = [(ELEMENTWISE.get(name) or _FROM_PARAMETER[name](own), _getter(reads)) for name, own, reads in operations]
    return steps, _getter(routine.outputs), {reads[1] for name, _, reads in operations if name in ("matmul", "take")}


def _repeated(array: np.ndarray, rows: int) -> np.ndarray:
    return array[None] if rows == 1 else array[None].repeat(rows, 0)


def _getter(slots: tuple[int, ...]) -> Callable[[list[np.ndarray]], Sequence[np.ndarray]]:
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1))
