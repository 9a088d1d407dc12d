"""Cutting a traced program into several, wherever it calls the host or has two jobs that can run at once.

A program that holds a callback is slow to launch, and JAX never caches it. Cut there, the pieces hold none.
"""

import dataclasses
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from surefoot.envs.python.host_calls import Server, Work
from surefoot.maths.side_by_side import MARK
from surefoot.training.programs.packing import Packing, Place

Compiling = Future[jax.stages.Compiled]
Values = list[Any]
"""A slot for each array that passes from one stage to another. Packed variables share one."""

_HELPER = ThreadPoolExecutor(1, thread_name_prefix="surefoot-stage")


def has_cuts(traced: jax.stages.Traced) -> bool:
    return any(map(_stands_alone, traced.jaxpr.eqns))


class Stages:
    """A function as a sequence of programs and calls to the host. It takes and gives leaves.

    The programs compile in the background, until they are first needed. If `packed`, small arrays pass from one to the
    next in a few flat ones.
    """

    def __init__(
        self,
        traced: jax.stages.Traced,
        server: Server,
        compile_: Callable[[jax.stages.Lowered], Compiling],
        *,
        packed: bool = False,
    ) -> None:
        whole, slots = traced.jaxpr.jaxpr, _Slots(traced.jaxpr)
        self._compiling, self._stages = list[Compiling](), list[Callable[[Values], None]]()
        results, waiting = set(_variables(whole.outvars)), None
        for piece in _pieces(whole):
            first = piece.equations[0]
            if work := server.work_of(first):
                reads, places = slots.holding(first.invars)
                writes, _ = slots.add(first.outvars, apart=first.outvars)
                self._stages.append(_Stage(partial(_call_host, work, places), reads, writes))
                continue
            reads, places = slots.holding(piece.reads)
            writes, packing = slots.add(piece.writes, apart=results if packed else set(piece.writes))
            likes = [slots.likes[slot] for slot in reads]
            self._compiling.append(compile_(piece.lowered(whole, likes, places, packing)))
            launch = partial(_launch, self._compiling[-1])
            stage = _Stage(partial(_served, server, launch) if first.effects else launch, reads, writes)
            if waiting and self._stages[-1] is waiting and _is_marked(first) and not {*stage.reads} & {*waiting.writes}:
                self._stages[-1] = partial(_side_by_side, waiting, stage)
            else:
                self._stages.append(stage)
                waiting = stage if _is_marked(first) else None
        self._outputs, self._blank = [slots.place(atom).slot for atom in whole.outvars], slots.blank

    @property
    def programs(self) -> list[jax.stages.Compiled]:
        return [compiling.result() for compiling in self._compiling]

    def __call__(self, *leaves: Any) -> list[Any]:
        values = [*leaves, *self._blank[len(leaves) :]]
        for stage in self._stages:
            stage(values)
        return list(map(values.__getitem__, self._outputs))


class _Slots:
    """Where each variable is among the `Values`. Those are `blank` before a call, but for the constants."""

    def __init__(self, whole: core.ClosedJaxpr) -> None:
        given = [*whole.jaxpr.invars, *whole.jaxpr.constvars]
        self.blank: Values = [*[None] * len(whole.jaxpr.invars), *map(jax.device_put, whole.consts)]
        self.likes: list[Any] = [variable.aval for variable in given]
        self._places = {variable: Place(slot) for slot, variable in enumerate(given)}

    def place(self, atom: Any) -> Place:
        if not isinstance(atom, core.Literal):
            return self._places[atom]
        self.likes.append(atom.aval)
        self.blank.append(jax.device_put(np.asarray(atom.val, self.likes[-1].dtype)))
        return Place(len(self.blank) - 1)

    def holding(self, atoms: Sequence[Any]) -> tuple[list[int], list[Place]]:
        """The slots that hold these variables, and their places among the arrays of those slots alone."""
        places = list(map(self.place, atoms))
        slots = {slot: i for i, slot in enumerate(dict.fromkeys(place.slot for place in places))}
        return list(slots), [place._replace(slot=slots[place.slot]) for place in places]

    def add(self, variables: Sequence[Any], apart: Container[Any]) -> tuple[list[int], Packing]:
        """New slots for these variables, and how they are packed in them."""
        packing = Packing([v.aval for v in variables], {i for i, v in enumerate(variables) if v in apart})
        first = len(self.blank)
        self.blank += [None] * len(packing)
        self.likes += packing.likes
        for variable, place in zip(variables, packing.places, strict=True):
            self._places[variable] = place._replace(slot=first + place.slot)
        return list(range(first, len(self.blank))), packing


@dataclasses.dataclass(frozen=True)
class _Stage:
    run: Callable[..., Sequence[Any]]
    reads: list[int]
    writes: list[int]

    def __call__(self, values: Values) -> None:
        for slot, value in zip(self.writes, self.run(*map(values.__getitem__, self.reads)), strict=True):
            values[slot] = value


def _launch(compiling: Compiling, *arrays: Any) -> list[jax.Array]:
    return compiling.result()(*arrays)


def _served(server: Server, launch: Callable[..., list[jax.Array]], *arrays: Any) -> list[jax.Array]:
    return server.run(partial(launch, *arrays))


def _call_host(work: Work, reads: Sequence[Place], *arrays: Any) -> Sequence[np.ndarray]:
    packed = list(map(np.asarray, arrays))
    return work(*[place.read(packed) for place in reads])


def _side_by_side(first: _Stage, second: _Stage, values: Values) -> None:
    def finish(stage: _Stage, x64: bool = jax.enable_x64.value) -> None:
        with jax.enable_x64(x64):  # This setting applies only to the thread that entered it.
            stage(values)
        jax.block_until_ready([values[slot] for slot in stage.writes[:1]])

    # Programs would queue if they were launched from one thread, or before their inputs were ready.
    jax.block_until_ready([values[slot] for slot in (*first.reads, *second.reads)])
    elsewhere = _HELPER.submit(finish, second)
    finish(first)
    elsewhere.result()


class _Piece(NamedTuple):
    """Some of a program's equations, the variables that they need from before, and those that are needed after."""

    equations: list[core.JaxprEqn]
    reads: list[Any]
    writes: list[Any]

    def lowered(self, whole: core.Jaxpr, likes: list[Any], reads: list[Place], writes: Packing) -> jax.stages.Lowered:
        """A program that takes packed arrays shaped as `likes`, and packs its results."""
        jaxpr = whole.replace(
            constvars=[],
            invars=self.reads,
            outvars=self.writes,
            eqns=self.equations,
            effects={effect for equation in self.equations for effect in equation.effects},
            debug_info=whole.debug_info.with_unknown_names(),
        )
        function = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, []))
        shapes = [jax.ShapeDtypeStruct(like.shape, like.dtype, weak_type=like.weak_type) for like in likes]
        return jax.jit(lambda *packed: writes.pack(function(*[place.read(packed) for place in reads]))).lower(*shapes)


def _pieces(whole: core.Jaxpr) -> Iterator[_Piece]:
    """The equations that have any use, in pieces."""
    pieces, later = list[_Piece](), set(_variables(whole.outvars))
    for _, group in itertools.groupby(reversed(whole.eqns), lambda each: _stands_alone(each) and id(each)):
        equations, wanted = [], set(later)
        for equation in group:
            if equation.effects or not wanted.isdisjoint(equation.outvars):
                equations.append(equation)
                wanted.update(_variables(equation.invars))
        equations.reverse()
        made = dict.fromkeys(variable for equation in equations for variable in equation.outvars)
        reads = dict.fromkeys(v for equation in equations for v in _variables(equation.invars) if v not in made)
        pieces += [_Piece(equations, list(reads), [v for v in made if v in later])] if equations else []
        later.update(reads)
    return reversed(pieces)


def _variables(atoms: Iterable[Any]) -> Iterator[core.Var]:
    return (atom for atom in atoms if isinstance(atom, core.Var))


def _stands_alone(equation: core.JaxprEqn) -> bool:
    """A call to the host, or a loop or a branch that holds one, has effects."""
    return bool(equation.effects) or _is_marked(equation)


def _is_marked(equation: core.JaxprEqn) -> bool:
    return equation.params.get("name") == MARK and jax.default_backend() == "cpu"
