"""The program that a worker process runs. Of other packages, it needs only NumPy and the environment."""

import contextlib
import json
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from surefoot.envs.python import module_state, wire
from surefoot.envs.python.contract import close_env, make_envs, temporary_env
from surefoot.envs.python.probe import probe
from surefoot.envs.python.rollout_plan import RolloutPlan
from surefoot.envs.python.serial import SerialSimulator
from surefoot.envs.python.wrappers import defining_modules, layers
from surefoot.envs.simulator import EnvSpec


def serve(descriptor: int, parent: int) -> None:
    """Answer the trainer until it closes the socket or dies."""
    # A scheduler signals every process of a job. The trainer must save first, and then it ends its workers.
    signal.signal(signal.SIGTERM, lambda *_: None)
    threading.Thread(target=_exit_when_orphaned, args=(parent,), daemon=True).start()
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    line, share = wire.Wire(connection), Share()
    with contextlib.suppress(ConnectionError), contextlib.closing(share):
        while True:
            kind, body = line.receive()
            try:
                reply = wire.DONE, share.answer(kind, body)
            except Exception as error:
                reply = wire.FAILED, describe(error)
            line.send(*reply)


class Share:
    """The environments that this worker holds; or, after BECOME, the `role` object that answers ASK messages."""

    role: Any
    _simulator: SerialSimulator
    _orders: np.ndarray
    _actions: list[np.ndarray]
    _plan: RolloutPlan
    _pauses: Iterator[int]

    def __init__(self) -> None:
        self._envs: list[Any] = []

    def answer(self, kind: int, body: bytes) -> bytes:
        if kind == wire.ASK:
            return self.role.answer(body)
        if kind == wire.PLAY:
            self._plan = RolloutPlan.from_bytes(body)
            self._pauses = self._simulator.play(self._plan)
        if kind in (wire.PLAY, wire.PLAY_ON):
            steps = next(self._pauses, None)
            return wire.pack(*self._plan.tape if steps is None else [np.array(steps)])
        if kind == wire.STEP:
            self._orders.view("u1").data[:] = body
            self._simulator.step(self._actions, self._orders["active"])
        elif kind == wire.RESET:
            self._simulator.reset(json.loads(body))
        else:
            request = pickle.loads(body)
            factory = _adopt(request)
            if kind == wire.SCOUT:
                return pickle.dumps(_scout(factory))
            self._envs = make_envs(factory, request["seeds"])
            if kind == wire.BECOME:
                self.role = self._envs[0]
                return b""
            if kind == wire.PROBE:
                spec, seconds = probe(self._envs[0], request["log_info"])
                return json.dumps([spec.to_json(), seconds]).encode()
            spec = EnvSpec.from_json(request["spec"])
            self._simulator = SerialSimulator(self._envs, spec, exact=request["exact"])
            self._orders = wire.order_table(spec, len(self._envs), exact=request["exact"])
            self._actions = [self._orders[name] for name in self._orders.dtype.names or () if name != "active"]
        return self._simulator.records.bytes.tobytes()

    def close(self) -> None:
        for env in self._envs:
            close_env(env)


def _scout(factory: Callable[[], Any]) -> tuple[list[str], dict[module_state.Name, str], bool, bool]:
    """The modules behind an environment, and their state here once it has been used; whether using it changed the
    factory, or failed; and whether any of its code is the user's own."""
    from cloudpickle import dumps

    before, env, disturbed = dumps(factory), None, True
    with contextlib.suppress(Exception):  # The very setting that this process lacks may be the cause.
        # Use another seed, and more steps than the trainer's sample took, so that random draws and counters differ.
        with temporary_env(factory, seed=1) as env:
            for _ in range(2):
                probe(env, ())
        close_env(make_envs(factory, [2])[0])
        disturbed = dumps(factory) != before
    modules = module_state.modules_behind(env)
    is_own = "__main__" in defining_modules(*layers(env)) or any(map(module_state.is_own, modules))
    return modules, module_state.fingerprints(modules), disturbed, is_own


def _adopt(request: dict[str, Any]) -> Callable[[], Any]:
    """Take on the trainer's path, folder, `gymnasium.register` calls and module changes, and return its factory."""
    sys.path[:] = dict.fromkeys([*request["path"], *sys.path])
    with contextlib.suppress(OSError):  # Another machine may have no such folder, and need none.
        os.chdir(request["folder"])
    for pickled in request["registered"]:
        import gymnasium

        with contextlib.suppress(Exception):  # If the factory does need this one, it will say so.
            spec = pickle.loads(pickled)
            gymnasium.registry[spec.id] = spec
    module_state.assign(pickle.loads(request["changes"]))
    return pickle.loads(request["factory"])


def describe(error: Exception) -> bytes:
    try:
        from cloudpickle import dumps
    except ImportError:
        from pickle import dumps
    whole = pieces = b""
    with contextlib.suppress(Exception):
        whole = dumps(error)
    with contextlib.suppress(Exception):
        # Many exceptions cannot be rebuilt by calling their class, as pickle would, so they are sent in pieces too.
        pieces = dumps((type(error), error.args, vars(error)))
    return pickle.dumps((whole, pieces, "".join(traceback.format_exception(error))))


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
