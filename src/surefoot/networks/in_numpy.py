"""Running a small traced function in NumPy.

XLA hands each call to another thread, and waking that thread can take longer than a small network does.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

Operation = Callable[..., Any]
_Step = tuple[Operation | None, list[int], int]
"""An operation, if NumPy has it; the slots that it reads; and the one that it fills."""

_ELEMENTWISE: dict[str, Operation] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "gt": np.greater,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "expm1": np.expm1,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def in_numpy(function: Callable[..., Sequence[Any]], *examples: np.ndarray) -> Callable[..., list[Any]] | None:
    """`function`, for arguments of just these shapes and dtypes; or None if it needs an operation that is not here.

    Whatever does not depend on the arguments is computed now. The results are JAX's, but for rounding.
    """
    slots: list[Any] = [None] * len(examples)
    steps: list[_Step] = []
    outputs = _flatten(jax.make_jaxpr(function)(*examples), list(range(len(examples))), slots, steps)
    plan = []
    for operation, reads, fill in reversed(list(_needed(steps, outputs))):
        if operation is None:
            return None
        if any(slots[slot] is None for slot in reads):
            plan.append((operation, reads, fill))
        else:
            slots[fill] = np.asarray(operation(*[slots[slot] for slot in reads]))

    @np.errstate(all="ignore")
    def run(*arguments: np.ndarray) -> list[Any]:
        values = [*arguments, *slots[len(arguments) :]]
        for operation, reads, fill in plan:
            values[fill] = operation(*map(values.__getitem__, reads))
        return [values[slot] for slot in outputs]

    return run


def _flatten(program: core.ClosedJaxpr, inputs: list[int], slots: list[Any], steps: list[_Step]) -> list[int]:
    """Add the program's equations to `steps`, and those of its calls in their place. Gives the outputs' slots."""

    def new(value: Any = None) -> int:
        slots.append(value)
        return len(slots) - 1

    def find(atom: Any) -> int:
        aval = atom.aval
        return new(np.asarray(atom.val, aval.dtype)) if isinstance(atom, core.Literal) else known[atom]

    constants = [new(np.asarray(constant)) for constant in program.consts]
    known = dict(zip([*program.jaxpr.constvars, *program.jaxpr.invars], [*constants, *inputs], strict=True))
    for equation in program.eqns:
        reads = list(map(find, equation.invars))
        if inner := _CALLS.get(equation.primitive.name):
            fills = _flatten(equation.params[inner], reads, slots, steps)
        else:
            fills = [new() for _ in equation.outvars]
            steps += [(_operation(equation, index), reads, fill) for index, fill in enumerate(fills)]
        known.update(zip(equation.outvars, fills, strict=True))
    return list(map(find, program.jaxpr.outvars))


def _needed(steps: list[_Step], outputs: list[int]) -> Iterator[_Step]:
    """The steps that lead to the outputs, last first."""
    wanted = set(outputs)
    for operation, reads, fill in reversed(steps):
        if fill in wanted:
            wanted.update(reads)
            yield operation, reads, fill


def _operation(equation: core.JaxprEqn, output: int) -> Operation | None:
    """What computes one of the equation's outputs."""
    given, arrays = equation.params, list[Any](atom.aval for atom in (*equation.invars, *equation.outvars))
    shape, dtype = arrays[-1].shape, arrays[-1].dtype
    match equation.primitive.name:
        case "div" if dtype.kind == "f":
            return np.divide
        case "dot_general" if given["dimension_numbers"] == (((1,), (0,)), ((), ())) and all(
            array.ndim == 2 for array in arrays
        ):
            return np.dot
        case "reshape" if given["dimensions"] is None:
            return lambda x: x.reshape(shape)
        case "broadcast_in_dim":
            sizes = dict(zip(given["broadcast_dimensions"], arrays[0].shape, strict=True))
            expanded = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
            return lambda x: x.reshape(shape) if expanded == shape else np.broadcast_to(x.reshape(expanded), shape)
        case "convert_element_type":
            return lambda x: x.astype(dtype)
        case "concatenate":
            return lambda *parts: np.concatenate(parts, given["dimension"])
        case "slice" if given["strides"] is None:
            window = tuple(map(slice, given["start_indices"], given["limit_indices"]))
            return lambda x: x[window]
        case "split":
            start = sum(given["sizes"][:output])
            part = (slice(None),) * given["axis"] + (slice(start, start + given["sizes"][output]),)
            return lambda x: x[part]
        case "argmax":
            return lambda x: x.argmax(given["axes"][0]).astype(dtype)
        case "select_n" if len(equation.invars) == 3:
            return lambda which, first, second: np.where(which, second, first)
        case name:
            return _ELEMENTWISE.get(name)
