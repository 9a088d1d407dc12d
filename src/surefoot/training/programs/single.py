"""One seed on one device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jaxtyping import Array

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.envs import Envs
from surefoot.training.programs.base import (
    MOST_UPDATES,
    AbstractProgram,
    Chunk,
    Order,
    bounds,
    check_memory,
    compiled,
    compiled_chunk,
)
from surefoot.training.programs.layout import Layout
from surefoot.training.programs.stages import Stages, first_mark

Arrays = list[Array]


class Program(AbstractProgram):
    """The program for one seed. Its position is the list of the state's leaves."""

    def __init__(self, algorithm: Algorithm, envs: Envs, horizon: int) -> None:
        super().__init__(algorithm, envs, horizon)
        self._layout, leaves = Layout(self.skeleton), jax.tree.leaves(self.skeleton)
        self._report_form = jax.tree.structure(self._traced.out_info[1:])
        self._capacity = MOST_UPDATES if envs.compiled and not self.has_stores else 1
        mark = first_mark(self._traced) if jax.default_backend() == "cpu" else None
        self._chunk: Callable[..., Chunk]
        if mark is not None:
            stages = Stages(self._traced, mark, compiled)
            programs, self._chunk = stages.programs, partial(self._hosted_chunk, stages)
        elif self.has_stores:
            programs = [compiled(jax.jit(core.jaxpr_as_fun(self._traced.jaxpr)).lower(*leaves))]
            self._chunk = partial(self._hosted_chunk, programs[0])
        else:
            programs = [compiled(jax.jit(self._looped_chunk).lower(leaves, np.int32(0), np.int32(0)))]
            self._chunk = programs[0]
        check_memory(programs)

    def adopt(self, states: list[Any]) -> list[Arrays]:
        return [jax.tree.leaves(state) for state in states]

    def settled(self, positions: list[Arrays]) -> list[Arrays]:
        return [self._layout.settled(position) for position in positions]

    def whole(self, position: Arrays) -> Any:
        return self._layout.state(position)

    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        (order,) = orders
        chunk = self.envs.run(partial(self._chunk, order.position, *bounds(order, self._capacity)))
        metrics = jax.tree.map(np.asarray, chunk.metrics)
        return [Chunk(chunk.state, metrics, int(chunk.count), int(chunk.steps), bool(chunk.sound))]

    def _looped_chunk(self, leaves: Arrays, updates: Array, steps: Array) -> Chunk:
        chunk = compiled_chunk(self._step, self._capacity, self._layout.state(leaves), updates, steps)
        return chunk._replace(state=jax.tree.leaves(chunk.state))

    def _hosted_chunk(self, step: Callable[..., Arrays], leaves: Arrays, updates: int, steps: int) -> Chunk:
        """`compiled_chunk` as a Python loop, for a step that is several programs or that reads a replay buffer."""
        rows, taken, sound, stopped, size = list[Any](), 0, True, False, len(self._layout.light)
        while len(rows) < updates and taken < steps and sound and not stopped:
            outputs = step(*leaves)
            leaves = self._layout.after_step(leaves, outputs[:size])
            rows.append([np.asarray(output) for output in outputs[size:]])
            metrics, sound = jax.tree.unflatten(self._report_form, rows[-1])
            taken, stopped = taken + int(metrics.tally.steps), bool(metrics.stop)
        stacked, _ = jax.tree.unflatten(self._report_form, map(np.array, zip(*rows, strict=True)))
        return Chunk(leaves, stacked, len(rows), taken, sound)
