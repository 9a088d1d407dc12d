"""The messages that a trainer and its workers exchange over a socket."""

import io
import os
import select
import socket
import struct
import time
from collections.abc import Callable

import numpy as np

from surefoot.envs.simulator import EnvSpec

PROBE, SCOUT, OPEN, RESET, STEP, BECOME, ASK, DONE, FAILED = range(9)
_HEADER = struct.Struct("<BQ")
_WATCH_SECONDS = 3e-3


class Wire:
    """Messages of a kind and a body. `waiting` is called whenever the socket times out, and may raise."""

    def __init__(self, connection: socket.socket, waiting: Callable[[], None] = lambda: None) -> None:
        self.connection, self._waiting = connection, waiting
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def send(self, kind: int, body: bytes = b"") -> None:
        unsent = memoryview(_HEADER.pack(kind, len(body)) + body)
        while unsent:
            try:
                unsent = unsent[self.connection.send(unsent) :]
            except TimeoutError:
                self._waiting()

    def receive(self) -> tuple[int, bytes]:
        # Waking a core that has gone idle can take longer than a step, so watch for a moment before sleeping.
        deadline = time.perf_counter() + _WATCH_SECONDS
        while not self._poll.poll(0) and time.perf_counter() < deadline:
            os.sched_yield()
        # The two ends take turns, so whatever has arrived belongs to one message.
        message = bytearray()
        while len(message) < _HEADER.size or len(message) < _HEADER.size + _HEADER.unpack_from(message)[1]:
            try:
                arrived = self.connection.recv(1 << 16)
            except TimeoutError:
                self._waiting()
                continue
            if not arrived:
                raise ConnectionResetError("The other end has gone.")
            message += arrived
        return message[0], bytes(message[_HEADER.size :])


def pack(*arrays: np.ndarray) -> bytes:
    """Serialise arrays in a format that any version of NumPy reads."""
    buffer = io.BytesIO()
    for array in arrays:
        np.save(buffer, array)
    return buffer.getvalue()


def unpack(body: bytes, count: int) -> list[np.ndarray]:
    buffer = io.BytesIO(body)
    return [np.load(buffer) for _ in range(count)]


def order_table(spec: EnvSpec, size: int, *, exact: bool) -> np.ndarray:
    """The buffer for a STEP message: for each environment, each leaf of its action and whether it is active."""
    leaves = enumerate(spec.actions.leaves)
    fields = [(f"action{i}", leaf.dtype if exact else leaf.narrow_dtype, leaf.shape) for i, leaf in leaves]
    return np.zeros(size, np.dtype([*fields, ("active", bool)], align=True))
