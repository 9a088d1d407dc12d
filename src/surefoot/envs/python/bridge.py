"""Calling Python environments from inside compiled code. All use of JAX's host callbacks is in this file.

XLA may run a callback on any of its threads, while a simulator with an OpenGL context or a database handle must stay
on the thread that made it. So the compiled program runs on a helper thread, and the calling thread serves its steps.
"""

import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.batch import Leaves, Result, View
from surefoot.envs.family import ANY_TASK, seed_with_task
from surefoot.envs.simulator import EnvSpec, Records, Simulator
from surefoot.envs.spaces import Leaf

Value = TypeVar("Value")


class Server:
    """Runs a compiled program, and does on the calling thread whatever that program asks of the host."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._serving = self._abandoned = False

    def run(self, program: Callable[[], Value], pulse: Callable[[], None]) -> Value:
        """Return the program's result. An exception from an environment or from `pulse` ends it, and is re-raised."""
        self._requests, self._replies = queue.SimpleQueue(), queue.SimpleQueue()
        self._serving, self._abandoned = True, False
        outcome: dict[str, Any] = {}

        def compute() -> None:
            try:
                outcome["value"] = jax.block_until_ready(program())
            except Exception as error:
                outcome["error"] = error
            self._requests.put(None)

        helper = threading.Thread(target=compute, name="surefoot-program", daemon=True)
        helper.start()
        try:
            while (work := self._requests.get()) is not None:
                pulse()
                work()
                self._replies.put(None)
        except BaseException:
            self._abandoned = True
            self._replies.put(None)
            raise
        finally:
            helper.join()
            self._serving = False
        if "error" in outcome:
            raise outcome["error"]
        return outcome["value"]

    def ask(self, work: Callable[[], None]) -> None:
        """Have `work` done by the serving thread, or here if the program was started without one."""
        if not self._serving:
            work()
            return
        if not self._abandoned:
            self._requests.put(work)
            self._replies.get()
        if self._abandoned:
            raise RuntimeError("The program was abandoned.")

    def call(self, work: Callable[..., None], like: jax.ShapeDtypeStruct, *arguments: Array) -> Array:
        """From compiled code, run `work(out, *arguments)` on the serving thread, and return `out`."""

        def in_place(_: Any, *buffers: Any) -> None:
            self.ask(partial(work, *map(np.asarray, buffers)))

        def by_copy(*arrays: Any) -> np.ndarray:
            in_place(None, out := np.empty(like.shape, like.dtype), *arrays)
            return out

        if jax.default_backend() == "cpu":
            return buffer_callback(in_place, like, has_side_effect=True)(*arguments)
        return io_callback(by_copy, like, *arguments)


class BridgedEnvs:
    """A simulator as compiled code sees it. Its state is a counter, which keeps the calls in order."""

    def __init__(self, simulator: Simulator, spec: EnvSpec, server: Server) -> None:
        self.simulator, self._spec, self._server = simulator, spec, server
        self.steps_served = 0
        # With origins, the simulator works at full precision, and compiled code reads records of its own.
        self._records = Records(spec, len(simulator.records.table)) if spec.origins else simulator.records

    def reset(
        self, inner: Array | None, chosen: Array, key: PRNGKeyArray, tasks: Array | None = None
    ) -> tuple[Array, View]:
        def work(*columns: np.ndarray) -> None:
            rows = zip(*columns, strict=True)
            self.simulator.reset([seed_with_task(seed, task) if wanted else None for seed, task, wanted in rows])

        # Seeds are drawn, not counted up, so that runs with neighbouring seeds share no stream. Some take only int32.
        draw = partial(jax.random.bits, dtype=jnp.uint32)
        seeds = (jax.vmap(draw)(key) if key.ndim else draw(key, chosen.shape)) >> 1
        tasks = jnp.full(chosen.shape, ANY_TASK) if tasks is None else tasks
        inner, raw = self._call(work, jnp.int32(0) if inner is None else inner, seeds, tasks, chosen)
        return inner, self._view(raw)

    def step(
        self, inner: Array, action: Leaves, active: Array | None, healthy: Array, key: PRNGKeyArray
    ) -> tuple[Array, View, Result]:
        def work(active: np.ndarray, *action: np.ndarray) -> None:
            if self._spec.origins:
                action = tuple(map(Leaf.accepted, self._spec.actions.leaves, action))
            self.simulator.step(action, active)
            self.steps_served += int(np.count_nonzero(self.simulator.records.valid))

        stepping = healthy & (jnp.ones(len(self.simulator.records.table), bool) if active is None else active)
        inner, raw = self._call(work, inner, stepping, *action)
        columns = (self._column(raw, name) for name in Result._fields[1:])
        return inner, self._view(raw), Result(self._leaves(raw, "successor"), *columns)

    def _call(self, work: Callable[..., None], counter: Array, *arguments: Array) -> tuple[Array, Array]:
        """Do `work` on the host, and bring back the bytes of the records."""
        records = self._records.bytes

        def fetch(out: np.ndarray, _: np.ndarray, *arrays: np.ndarray) -> None:
            work(*arrays)
            if self._spec.origins:
                self._narrow()
            out[...] = records

        raw = self._server.call(fetch, jax.ShapeDtypeStruct(records.shape, np.uint8), counter, *arguments)
        # Making the counter depend on this call's result stops the next call from overtaking it.
        return counter + 1 + raw[0, 0].astype(jnp.int32), raw

    def _narrow(self) -> None:
        """Copy the simulator's records, subtracting the origins and casting for compiled code."""
        own, exact = self._records, self.simulator.records
        others = [name for name in own.table.dtype.names or () if not name.startswith(("observation", "successor"))]
        own.table[others] = exact.table[others]
        for columns, parts in ((own.observation, exact.observation), (own.successor, exact.successor)):
            for column, part in zip(columns, self._spec.narrowed(parts), strict=True):
                column[...] = part

    def _view(self, raw: Array) -> View:
        mask = self._column(raw, "mask") if self._spec.masked else None
        hints = self._column(raw, "hints") if self._spec.hint_size else None
        return View(self._leaves(raw, "observation"), mask, hints)

    def _leaves(self, raw: Array, role: str) -> Leaves:
        return tuple(self._column(raw, f"{role}{i}") for i in range(len(self._spec.observations.leaves)))

    def _column(self, raw: Array, name: str) -> Array:
        fields: Any = self._records.table.dtype.fields
        field, offset = fields[name][:2]
        shape, piece = (len(raw), *field.shape), raw[:, offset : offset + field.itemsize]
        if field.base.itemsize == 1:
            return piece.reshape(shape).astype(field.base)
        return jax.lax.bitcast_convert_type(piece.reshape(*shape, field.base.itemsize), field.base)
