"""One seed on one device."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.envs import Envs
from surefoot.training.programs.base import (
    CHUNK_SECONDS,
    MOST_UPDATES,
    AbstractProgram,
    Chunk,
    Order,
    bounds,
    compiled_chunk,
)
from surefoot.training.programs.compiling import check_memory, compiling
from surefoot.training.programs.layout import Layout
from surefoot.training.programs.stages import Stages, has_cuts

Arrays = list[Array]


class Program(AbstractProgram):
    """The program for one seed. Its position is the list of the state's leaves."""

    def __init__(self, algorithm: Algorithm, envs: Envs, horizon: int) -> None:
        super().__init__(algorithm, envs, horizon)
        self._layout = Layout(self.skeleton)
        self._report_form = jax.tree.structure(self._traced.out_info[1:])
        self._held: Arrays | BaseException | None = None
        """The outcome of an update that was kept back from the last chunk."""
        self._chunk: Callable[..., Chunk]
        if self.has_stores or has_cuts(self._traced):
            self._stages, self._chunk = Stages(self._traced, envs.server, compiling), self._staged_chunk
            envs.open()  # Workers start while the stages compile.
            check_memory(self._stages.programs)
        else:
            lowered = jax.jit(self._looped_chunk).lower(jax.tree.leaves(self.skeleton), np.int32(0), np.int32(0))
            self._chunk = compiling(lowered).result()
            check_memory([self._chunk])

    def adopt(self, states: list[Any]) -> list[Arrays]:
        return [jax.tree.leaves(state) for state in states]

    def settled(self, positions: list[Arrays]) -> list[Arrays]:
        return [self._layout.settled(position) for position in positions]

    def whole(self, position: Arrays) -> Any:
        return self._layout.state(position)

    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        (order,) = orders
        chunk = self._chunk(order.position, *bounds(order, MOST_UPDATES))
        metrics = jax.tree.map(np.asarray, chunk.metrics)
        return [Chunk(chunk.state, metrics, int(chunk.count), int(chunk.steps), bool(chunk.sound))]

    def _looped_chunk(self, leaves: Arrays, updates: Array, steps: Array) -> Chunk:
        chunk = compiled_chunk(self._step, MOST_UPDATES, self._layout.state(leaves), updates, steps)
        return chunk._replace(state=jax.tree.leaves(chunk.state))

    def _staged_chunk(self, leaves: Arrays, updates: int, steps: int) -> Chunk:
        """`compiled_chunk` as a Python loop, for a step that is several programs or that reads a replay buffer.

        Neither a Python environment nor a replay buffer can go back. So an update that fails, or after which the loop
        has work to do that may fail, is a chunk of its own: the chunk before it has then been kept.
        """
        rows, taken, sound, size = list[Any](), 0, True, len(self._layout.light)
        deadline, is_last = time.monotonic() + CHUNK_SECONDS, False
        while len(rows) < updates and not is_last:
            outputs, self._held = self._held, None
            try:
                leaves = self._layout.settled(leaves) if rows else leaves
                if isinstance(outputs, BaseException):
                    raise outputs
                outputs = outputs or self._stages(*leaves)
                report = [np.asarray(output) for output in outputs[size:]]
            except BaseException as error:
                if not rows:
                    raise
                self._held = error
                break
            metrics, is_sound = jax.tree.unflatten(self._report_form, report)
            is_last = not is_sound or metrics.stop or taken + metrics.tally.steps >= steps
            if is_last and rows:
                self._held = outputs
                break
            leaves, rows = self._layout.after_step(leaves, outputs[:size]), [*rows, report]
            taken, sound, is_last = taken + int(metrics.tally.steps), is_sound, is_last or time.monotonic() > deadline
        stacked, _ = jax.tree.unflatten(self._report_form, map(np.array, zip(*rows, strict=True)))
        return Chunk(leaves, stacked, len(rows), taken, sound)
