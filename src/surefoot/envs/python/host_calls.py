"""Calling Python from inside traced code. All use of JAX's host callbacks is in this file.

Where it can, training cuts a program at such a call, and makes the call itself (`training/programs/stages.py`). Inside
a loop or a branch it stays a callback. XLA may run one on any of its threads, while a simulator with an OpenGL context
or a database handle must stay on the thread that made it. So a program with a callback runs on a helper thread, and the
calling thread serves it.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.extend import core
from jaxtyping import Array

Value = TypeVar("Value")
Work = Callable[..., Sequence[np.ndarray]]
"""A function of NumPy arrays. It must not keep its arguments, or change its results later."""


class Server:
    """Does on the calling thread whatever a program asks of the host. `pulse` is called in between, and may raise."""

    def __init__(self, pulse: Callable[[], None]) -> None:
        self.pulse, self._works = pulse, dict[str, Work]()
        self._requests: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._serving = self._abandoned = False
        self._turn = threading.Lock()  # Two callbacks at once could take each other's replies.

    def call(self, work: Work, like: Sequence[jax.ShapeDtypeStruct], *arguments: Array) -> list[Array]:
        """From traced code, call `work(*arguments)`, whose results are shaped `like`."""

        def in_place(_: Any, outs: Sequence[Any], *buffers: Any) -> None:
            def serve() -> None:
                for out, result in zip(outs, work(*map(np.asarray, buffers)), strict=True):
                    np.asarray(out)[...] = result

            self._ask(serve)

        def by_copy(*arrays: Any) -> list[np.ndarray]:
            in_place(None, outs := [np.empty(each.shape, each.dtype) for each in like], *arrays)
            return outs

        def callback(*arrays: Array) -> list[Array]:
            if jax.default_backend() == "cpu":
                return buffer_callback(in_place, list(like), has_side_effect=True)(*arrays)
            return io_callback(by_copy, list(like), *arrays)

        callback.__name__ = f"host_call_{len(self._works)}"
        self._works[callback.__name__] = work
        return jax.jit(callback)(*arguments)

    def work_of(self, equation: core.JaxprEqn) -> Work | None:
        """The work, if this equation of a traced program is a `call`."""
        return self._works.get(equation.params.get("name", ""))

    def run(self, program: Callable[[], Value]) -> Value:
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
                self.pulse()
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

    def _ask(self, work: Callable[[], None]) -> None:
        """Have `work` done by the serving thread, or here if the program was started without one."""
        with self._turn:
            if not self._serving:
                work()
                return
            if not self._abandoned:
                self._requests.put(work)
                self._replies.get()
        if self._abandoned:
            raise RuntimeError("The program was abandoned.")
