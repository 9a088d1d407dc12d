"""Joining a Ray cluster, and workers that are its actors. All use of Ray's API is in this file."""

import contextlib
import logging
import os
import signal
import time
import warnings
from collections import Counter
from typing import Any, Self
from unittest import mock

from surefoot.envs.python import wire
from surefoot.envs.python.launch import Launch, WorkerLostError, raise_described
from surefoot.errors import SettingError, SurefootError, import_extra
from surefoot.machine import usable_cores
from surefoot.training.cluster.host import Failure, Host
from surefoot.training.cluster.reaching import require_server
from surefoot.training.interrupts import handling

_PATIENCE_SECONDS, _POLL_SECONDS = 5.0, 0.2
_REMEDY = "Start one with `ray start --head`, and join this machine to it; or use ray='local' (--ray local)."
# Otherwise Ray swaps 127.0.0.1 for the machine's outward address. Its processes read this as they start.
_STAY_LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class Cluster(contextlib.AbstractContextManager["Cluster"]):
    """`address` is "local", "auto" or HOST:PORT. A program that has called `ray.init` itself keeps that connection."""

    def __init__(self, address: str) -> None:
        if not isinstance(address, str) or not address:
            raise SettingError(f"ray must be 'local' or a cluster's address, but it is {address!r}.", "ray")
        self._address, self._to_undo = address, contextlib.ExitStack()
        self.ray: Any = None
        self._hired = Counter[str]()

    @property
    def cpus(self) -> int:
        return max(1, int(self.ray.cluster_resources().get("CPU", 1)))

    def hire(self, launch: Launch, label: str, *, cpus: int = 0) -> "Actor":
        """Start an actor. Workers that must all run at once claim no CPU, or one left waiting would block the rest."""
        options = {"num_cpus": cpus, "scheduling_strategy": "DEFAULT" if cpus else self._least_busy_node()}
        options["memory"] = 1  # Ray puts an actor that claims nothing at all on a random node, whatever was preferred.
        options["enable_task_events"] = False  # Or each step of each worker is reported to the cluster's head.
        return Actor(self.ray, self.ray.remote(Host).options(**options).remote(), launch, label)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            self.ray = import_extra("ray", extra="ray", needed_by="Ray")
            if not self.ray.is_initialized():
                if self._address == "local":
                    undo.enter_context(mock.patch.dict(os.environ, _STAY_LOCAL))
                    undo.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", new=False))
                undo.callback(self.ray.shutdown)
                self._connect()
            self._to_undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._to_undo.close()

    def _least_busy_node(self) -> Any:
        """A preference for the least busy node. Left to itself, Ray may put all actors that claim no CPU on one."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        cpus = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in self.ray.nodes() if node["Alive"]}
        node = max(cpus, key=lambda node: cpus[node] / (1 + self._hired[node]))
        self._hired[node] += 1
        return NodeAffinitySchedulingStrategy(node, soft=True)

    def _connect(self) -> None:
        options: dict[str, Any] = {}
        if self._address == "local":
            options = {"num_cpus": usable_cores(), "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
        elif (address := _auto_address() if self._address == "auto" else self._address) is not None:
            require_server(address, "a Ray cluster", _REMEDY, seconds=_PATIENCE_SECONDS)
        # Ray's own handler would exit without saving, so the present one is put back.
        with handling(signal.getsignal(signal.SIGTERM) or signal.SIG_DFL, signal.SIGTERM), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"os\.fork")  # JAX warns of every fork, but these at once exec.
            try:
                self.ray.init(self._address, logging_level=logging.ERROR, **options)
            except (ConnectionError, RuntimeError) as error:
                raise SurefootError(f"Cannot join Ray at {self._address}: {error} {_REMEDY}") from None


def _auto_address() -> str | None:
    """The address that `auto` stands for, which may be stale if its cluster has gone."""
    from ray._private.utils import read_ray_address

    address = os.environ.get("RAY_ADDRESS") or read_ray_address()
    return None if address in ("auto", "local") else address


class Actor:
    """A worker in the cluster. Besides messages, it takes method calls to its role: see `become`."""

    def __init__(self, ray: Any, handle: Any, launch: Launch, label: str) -> None:
        self._ray, self._handle, self._launch, self._label = ray, handle, launch, label
        self._promise: Any = None

    def become(self) -> None:
        """Have the actor make its role, the object that the launch's factory returns. `receive` waits until it has."""
        self.send(wire.BECOME, self._launch.request())

    def send(self, kind: int, body: bytes) -> None:
        self._promise = self._handle.answer.remote(kind, body)

    def receive(self) -> bytes:
        return self.result(self._promise)

    def call(self, method: str, *arguments: Any) -> Any:
        """Return a future for the result. An argument may be another actor's future, whose value then goes direct."""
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
                return raise_described(found.description) if isinstance(found, Failure) else found

    def dismiss(self) -> None:
        self._promise = self._handle.close.remote()

    def end(self, deadline: float) -> None:
        self._ray.wait([self._promise], timeout=max(0.0, deadline - time.monotonic()))
        self._ray.kill(self._handle)
