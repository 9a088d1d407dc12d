"""The factory of environment batches that an algorithm is given."""

import contextlib
import dataclasses
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from surefoot.envs.batch import Batch
from surefoot.envs.compiled import CompiledEnvs
from surefoot.envs.goal_check import check_goals
from surefoot.envs.goals import Goals, goal_index
from surefoot.envs.python.bridge import BridgedEnvs
from surefoot.envs.python.contract import make_envs
from surefoot.envs.python.goal_rewards import GoalRewardFn
from surefoot.envs.python.host_calls import Server
from surefoot.envs.python.restarted import RestartedEnvs
from surefoot.envs.python.states import Restarter
from surefoot.envs.simulator import ACHIEVED, DESIRED, Simulator
from surefoot.envs.sources import Need, Source
from surefoot.errors import SurefootError

Value = TypeVar("Value")
Restartable = CompiledEnvs | RestartedEnvs


class Envs(contextlib.AbstractContextManager["Envs"]):
    """Independent batches of one environment.

    `num_envs` is the batch size that the user asked for. `need` sets other fields of the `Need` that opens each batch.
    """

    def __init__(self, source: Source, num_envs: int, **need: Any) -> None:
        self._need = Need(num_envs, **need)
        if self._need.workers and (source.compiled or source.fixed_size is not None):
            raise SurefootError(
                "workers applies to Python environments given as an id, a class or a factory of single environments. "
                "Leave it out for this one."
            )
        self.spec, self.num_envs, self.can_pause = source.spec, num_envs, source.can_pause
        self.planned_steps, self.entropy = self._need.steps, self._need.entropy
        self.source, self.compiled = source, source.compiled
        self.calls_host = False
        """Whether anything traced so far has used `on_host`."""
        self._batches: dict[str, Batch] = {}
        self._bridges: dict[str, BridgedEnvs] = {}
        self._restartables: dict[str, Restartable] = {}
        self._others: set[str] = set()
        self.server, self._to_close = Server(self._need.pulse), contextlib.ExitStack()
        self._goals: Goals | None = None

    def batch(self, name: str = "train", size: int | None = None) -> Batch:
        """The batch of this name, made on first use with `size` environments (by default, `num_envs`)."""
        if name not in self._batches:
            self._batches[name] = self._open(name, self.source, size or self.num_envs)
        return self._batches[name]

    def add_batch(self, name: str, source: Source) -> None:
        """Open a batch of another environment, such as a simulator. It belongs in an algorithm's `prepare`."""
        self._batches[name] = self._open(name, source, source.fixed_size or self.num_envs)
        self.compiled &= source.compiled
        self._others.add(name)

    def restartable(self, name: str, source: Source | None = None) -> Restartable:
        """Environments that step from any saved state. The first call, with the `source`, belongs in a `prepare`."""
        if name not in self._restartables:
            assert source is not None
            self._restartables[name] = source.vectorised(1) if source.compiled else self._restarted(source)
            self.compiled &= source.compiled
        return self._restartables[name]

    def save_states(self) -> None:
        """Have each observation of a Python environment come with its state. Call it before any batch is made."""
        self.source = self.source.saving_states()
        self.spec = self.source.spec

    def open(self) -> None:
        """Make the Python environments now, instead of when they are first stepped."""
        for bridge in self._bridges.values():
            _ = bridge.simulator

    def is_hosted(self, name: str) -> bool:
        """Whether a batch's environments run in Python, where their internal state cannot be saved."""
        return name in self._bridges

    def require_pausing(self, who: str) -> None:
        """Raise unless an environment can pause while the others step, as collecting whole episodes needs."""
        if not self.can_pause:
            raise SurefootError(
                f"{who} plays whole episodes, which needs environments that can wait for each other. Those of a vector "
                "environment cannot. Pass an id, a class or a factory of single environments."
            )

    def goals(self) -> Goals:
        """A goal environment's functions. The first call checks them, so it belongs in an algorithm's `prepare`."""
        if self._goals is None:
            goal_reward_fn = self._to_close.enter_context(contextlib.closing(self.source.goal_reward_fn()))
            check_goals(self.source, goal_reward_fn)
            self._goals = Goals(self.spec, partial(self._ask, goal_reward_fn))
        return self._goals

    def on_host(self, work: Callable[..., Any], shape: tuple[int, ...], *arguments: jax.Array) -> jax.Array:
        """From compiled code, call `work` on NumPy arrays. It returns floats of that shape."""
        self.calls_host = True
        like = jax.ShapeDtypeStruct(shape, np.float32)
        return self.server.call(lambda *arrays: [np.array(work(*arrays), np.float32)], [like], *arguments)[0]

    def run(self, program: Callable[[], Value]) -> Value:
        """Run a compiled program that steps these environments, and wait for its result."""
        return jax.block_until_ready(program()) if self.compiled else self.server.run(program)

    @property
    def steps_served(self) -> int:
        """Steps that Python environments have taken so far, including those of an unfinished update."""
        return sum(bridge.steps_served for name, bridge in self._bridges.items() if name not in self._others)

    def __exit__(self, *_: object) -> None:
        self._to_close.close()

    def _ask(self, goal_reward_fn: GoalRewardFn, achieved: jax.Array, desired: jax.Array, info: jax.Array) -> jax.Array:
        places = [goal_index(self.spec.observations, key) for key in (ACHIEVED, DESIRED)]
        origin, leaves = self.spec.origin(places[0]), [self.spec.observations.leaves[place] for place in places]

        def raw(goal: Any) -> Any:
            return goal if origin is None else goal + origin

        def work(achieved: np.ndarray, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
            return goal_reward_fn(raw(achieved).astype(leaves[0].dtype), raw(desired).astype(leaves[1].dtype), info)

        if self.compiled:
            return goal_reward_fn(raw(achieved), raw(desired), info)
        return self.on_host(work, (3, len(achieved)), achieved, desired, info)

    def _restarted(self, source: Source) -> RestartedEnvs:
        saving = source if source.spec.state_size else source.saving_states()
        restarter = Restarter(make_envs(saving.factory, [0])[0], saving.spec)
        self._to_close.callback(restarter.close)
        restarter.check()
        return RestartedEnvs(restarter, self.server)

    def _open(self, name: str, source: Source, size: int) -> Batch:
        if source.compiled:
            return Batch(name, source.spec, size, source.vectorised(size))
        if source.fixed_size not in (None, size):
            raise SurefootError(
                f"The environment that was given has num_envs={source.fixed_size}, not {size}. Leave num_envs out, or "
                "pass an id, a class or a factory of single environments."
            )
        if source is self.source and source.shared and self._bridges.keys() - self._others:
            raise SurefootError("This algorithm needs several batches. Pass an id, a class or a factory.")
        need = dataclasses.replace(
            self._need,
            size=size,
            workers=self._need.workers if source.fixed_size is None else None,
            exact=bool(source.spec.origins),
            entropy=(*self._need.entropy, zlib.crc32(name.encode())),
        )

        def open_(steps_per_call: int) -> Simulator:
            simulator = source.open(dataclasses.replace(need, steps_per_call=steps_per_call))
            self._to_close.callback(simulator.close)
            return simulator

        self._bridges[name] = BridgedEnvs(open_, source.spec, size, self.server)
        return Batch(name, source.spec, size, self._bridges[name])
