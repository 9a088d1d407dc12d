"""The messages that a trainer and its workers exchange over a socket."""

import os
import pickle
import select
import socket
import struct
import time
from collections.abc import Callable

import numpy as np

from surefoot.envs.simulator import EnvSpec

PROBE, SCOUT, OPEN, RESET, STEP, PLAY, PLAY_ON, BECOME, ASK, DONE, FAILED = range(11)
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
                arrived = self.connection.recv(1 << 18)
            except TimeoutError:
                self._waiting()
                continue
            if not arrived:
                raise ConnectionResetError("The other end has gone.")
            message += arrived
        return message[0], bytes(message[_HEADER.size :])


def pack(*arrays: np.ndarray) -> bytes:
    """Serialise arrays in a form that any version of NumPy reads."""
    return pickle.dumps([(array.shape, array.dtype.str, array.tobytes()) for array in arrays])


def unpack(body: bytes) -> list[np.ndarray]:
    return [np.frombuffer(content, dtype).reshape(shape).copy() for shape, dtype, content in pickle.loads(body)]


def order_table(spec: EnvSpec, size: int, *, exact: bool) -> np.ndarray:
    """The buffer for a STEP message: for each environment, each leaf of its action and whether it is active."""
    leaves = enumerate(spec.actions.leaves)
    fields = [(f"action{i}", leaf.dtype if exact else leaf.narrow_dtype, leaf.shape) for i, leaf in leaves]
    return np.zeros(size, np.dtype([*fields, ("active", bool)], align=True))
