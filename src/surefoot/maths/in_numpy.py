"""Translating a JAX function into a `Routine`, so that it can run where there is no JAX."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, PyTree

from surefoot.maths.routine import ELEMENTWISE, Routine

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_REARRANGEMENTS = ("broadcast_in_dim", "gather", "reshape", "rev", "slice", "split", "squeeze", "transpose")
_MOST_ROWS, _MOST_PRODUCTS = 32, 512 * 512
"""XLA is quicker at a larger matrix product, and NumPy's result would depend on its number of threads."""


class Translation(NamedTuple):
    """The routine's arguments are the leaves of the live values, and then one step's `cues`."""

    routine: Routine
    constants: list[Array]
    cues: list[Array]
    """Shaped (time, environment, ...)."""


def in_numpy(function: Callable[[Any, Any], PyTree], live: PyTree, planned: PyTree) -> Translation | None:
    """Translate `function(live, planned)` of one environment, or return None if it needs an operation that NumPy lacks.

    `live` gives the shapes of what is known only when the routine runs. `planned` is known now, for every time and
    environment. Whatever does not depend on the live values, such as the work on weights and noise, is done now by JAX.
    """
    one = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[2:], part.dtype), planned)
    program, found = jax.make_jaxpr(function)(live, one), list[Routine]()
    if program.effects:
        return None

    def translate(planned: PyTree) -> tuple[list[Array], list[Array]]:
        arguments = [_Live("argument", like.shape) for like in jax.tree.leaves(live)]
        outputs = _interpret(program, [*arguments, *(_Known(part, True) for part in jax.tree.leaves(planned))])
        needed = _in_order(outputs)
        operations = [node for node in needed if isinstance(node, _Live) and node.name != "argument"]
        if any(node.name is None for node in operations):
            return [], []
        constants, cues = ([n for n in needed if isinstance(n, _Known) and n.varies == each] for each in (False, True))
        slot = {node: i for i, node in enumerate([*constants, *arguments, *cues, *operations])}
        listed = ((str(node.name), node.parameter, tuple(map(slot.__getitem__, node.operands))) for node in operations)
        found.append(Routine(tuple(listed), tuple(slot[node] for node in outputs)))
        return [node.value for node in constants], [node.value for node in cues]

    constants, cues = jax.vmap(jax.vmap(translate, out_axes=(None, 0)), out_axes=(None, 0))(planned)
    return Translation(found[0], constants, cues) if found else None


@dataclasses.dataclass(frozen=True, eq=False)
class _Known:
    """A value that JAX has now. One that `varies` differs by time and environment."""

    value: Any
    varies: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return jnp.shape(self.value)

    def changed(self, change: Callable[[Array], Array]) -> "_Known":
        return _Known(change(self.value), self.varies)


@dataclasses.dataclass(frozen=True, eq=False)
class _Live:
    """A value that the routine computes, by the operation of this name. It has none if NumPy cannot."""

    name: str | None
    shape: tuple[int, ...]
    operands: tuple["_Live | _Known", ...] = ()
    parameter: Any = None

    def reshaped(self, shape: tuple[int, ...]) -> "_Live":
        source = self.operands[0] if self.name == "reshape" else self
        assert isinstance(source, _Live)
        return source if shape == source.shape else _Live("reshape", shape, (source,), (-1, *shape))

    def taken(self, index: Array) -> "_Live":
        return _Live("take", index.shape, (self, _Known(index)))


_Node = _Live | _Known


def _interpret(program: core.ClosedJaxpr, arguments: Sequence[_Node]) -> list[_Node]:
    nodes = dict(zip(program.jaxpr.constvars, map(_Known, program.consts), strict=True))
    nodes |= zip(program.jaxpr.invars, arguments, strict=True)  # type: ignore[arg-type]

    def find(atom: Any) -> _Node:
        like = atom.aval
        return _Known(jnp.asarray(atom.val, like.dtype)) if isinstance(atom, core.Literal) else nodes[atom]

    for equation in program.eqns:
        nodes |= zip(equation.outvars, _apply(equation, list(map(find, equation.invars))), strict=True)  # type: ignore[arg-type]
    return list(map(find, program.jaxpr.outvars))


def _apply(equation: core.JaxprEqn, operands: list[_Node]) -> Sequence[_Node]:
    name, known = equation.primitive.name, [node for node in operands if isinstance(node, _Known)]
    outputs: list[Any] = [variable.aval for variable in equation.outvars]
    declined = [_Live(None, output.shape) for output in outputs]

    def evaluated(*values: Array) -> list[Array]:
        return jax.tree.leaves(equation.primitive.bind(*values, **equation.params))

    if name in _CALLS:
        return _interpret(equation.params[_CALLS[name]], operands)
    if any(isinstance(value, core.Jaxpr | core.ClosedJaxpr) for value in equation.params.values()):
        return declined
    varies, first = any(node.varies for node in known), next(iter(operands), None)
    if len(known) == len(operands):
        return [_Known(value, varies) for value in evaluated(*(node.value for node in known))]
    if equation.params.get("mode") == jax.lax.GatherScatterMode.FILL_OR_DROP:
        return declined
    if name in _REARRANGEMENTS and isinstance(first, _Live) and len(known) == len(operands) - 1 and not varies:
        size = math.prod(first.shape)
        if _keeps_order(equation) and outputs[0].size == size:
            return [first.reshaped(outputs[0].shape)]
        # Rearranging the entries' numbers shows where each comes from.
        return list(map(first.taken, evaluated(jnp.arange(size).reshape(first.shape), *(n.value for n in known))))
    return [_computed(equation, operands, outputs[0]) or declined[0], *declined[1:]]


def _keeps_order(equation: core.JaxprEqn) -> bool:
    name = equation.primitive.name
    return name in ("broadcast_in_dim", "squeeze") or (name == "reshape" and equation.params["dimensions"] is None)


def _computed(equation: core.JaxprEqn, operands: list[_Node], output: Any) -> _Node | None:
    name, given, shape = equation.primitive.name, equation.params, output.shape
    inputs: list[Any] = equation.invars
    first = inputs[0].aval

    def live(name: str, parameter: Any = None) -> _Live:
        return _Live(name, shape, tuple(operands), parameter)

    match name:
        case "stop_gradient" | "copy":
            return operands[0]
        case "convert_element_type" if first.dtype.kind == "f" and output.dtype.kind in "iu":
            return None  # XLA saturates where NumPy wraps.
        case "convert_element_type":
            return operands[0] if first.dtype == output.dtype else live("astype", output.dtype.name)
        case "concatenate":
            return live(name, 1 + given["dimension"])
        case "argmax":
            return _Live("astype", shape, (live(name, 1 + given["axes"][0]),), output.dtype.name)
        case "reduce_sum" | "reduce_max":
            return live(name, tuple(1 + axis for axis in given["axes"]))
        case "integer_pow":
            return live("power", given["y"])
        case "dot_general" if all(variable.aval.dtype == output.dtype for variable in inputs):
            return _product(operands, given["dimension_numbers"], shape)
        case "div" if output.dtype.kind != "f":
            return None
        case "select_n" if first.dtype != bool or len(operands) != 3:
            return None
    return _Live(name, shape, tuple(_widened(node, shape) for node in operands)) if name in ELEMENTWISE else None


def _widened(node: _Node, shape: tuple[int, ...]) -> _Node:
    """An operand that NumPy will line up with `shape`, after the axis of rows."""
    if isinstance(node, _Known):
        return node.changed(lambda value: jnp.broadcast_to(value, shape))
    return node if node.shape else node.reshaped((1,) * len(shape))


def _product(operands: list[_Node], dimensions: Any, shape: tuple[int, ...]) -> _Live | None:
    """A live vector, or a few rows of them, times constant weights."""
    (contracted, batched), side = dimensions, int(isinstance(operands[0], _Known))
    x, weight, axes, weight_axes = operands[side], operands[1 - side], contracted[side], contracted[1 - side]
    if any(batched) or len(axes) != 1 or not (isinstance(x, _Live) and isinstance(weight, _Known)) or weight.varies:
        return None
    inputs = x.shape[axes[0]]
    rows = math.prod(x.shape) // inputs
    is_large = rows > _MOST_ROWS or rows * math.prod(weight.shape) > _MOST_PRODUCTS
    if is_large or (rows > 1 and (side or axes[0] != len(x.shape) - 1)):
        return None
    matrix = weight.changed(lambda value: jnp.moveaxis(value, weight_axes[0], 0).reshape(inputs, -1))
    return _Live("matmul", (rows, matrix.shape[1]), (x.reshaped((rows, inputs)), matrix)).reshaped(shape)


def _in_order(outputs: Sequence[_Node]) -> list[_Node]:
    """The nodes that lead to the outputs, each after its operands."""
    done, stack = dict[_Node, None](), list(outputs)
    while stack:
        node = stack[-1]
        if missing := [operand for operand in getattr(node, "operands", ()) if operand not in done]:
            stack += missing
        else:
            done[stack.pop()] = None
    return list(done)
