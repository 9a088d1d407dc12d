"""Starting workers, detecting their failures, and stopping them."""

import contextlib
import dataclasses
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
from typing import Any, NamedTuple, NoReturn, Protocol

import cloudpickle
import gymnasium

from surefoot.envs.python import module_state, wire
from surefoot.envs.python.making import portable_spec
from surefoot.envs.simulator import EnvSpec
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
NO_CHANGES = pickle.dumps({})


class WorkerTracebackError(Exception):
    """Carries a worker's traceback, as the `__cause__` of the exception that the caller gets."""


class WorkerLostError(SurefootError):
    """A worker was lost, as can happen on a cluster, and may be replaced."""


class Worker(Protocol):
    """A worker's interface. It answers each `wire` message before it is sent the next."""

    def send(self, kind: int, body: bytes) -> None: ...

    def receive(self) -> bytes: ...

    def dismiss(self) -> None:
        """Ask it to close its environments, without waiting."""

    def end(self, deadline: float) -> None:
        """Wait for that until the monotonic clock reads `deadline`, and then kill it."""


class Scouting(NamedTuple):
    """How an environment in a worker would differ from one in this process."""

    differences: list[module_state.Name]
    disturbed: bool
    """Whether the environments share state through their factory, or could not be made there."""
    is_own: bool
    """Whether any of its code is the user's."""

    def changes_nothing(self, *, watched: bool) -> bool:
        return not (self.differences or self.disturbed or (watched and self.is_own))


Hire = Callable[["Launch", str], Worker]


@dataclasses.dataclass(frozen=True)
class Launch:
    """How to start workers. `python` is another interpreter; `pulse` is called while waiting, and may raise."""

    factory: Callable[[], Any]
    python: str | None = None
    pulse: Callable[[], None] = lambda: None
    elsewhere: Hire | None = None
    """Starts a remote worker. None starts a local process."""
    changes: bytes = NO_CHANGES
    """Pickled module-level values that a worker assigns, so that its modules match this process's."""

    def module_changes(self) -> bytes:
        """The `changes` with which a worker's environment is the one that this process would make."""
        if self.python is not None or os.name != "posix":
            return NO_CHANGES
        differences = Launch(self.factory, pulse=self.pulse).scout().differences
        for name in (name for name in differences if name[-1] == module_state.CODE):
            raise SurefootError(
                f"The file of {name[0]} has changed since it was imported, so a worker would run other code "
                f"({'.'.join(name[1:-1])}). Start Python again, or pass workers=0."
            )
        try:
            return cloudpickle.dumps({name: module_state.value_of(name) for name in differences})
        except Exception as error:
            raise SurefootError(
                f"{', '.join(map('.'.join, differences[:3]))} changed after being imported, and cannot be sent to a "
                f"worker process ({error}). Let the environment open what it needs itself, or pass workers=0."
            ) from None

    def scout(self) -> Scouting:
        """Have a worker make the environment, and compare its modules with those here."""
        modules, theirs, disturbed, is_own = pickle.loads(self._ask(wire.SCOUT))
        ours = module_state.fingerprints(modules)
        names = (name for name in ours if name in theirs or name[-1] != module_state.CODE)
        return Scouting([name for name in names if ours[name] != theirs.get(name)], disturbed, is_own)

    def start(self, label: str) -> Worker:
        """Start a worker. `label` names it in errors."""
        return (self.elsewhere or Process)(self, label)

    def request(self, seeds: Sequence[int] = (0,), **fields: Any) -> bytes:
        """The pickled request for a worker to make one environment from each of `seeds`."""
        try:
            factory = cloudpickle.dumps(self.factory)
        except Exception as error:
            raise SurefootError(
                f"The environment's factory cannot be sent to a worker process ({error}). Let the factory open what "
                "it needs itself, or pass workers=0."
            ) from None
        path, registered = ([], []) if self.python else (sys.path, _registrations())
        where = {"seeds": list(seeds), "path": path, "folder": str(Path.cwd())}
        return pickle.dumps({"factory": factory, "changes": self.changes, "registered": registered, **where, **fields})

    def probe(self, log_info: tuple[str, ...]) -> tuple[EnvSpec, float]:
        """Run `probe` in a worker."""
        spec, seconds = json.loads(self._ask(wire.PROBE, log_info=log_info))
        return EnvSpec.from_json(spec), seconds

    def _ask(self, kind: int, **fields: Any) -> bytes:
        worker = self.start("The environment worker")
        try:
            worker.send(kind, self.request(**fields))
            return worker.receive()
        finally:
            end([worker])


class Process:
    """A worker on this machine."""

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
            raise_described(body)
        return body

    def dismiss(self) -> None:
        self.line.connection.close()

    def end(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0.0, deadline - time.monotonic()))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # Its children too.
        self.process.wait()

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


def end(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.dismiss()
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        worker.end(deadline)


def raise_described(description: bytes) -> NoReturn:
    """Re-raise a worker's exception here, with its own type."""
    whole, pieces, trace = pickle.loads(description)
    raise _rebuild(whole, pieces, trace) from WorkerTracebackError(f"\n{trace}")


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
    """Pickle every Gymnasium registration: the user may have registered a built-in class with other arguments."""
    pickled = []
    for name in list(gymnasium.registry):
        with contextlib.suppress(Exception):  # One that cannot be pickled matters only if the factory asks for it.
            pickled.append(cloudpickle.dumps(portable_spec(name)))
    return pickled
