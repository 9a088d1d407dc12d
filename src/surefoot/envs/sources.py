"""Where copies of an environment come from."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from surefoot.envs.compiled import CompiledCopies, read_spec
from surefoot.envs.compiled_family import CompiledFamily
from surefoot.envs.compiled_host import CompiledReferee, CompiledSimulator
from surefoot.envs.compiled_team import CompiledJointEnv
from surefoot.envs.env import Env
from surefoot.envs.family import is_family
from surefoot.envs.python.contract import close_env, same_environment
from surefoot.envs.python.launch import NO_CHANGES, Hire, Launch
from surefoot.envs.python.pool import PooledCopies, RemoteReferee
from surefoot.envs.python.probe import probe
from surefoot.envs.python.referee import LocalReferee, Referee
from surefoot.envs.python.serial import SerialCopies, make_copies
from surefoot.envs.python.vector import VectorCopies
from surefoot.envs.python.vector_probe import probe_vector
from surefoot.envs.simulator import EnvSpec, Simulator
from surefoot.machine import usable_cores

_WORTHWHILE_STEP_SECONDS = 400e-6
"""A step of all copies must take this long before sharing it out beats the messages that doing so costs."""
_WORTHWHILE_TOTAL_SECONDS = 3.0
"""And all the steps together this long, to pay for starting the workers."""


@dataclasses.dataclass(frozen=True)
class Need:
    """What a simulator is wanted for."""

    size: int
    workers: int | None = None
    """None leaves the choice to the source."""
    steps: int = 0
    """Roughly how many steps it will take, over all copies."""
    exact: bool = False
    """Whether its records keep the environment's own precision."""
    pulse: Callable[[], None] = lambda: None
    hire: Hire | None = None
    """Starts a worker, if that is not to be a process here."""
    entropy: tuple[int, ...] = (0,)
    """For what environments draw from global generators while they are made."""
    watched: bool = False
    """Whether the user's code runs between its steps, and so might change what a worker cannot see."""

    @property
    def seeds(self) -> list[int]:
        return np.random.default_rng(self.entropy).integers(2**32, size=self.size).tolist()


class Source(Protocol):
    """A kind of environment, with what it takes to open copies of it."""

    spec: EnvSpec
    fixed_size: int | None
    """How many copies there are, where the user's object settles that."""
    shared: bool
    """Whether every simulator that it opens is the same instance underneath."""
    can_pause: bool
    """Whether one copy can wait while the others step."""

    def open(self, need: Need) -> Simulator: ...

    def referee(self) -> Referee:
        """The functions of a goal environment."""


AnySource = TypeVar("AnySource", bound=Source)


def with_spec(source: AnySource, **changes: Any) -> AnySource:
    """`source`, with other values for what was measured of it: those that a policy or a saved run rests on."""
    if all(getattr(source.spec, name) == value for name, value in changes.items()):
        return source
    other = copy.copy(source)
    other.spec = dataclasses.replace(source.spec, **changes)
    return other


def module_changes(source: Source) -> bytes:
    """What another process must assign in its modules, for `source` to be there what it is here."""
    env = getattr(source, "env", None)
    factory = getattr(source, "factory", None) or (env and (lambda: env))
    return Launch(factory, getattr(source, "python", None)).module_changes() if factory else NO_CHANGES


class CompiledSource:
    """An environment written in JAX."""

    fixed_size: int | None = None
    shared = False
    can_pause = True

    def __init__(self, env: Env, log_info: tuple[str, ...]) -> None:
        if env.possible_agents:
            env = CompiledJointEnv(env)
        elif is_family(lambda name: getattr(env, name, None)):
            env = CompiledFamily(env)
        self.env, self.spec = env, read_spec(env, log_info)

    def copies(self, size: int) -> CompiledCopies:
        return CompiledCopies(self.env, self.spec, size)

    def open(self, need: Need) -> Simulator:
        return CompiledSimulator(self.copies(need.size))

    def referee(self) -> Referee:
        return CompiledReferee(self.env, self.spec)


class InstanceSource:
    """One Gymnasium environment that the user made, and so keeps and closes."""

    fixed_size: int | None = 1
    shared = True
    can_pause = True

    def __init__(self, env: Any, log_info: tuple[str, ...]) -> None:
        self.env, (self.spec, _) = env, probe(env, log_info)

    def open(self, need: Need) -> Simulator:
        return SerialCopies([self.env], self.spec, exact=need.exact, owned=False)

    def referee(self) -> Referee:
        return LocalReferee(self.env, self.spec.reward_info, owned=False)


class FactorySource:
    """A function that makes Gymnasium environments, here or in workers. `python` is the workers' interpreter."""

    fixed_size: int | None = None
    shared = False
    can_pause = True

    def __init__(self, factory: Callable[[], Any], spec: EnvSpec, step_seconds: float, python: str | None) -> None:
        self.factory, self.spec, self.step_seconds, self.python = factory, spec, step_seconds, python

    @staticmethod
    def probed(factory: Callable[[], Any], log_info: tuple[str, ...]) -> "FactorySource":
        """With the spec of a copy that is made only to be looked at."""
        (sample,) = make_copies(factory, [0])
        try:
            return FactorySource(factory, *probe(sample, log_info), None)
        finally:
            close_env(sample)

    def open(self, need: Need) -> Simulator:
        launch = Launch(self.factory, self.python, need.pulse, need.hire)
        pool = partial(PooledCopies, spec=self.spec, seeds=need.seeds, exact=need.exact)
        processes = min(need.size, self._useful_processes(need) if need.workers is None else need.workers)
        if self.python is not None or need.workers:
            return pool(dataclasses.replace(launch, changes=launch.module_changes()), workers=max(processes, 1))
        local = partial(self._in_process, exact=need.exact)
        # Nobody asked for workers, so they are used only where they change nothing, and a failure here is no error.
        with contextlib.suppress(Exception):
            if processes > 1 and launch.scout().changes_nothing(watched=need.watched):
                return pool(launch, workers=processes - 1, local=local)
        return local(need.seeds)

    def referee(self) -> Referee:
        if self.python is not None:
            return RemoteReferee(Launch(self.factory, self.python), self.spec.reward_info)
        return LocalReferee(make_copies(self.factory, [0])[0], self.spec.reward_info, owned=True)

    def _in_process(self, seeds: Sequence[int], *, exact: bool) -> Simulator:
        return SerialCopies(make_copies(self.factory, seeds), self.spec, exact=exact)

    def _useful_processes(self, need: Need) -> int:
        slow = need.size * self.step_seconds >= _WORTHWHILE_STEP_SECONDS
        long = need.steps * self.step_seconds >= _WORTHWHILE_TOTAL_SECONDS
        return usable_cores() if slow and long else 1


class VectorSource:
    """A Gymnasium vector environment. With a `factory`, `env` is only a sample; without, it is the user's to close."""

    can_pause = False

    def __init__(self, env: Any, log_info: tuple[str, ...], factory: Callable[[], Any] | None = None) -> None:
        self.spec, self.shared = probe_vector(env, log_info), factory is None
        self.fixed_size: int | None = int(env.num_envs)
        self._env, self.factory = env, factory

    def open(self, need: Need) -> Simulator:
        env = self._env if self.factory is None else make_copies(self.factory, need.seeds[:1])[0]
        if env is self._env and not self.shared:
            raise same_environment()
        return VectorCopies(env, self.spec, exact=need.exact, owned=not self.shared)

    def referee(self) -> Referee:
        base, keys = getattr(self._env, "unwrapped", self._env), self.spec.reward_info
        if hasattr(base, "compute_reward") or not hasattr(base, "env_fns"):
            return LocalReferee(base, (), owned=False)
        # A function in `env_fns` may hand out the very copy that is being stepped, which must not be reset or closed.
        if self.shared and hasattr(base, "envs"):
            return LocalReferee(base.envs[0], keys, owned=False)
        return LocalReferee(make_copies(base.env_fns[0], [0])[0], keys, owned=True)
