"""One seed on one device."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.envs import Envs
from surefoot.experience.store import settled, with_rows
from surefoot.runs.programs.base import (
    MOST_UPDATES,
    AbstractProgram,
    Chunk,
    Order,
    Position,
    bounds,
    check_memory,
    compiled,
    compiled_chunk,
)
from surefoot.runs.programs.stages import Stages, first_mark


class Program(AbstractProgram):
    def __init__(self, algorithm: Algorithm, envs: Envs, horizon: int) -> None:
        super().__init__(algorithm, envs, horizon)
        self._capacity = MOST_UPDATES if envs.compiled and not self.has_stores else 1
        mark = first_mark(self._traced) if jax.default_backend() == "cpu" else None
        self._chunk: Any
        if mark is not None:
            stages = Stages(self._traced, mark, compiled)
            programs, self._chunk = stages.programs, partial(_hosted_chunk, stages)
        elif self.has_stores:
            programs = [compiled(self._traced.lower())]
            self._chunk = partial(_hosted_chunk, programs[0])
        else:
            chunk = jax.jit(partial(compiled_chunk, self._step, self._capacity))
            self._chunk = compiled(chunk.lower(self.skeleton, np.int32(0), np.int32(0)))
            programs = [self._chunk]
        check_memory(programs)

    def settled(self, positions: list[Position]) -> list[Position]:
        return settled(positions) if self.has_stores else positions

    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        (order,) = orders
        chunk = self.envs.run(partial(self._chunk, order.position, *bounds(order, self._capacity)))
        after = with_rows(chunk.state, order.position) if self.has_stores else chunk.state
        metrics = jax.tree.map(np.asarray, chunk.metrics)
        return [Chunk(after, metrics, int(chunk.count), int(chunk.steps), bool(chunk.sound))]


def _hosted_chunk(step: Any, state: Any, updates: int, steps: int) -> Chunk:
    """`compiled_chunk`, for a step that is several programs or that reads a store."""
    rows, taken, sound, stopped = list[Any](), 0, True, False
    while len(rows) < updates and taken < steps and sound and not stopped:
        state, metrics, sound = step(state)
        rows.append(metrics)
        taken, stopped = taken + int(metrics.tally.steps), bool(metrics.stop)
    return Chunk(state, jax.tree.map(lambda *column: np.array(column), *rows), len(rows), taken, sound)
