"""The processes of JAX's distributed runtime, which train one run together."""

import contextlib
import enum
import os
import socket
import zlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from surefoot.errors import SurefootError
from surefoot.training.cluster.reaching import host_and_port, require_server

_PATIENCE_SECONDS = 20.0


class CalledOff(Exception):
    """Another process has ended the run early, and without a failure."""


class _Word(enum.IntEnum):
    GO_ON, DONE, INTERRUPTED, FAILED = range(4)


class Peers(contextlib.AbstractContextManager["Peers"]):
    """Keeps processes in step, since one that left would leave the others waiting for ever. All `agree` before each
    update, and one that exits the block says why at that barrier. Unless `together`, this process is alone."""

    def __init__(self, *, together: bool) -> None:
        together = together and jax.distributed.is_initialized()
        self.count: int = jax.process_count() if together else 1
        self.index: int = jax.process_index() if together else 0
        self._parted = self.count == 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes the folder, shows progress and calls the callback."""
        return self.index == 0

    def agree(self, run: str = "") -> None:
        """Wait for the other processes. `run` is text that must be the same in all."""
        if self.count == 1:
            return
        words, checksums = self._say(_Word.GO_ON, zlib.crc32(run.encode()) >> 1).T
        self._parted = bool(words.any() or np.ptp(checksums))
        match words.max():
            case _Word.FAILED:
                raise SurefootError(f"Process {words.argmax()} has failed. Its own output says why.")
            case _Word.INTERRUPTED:
                raise KeyboardInterrupt
            case _Word.DONE:
                raise CalledOff
        if self._parted:
            raise SurefootError(
                "The processes differ in their settings or their checkpoints. Give all of them the same command, and a "
                "run folder that all can read."
            )

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        if self._parted or isinstance(failure, jax.errors.JaxRuntimeError):  # A peer may have died.
            return
        interrupted = isinstance(failure, KeyboardInterrupt)
        self._say(_Word.INTERRUPTED if interrupted else _Word.DONE if failure is None else _Word.FAILED)

    def _say(self, word: _Word, checksum: int = 0) -> np.ndarray:
        return np.asarray(multihost_utils.process_allgather(np.array([word, checksum], np.int32)))


def _hides_behind_loopback(host: str) -> bool:
    """Debian resolves a machine's own name to 127.0.1.1, where no other machine could reach it."""
    with contextlib.suppress(OSError):
        address = socket.gethostbyname(host)
        return address.startswith("127.") and host != address and host.partition(".")[0] != "localhost"
    return False


@contextlib.contextmanager
def joined(coordinator: str, processes: int, index: int, devices: int | None) -> Iterator[None]:
    """Join JAX's distributed runtime. Process 0 serves at `coordinator`, on that interface if it can."""
    host, port = host_and_port(coordinator, "the coordinator")
    if index >= processes:
        raise SurefootError(f"--process-id counts from 0, so with {processes} processes it cannot be {index}.")
    if index:
        remedy = "Start process 0 there at about the same time, and check that its port is open to this machine."
        require_server(coordinator, "the coordinator", remedy, seconds=_PATIENCE_SECONDS)
    if devices and "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        jax.config.update("jax_num_cpu_devices", max(1, devices // processes))
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    jax.distributed.initialize(
        coordinator,
        processes,
        index,
        coordinator_bind_address=f"[::]:{port}" if _hides_behind_loopback(host) else coordinator,
        cluster_detection_method="deactivate",
    )
    try:
        yield
    finally:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.distributed.shutdown()
