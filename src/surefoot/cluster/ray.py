"""Joining a Ray cluster, and workers that are its actors. All use of Ray's API is in this file."""

import contextlib
import logging
import os
import time
from typing import Any, NamedTuple, Self

from surefoot.cluster.reaching import require_server
from surefoot.envs.python import wire
from surefoot.envs.python.launch import Launch, WorkerLostError, raise_described
from surefoot.envs.python.worker import Share, describe
from surefoot.errors import SettingError, SurefootError, import_extra
from surefoot.machine import usable_cores

_PATIENCE_SECONDS, _POLL_SECONDS = 5.0, 0.2
_REMEDY = "Start one with `ray start --head`, and join this machine to it; or use ray='local' (--ray local)."
# Otherwise Ray swaps 127.0.0.1 for the machine's outward address. It reads this as it is imported.
_STAY_LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class Cluster(contextlib.AbstractContextManager["Cluster"]):
    """`address` is "local", "auto" or HOST:PORT. A program that has called `ray.init` itself keeps that connection."""

    def __init__(self, address: str) -> None:
        if not isinstance(address, str) or not address:
            raise SettingError(f"ray must be 'local' or a cluster's address, but it is {address!r}.", "ray")
        self._address, self._to_undo = address, contextlib.ExitStack()
        self.ray: Any = None

    @property
    def cpus(self) -> int:
        return max(1, int(self.ray.cluster_resources().get("CPU", 1)))

    def hire(self, launch: Launch, label: str, *, cpus: int = 0) -> "Actor":
        """Workers that must all run at once claim no CPU, since one left waiting for it would hold up the rest."""
        options = {"num_cpus": cpus, "scheduling_strategy": "SPREAD"}
        return Actor(self.ray, self.ray.remote(_Host).options(**options).remote(), launch, label)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            for name in _STAY_LOCAL.keys() - os.environ.keys() if self._address == "local" else ():
                os.environ[name] = _STAY_LOCAL[name]
                undo.callback(os.environ.pop, name)
            self.ray = import_extra("ray", extra="ray", needed_by="Ray")
            if not self.ray.is_initialized():
                undo.callback(self.ray.shutdown)
                self._connect()
            self._to_undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._to_undo.close()

    def _connect(self) -> None:
        options: dict[str, Any] = {}
        if self._address == "local":
            options = {"num_cpus": usable_cores(), "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
        elif self._address != "auto":
            require_server(self._address, "a Ray cluster", _REMEDY, seconds=_PATIENCE_SECONDS)
        try:
            self.ray.init(self._address, logging_level=logging.ERROR, **options)
        except (ConnectionError, RuntimeError) as error:
            raise SurefootError(f"Cannot join Ray at {self._address}: {error} {_REMEDY}") from None


class Actor:
    """A worker in the cluster. Beside messages, it takes calls to the role that it has become."""

    def __init__(self, ray: Any, handle: Any, launch: Launch, label: str) -> None:
        self._ray, self._handle, self._launch, self._label = ray, handle, launch, label
        self._promise: Any = None

    def become(self) -> None:
        """Take on the role that the launch's factory makes. `receive` waits until it has."""
        self.send(wire.BECOME, self._launch.request(size=1))

    def send(self, kind: int, body: bytes) -> None:
        self._promise = self._handle.answer.remote(kind, body)

    def receive(self) -> bytes:
        return self.result(self._promise)

    def call(self, method: str, *arguments: Any) -> Any:
        """A promise of the result. An argument may be another actor's promise, and then does not pass through here."""
        return self._handle.call.remote(method, *arguments)

    def result(self, promise: Any) -> Any:
        while True:
            try:
                found = self._ray.get(promise, timeout=_POLL_SECONDS)
            except self._ray.exceptions.GetTimeoutError:
                self._launch.pulse()
            except self._ray.exceptions.RayError as error:
                reason = str(error).strip().splitlines()[-1].strip()
                raise WorkerLostError(f"{self._label} was lost. Ray says: {reason}") from None
            else:
                return raise_described(found.description) if isinstance(found, _Failure) else found

    def dismiss(self) -> None:
        self._promise = self._handle.close.remote()

    def end(self, deadline: float) -> None:
        self._ray.wait([self._promise], timeout=max(0.0, deadline - time.monotonic()))
        self._ray.kill(self._handle)


class _Failure(NamedTuple):
    description: bytes


class _Host:
    """What runs in an actor. An exception goes back as a value, so that the caller can raise it as itself."""

    def __init__(self) -> None:
        self._share = Share()

    def answer(self, kind: int, body: bytes) -> bytes | _Failure:
        try:
            return self._share.answer(kind, body)
        except Exception as error:
            return _Failure(describe(error))

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._share.role, method)(*arguments)
        except Exception as error:
            return _Failure(describe(error))

    def close(self) -> None:
        self._share.close()
