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
"""A slot for each array that passes from one stage to another. Small variables share one."""

_HELPER = ThreadPoolExecutor(1, thread_name_prefix="surefoot-stage")


def has_cuts(traced: jax.stages.Traced) -> bool:
    return any(map(_stands_alone, traced.jaxpr.eqns))


class Stages:
    """A function as a sequence of programs and calls to the host. It takes and gives leaves.

    The programs compile in the background, until they are first needed.
    """

    def __init__(
        self, traced: jax.stages.Traced, server: Server, compile_: Callable[[jax.stages.Lowered], Compiling]
    ) -> None:
        whole = traced.jaxpr.jaxpr
        self._places = {variable: Place(slot) for slot, variable in enumerate([*whole.invars, *whole.constvars])}
        self._blank: Values = [*[None] * len(whole.invars), *map(jax.device_put, traced.jaxpr.consts)]
        self._like = {place.slot: variable.aval for variable, place in self._places.items()}
        self._compiling, self._stages = list[Compiling](), list[Callable[[Values], None]]()
        waiting: _Stage | None = None
        results = set(_variables(whole.outvars))
        for piece in _pieces(whole):
            first = piece.equations[0]
            if work := server.work_of(first):
                reads, packing = list(map(self._place, first.invars)), _packing(first.outvars, first.outvars)
                run = partial(_call_host, work, _renumbered(reads))
                self._stages.append(_Stage(run, _slots(reads), self._make_room(first.outvars, packing)))
                continue
            reads, packing = list(map(self._place, piece.reads)), _packing(piece.writes, results)
            likes = [self._like[slot] for slot in _slots(reads)]
            self._compiling.append(compile_(piece.lowered(whole, likes, _renumbered(reads), packing)))
            launch = partial(_launch, self._compiling[-1])
            run = partial(_served, server, launch) if first.effects else launch
            stage = _Stage(run, _slots(reads), self._make_room(piece.writes, packing))
            if waiting and self._stages[-1] is waiting and _is_marked(first) and not {*stage.reads} & {*waiting.writes}:
                self._stages[-1] = partial(_side_by_side, waiting, stage)
            else:
                self._stages.append(stage)
                waiting = stage if _is_marked(first) else None
        self._outputs = [self._place(atom).slot for atom in whole.outvars]

    @property
    def programs(self) -> list[jax.stages.Compiled]:
        return [compiling.result() for compiling in self._compiling]

    def __call__(self, *leaves: Any) -> list[Any]:
        values = [*leaves, *self._blank[len(leaves) :]]
        for stage in self._stages:
            stage(values)
        return list(map(values.__getitem__, self._outputs))

    def _place(self, atom: Any) -> Place:
        if isinstance(atom, core.Literal):
            self._blank.append(jax.device_put(np.asarray(atom.val, atom.aval.dtype)))  # type: ignore[attr-defined]
            return Place(len(self._blank) - 1)
        return self._places[atom]

    def _make_room(self, variables: Sequence[Any], packing: Packing) -> list[int]:
        """The new slots in which these variables will be packed."""
        first = len(self._blank)
        self._blank += [None] * len(packing)
        for variable, place in zip(variables, packing.places, strict=True):
            self._places[variable] = place._replace(slot=first + place.slot)
        self._like |= enumerate(packing.likes, first)
        return list(range(first, len(self._blank)))


def _packing(variables: Sequence[Any], apart: Container[Any]) -> Packing:
    return Packing([v.aval for v in variables], {i for i, v in enumerate(variables) if v in apart})


def _slots(places: Iterable[Place]) -> list[int]:
    return list(dict.fromkeys(place.slot for place in places))


def _renumbered(places: Sequence[Place]) -> list[Place]:
    """The places among the arrays of their `_slots` alone."""
    slots = {slot: i for i, slot in enumerate(_slots(places))}
    return [place._replace(slot=slots[place.slot]) for place in places]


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
