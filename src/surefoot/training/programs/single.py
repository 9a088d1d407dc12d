"""One seed on one device."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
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
from surefoot.training.programs.packing import Packing
from surefoot.training.programs.stages import Stages, has_cuts

Arrays = list[Array]


class Program(AbstractProgram):
    """The program for one seed. Its position is a list of arrays, as its `Layout` has them."""

    def __init__(self, algorithm: Algorithm, envs: Envs, horizon: int) -> None:
        super().__init__(algorithm, envs, horizon)
        self._layout = Layout(self.skeleton, packed=algorithm.has_short_steps)
        report, self._report_form = jax.tree.flatten(self._traced.out_info[1:])
        self._report = Packing(report)
        self._held: Arrays | BaseException | None = None
        """The outcome of an update that was kept back from the last chunk."""
        self._chunk: Callable[..., Chunk]
        if self.has_stores or has_cuts(self._traced):
            packed_step = jax.jit(self._packed_step).trace(self._layout.like)
            self._stages = Stages(packed_step, envs.server, compiling, packed=algorithm.has_short_steps)
            self._chunk = self._staged_chunk
            envs.open()  # Workers start while the stages compile.
            check_memory(self._stages.programs)
        else:
            lowered = jax.jit(self._looped_chunk).lower(self._layout.like, np.int32(0), np.int32(0))
            self._chunk = compiling(lowered).result()
            check_memory([self._chunk])

    def adopt(self, states: list[Any]) -> list[Arrays]:
        return list(map(self._layout.arrays, states))

    def settled(self, positions: list[Arrays]) -> list[Arrays]:
        return [self._layout.settled(position) for position in positions]

    def whole(self, position: Arrays) -> Any:
        return self._layout.state(position)

    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        (order,) = orders
        chunk = self._chunk(order.position, *bounds(order, MOST_UPDATES))
        metrics = jax.tree.map(np.asarray, chunk.metrics)
        return [Chunk(chunk.state, metrics, int(chunk.count), int(chunk.steps), bool(chunk.sound))]

    def _looped_chunk(self, arrays: Arrays, updates: Array, steps: Array) -> Chunk:
        chunk = compiled_chunk(self._step, MOST_UPDATES, self._layout.traced_state(arrays), updates, steps)
        return chunk._replace(state=self._layout.light.pack(jax.tree.leaves(chunk.state)))

    def _packed_step(self, arrays: Arrays) -> Arrays:
        """The light part of the next position, and then the report. The step is inlined, so that it can be cut."""
        outputs = core.jaxpr_as_fun(self._traced.jaxpr)(*jax.tree.leaves(self._layout.traced_state(arrays)))
        split = len(self._layout.light.places)
        return [*self._layout.light.pack(outputs[:split]), *self._report.pack(outputs[split:])]

    def _staged_chunk(self, arrays: Arrays, updates: int, steps: int) -> Chunk:
        """`compiled_chunk` as a Python loop, for a step that is several programs or that reads a replay buffer.

        Neither a Python environment nor a replay buffer can go back. So an update that fails, or after which the loop
        has work to do that may fail, is a chunk of its own: the chunk before it has then been kept.
        """
        rows, taken, sound, size = list[Any](), 0, True, len(self._layout.light)
        deadline, is_last = time.monotonic() + CHUNK_SECONDS, False
        while len(rows) < updates and not is_last:
            outputs, self._held = self._held, None
            try:
                arrays = self._layout.settled(arrays) if rows else arrays
                if isinstance(outputs, BaseException):
                    raise outputs
                outputs = outputs or self._stages(*arrays)
                report = self._report.unpack([np.asarray(output) for output in outputs[size:]])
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
            arrays, rows = self._layout.after_step(arrays, outputs[:size]), [*rows, report]
            taken, sound, is_last = taken + int(metrics.tally.steps), is_sound, is_last or time.monotonic() > deadline
        stacked, _ = jax.tree.unflatten(self._report_form, map(np.array, zip(*rows, strict=True)))
        return Chunk(arrays, stacked, len(rows), taken, sound)
