"""Copies of an environment shared out over worker processes."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from surefoot.envs.python import wire
from surefoot.envs.python.making import portable_spec
from surefoot.envs.simulator import EnvSpec, Records, Simulator
from surefoot.errors import SurefootError

# The package is mounted by its path alone: another interpreter must not see the rest of this one's packages.
_BOOT = """
import sys, types
if sys.version_info < (3, 10): sys.exit("Surefoot's workers need Python 3.10 or later.")
from importlib.util import module_from_spec, spec_from_file_location
spec = spec_from_file_location("surefoot", sys.argv[1])
sys.modules["surefoot"] = module_from_spec(spec)
spec.loader.exec_module(sys.modules["surefoot"])
from surefoot.envs.python.worker import serve
serve(int(sys.argv[2]), int(sys.argv[3]))
"""
_POLL_SECONDS, _GRACE_SECONDS = 0.2, 2.0


class WorkerTracebackError(Exception):
    """Where in a worker an exception came from. It is the cause of the exception that the caller gets."""


@dataclasses.dataclass(frozen=True)
class Launch:
    """How to start workers. `python` is another interpreter; `pulse` is called while waiting, and may raise."""

    factory: Callable[[], Any]
    python: str | None = None
    pulse: Callable[[], None] = lambda: None

    def request(self, **fields: Any) -> bytes:
        try:
            factory = cloudpickle.dumps(self.factory)
        except Exception as error:
            raise SurefootError(
                f"The environment's factory cannot be sent to a worker process ({error}). Let the factory open what "
                "it needs itself, or pass workers=0."
            ) from None
        path, registered = ([], []) if self.python else (sys.path, _registrations())
        return pickle.dumps({"factory": factory, "path": path, "registered": registered, **fields})

    def probe(self, log_info: tuple[str, ...]) -> tuple[EnvSpec, float]:
        """Run `probe` in a worker."""
        worker = _Worker(self, "The environment worker")
        try:
            worker.send(wire.PROBE, self.request(size=1, log_info=log_info))
            spec, seconds = json.loads(worker.receive())
        finally:
            _end([worker])
        return EnvSpec.from_json(spec), seconds


class PooledCopies:
    """Each worker holds a run of neighbouring copies, so the results are those of `SerialCopies`.

    `local`, if given, makes that many copies in this process, which then steps a share instead of waiting.
    """

    def __init__(
        self,
        launch: Launch,
        spec: EnvSpec,
        size: int,
        workers: int,
        *,
        exact: bool = False,
        local: Callable[[int], Simulator] | None = None,
    ) -> None:
        self.records = Records(spec, size, exact=exact)
        self._orders = wire.order_table(spec, size, exact=exact)
        self._columns = [self._orders[name] for name in self._orders.dtype.names or ()]
        count = workers + (local is not None)
        shares = [slice(*edges) for edges in itertools.pairwise(size * i // count for i in range(count + 1))]
        self._here = shares.pop(0) if local else slice(0, 0)
        self._local: Simulator | None = None
        self._workers: list[tuple[_Worker, slice]] = []
        try:
            for share in shares:
                self._workers.append(
                    (_Worker(launch, f"The worker with copies {share.start} to {share.stop - 1}"), share)
                )
            self._tell(wire.OPEN, lambda at: launch.request(size=at.stop - at.start, spec=spec.to_json(), exact=exact))
            self._local = local and local(self._here.stop)
            self._gather()
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int | None]) -> None:
        numbers = [None if seed is None else int(seed) for seed in seeds]
        self._tell(wire.RESET, lambda share: json.dumps(numbers[share]).encode())
        if self._local:
            self._local.reset(numbers[self._here])
        self._gather()

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        for column, values in zip(self._columns, (*actions, active), strict=True):
            column[...] = values
        self._tell(wire.STEP, lambda share: self._orders[share].tobytes())
        if self._local:
            self._local.step([part[self._here] for part in actions], active[self._here])
        self._gather()

    def close(self) -> None:
        workers, self._workers = self._workers, []
        _end([worker for worker, _ in workers])
        if self._local:
            self._local.close()

    def _tell(self, kind: int, body: Callable[[slice], bytes]) -> None:
        for worker, share in self._workers:
            worker.send(kind, body(share))

    def _gather(self) -> None:
        table = self.records.bytes
        if self._local:
            table[self._here] = self._local.records.bytes
        for worker, share in self._workers:
            table[share] = np.frombuffer(worker.receive(), np.uint8).reshape(-1, table.shape[1])


class RemoteReferee:
    """A `LocalReferee` in a worker of its own."""

    def __init__(self, launch: Launch) -> None:
        self._worker = _Worker(launch, "The worker that computes rewards")
        try:
            self._worker.send(wire.APPOINT, launch.request(size=1))
            self._worker.receive()
        except BaseException:
            self.close()
            raise

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        self._worker.send(wire.RULE, wire.pack(achieved, desired))
        return wire.unpack(self._worker.receive(), 1)[0]

    def close(self) -> None:
        _end([self._worker])


class _Worker:
    def __init__(self, launch: Launch, label: str) -> None:
        if os.name != "posix":
            raise SurefootError("Environment workers need Linux or macOS. Pass workers=0.")
        self._label, self._pulse = label, launch.pulse
        ours, theirs = socket.socketpair()
        ours.settimeout(_POLL_SECONDS)
        self.line = wire.Wire(ours, self._waiting)
        package = Path(__file__).parents[2] / "__init__.py"
        command = [launch.python or sys.executable, "-c", _BOOT, str(package), str(theirs.fileno()), str(os.getpid())]
        with theirs:
            try:
                # A session of its own keeps Ctrl-C for the trainer. What it prints must not mix with `--json`.
                self.process = subprocess.Popen(
                    command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stdout=2, start_new_session=True
                )
            except OSError as error:
                ours.close()
                raise SurefootError(
                    f"Cannot run {command[0]} ({error.strerror}). Give env_python the path of a Python interpreter."
                ) from None

    def send(self, kind: int, body: bytes) -> None:
        try:
            self.line.send(kind, body)
        except ConnectionError:
            raise self._crash() from None

    def receive(self) -> bytes:
        try:
            kind, body = self.line.receive()
        except ConnectionError:
            raise self._crash() from None
        if kind == wire.FAILED:
            whole, pieces, trace = pickle.loads(body)
            raise _rebuild(whole, pieces, trace) from WorkerTracebackError(f"\n{trace}")
        return body

    def _waiting(self) -> None:
        if self.process.poll() is not None:
            raise self._crash()
        self._pulse()

    def _crash(self) -> SurefootError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_GRACE_SECONDS)
        code = self.process.returncode
        how = f"signal {-code}, {signal.strsignal(-code)}" if code and code < 0 else f"exit status {code}"
        return SurefootError(
            f"{self._label} crashed ({how}). Look for its output above, or pass workers=0 to run the environment in "
            "this process."
        )


def _end(workers: Sequence[_Worker]) -> None:
    """Let the workers close their environments, and kill those that do not, with whatever they started."""
    for worker in workers:
        worker.line.connection.close()
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0.0, deadline - time.monotonic()))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.process.pid, signal.SIGKILL)
        worker.process.wait()


def _rebuild(whole: bytes, pieces: bytes, trace: str) -> BaseException:
    with contextlib.suppress(Exception):
        cls, args, attributes = pickle.loads(pieces)
        with contextlib.suppress(Exception):
            error = pickle.loads(whole)
            if error.args == args:
                return error
        error = cls.__new__(cls)
        error.args = args
        vars(error).update(attributes)
        return error
    return RuntimeError(trace.strip().rpartition("\n")[2])


def _registrations() -> list[bytes]:
    """All of them, since the user may have registered one of Gymnasium's own classes with other arguments."""
    pickled = []
    for name in list(gymnasium.registry):
        with contextlib.suppress(Exception):  # One that cannot travel matters only if the factory asks for it.
            pickled.append(cloudpickle.dumps(portable_spec(name)))
    return pickled
