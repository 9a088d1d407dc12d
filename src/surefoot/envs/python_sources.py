"""The sources of Gymnasium environments: one instance, a factory, or a vector environment."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from surefoot.envs.python.contract import make_envs, same_environment, temporary_env
from surefoot.envs.python.goal_rewards import GoalRewardFn, LocalGoalRewardFn
from surefoot.envs.python.launch import Launch
from surefoot.envs.python.modifiers import Costed, CostFunction, perturb
from surefoot.envs.python.pool import PooledSimulator, RemoteGoalRewardFn
from surefoot.envs.python.probe import probe
from surefoot.envs.python.serial import SerialSimulator
from surefoot.envs.python.states import Saving
from surefoot.envs.python.tasked import OneTask, Tasked
from surefoot.envs.python.vector import VectorSimulator
from surefoot.envs.python.vector_probe import probe_vector
from surefoot.envs.python.wrappers import make_wrapped
from surefoot.envs.simulator import EnvSpec, Simulator
from surefoot.envs.sources import Need, Source, with_spec
from surefoot.machine import usable_cores

_WORTHWHILE_CALL_SECONDS = 400e-6
"""The whole batch's steps in one call must take this long for workers to repay the cost of their messages."""
_WORTHWHILE_TOTAL_SECONDS = 2.0
"""The whole run's steps must take this long to repay starting the workers."""


class InstanceSource(Source):
    """One Gymnasium environment that the user made, and so keeps and closes."""

    fixed_size = 1
    shared = True

    def __init__(self, env: Any, log_info: tuple[str, ...]) -> None:
        self.env, (self.spec, _) = env, probe(env, log_info)

    def open(self, need: Need) -> Simulator:
        return SerialSimulator([self.env], self.spec, exact=need.exact, owned=False)

    def goal_reward_fn(self) -> GoalRewardFn:
        return LocalGoalRewardFn(self.env, self.spec.reward_info, owned=False)

    def with_cost(self, cost: CostFunction) -> Source:
        return InstanceSource(Costed(self.env, cost), self.spec.log_info)

    def held_to(self, task: Any) -> Source:
        return InstanceSource(OneTask(self.env, task), self.spec.log_info)

    def tasks(self, numbers: list[int]) -> list[Any]:
        return list(map(Tasked(self.env).task, numbers))


class FactorySource(Source):
    """A function that makes Gymnasium environments, here or in workers."""

    takes_workers = True

    def __init__(self, factory: Callable[[], Any], spec: EnvSpec, step_seconds: float, python: str | None) -> None:
        self.factory, self.spec, self.step_seconds, self.python = factory, spec, step_seconds, python

    @staticmethod
    def probed(factory: Callable[[], Any], log_info: tuple[str, ...]) -> "FactorySource":
        """Make a source whose spec comes from probing a temporary environment."""
        with temporary_env(factory) as sample:
            return FactorySource(factory, *probe(sample, log_info), None)

    def open(self, need: Need) -> Simulator:
        launch = Launch(self.factory, self.python, need.pulse, need.hire)
        pool = partial(PooledSimulator, spec=self.spec, seeds=need.seeds, exact=need.exact)
        processes = min(need.size, self._useful_processes(need) if need.workers is None else need.workers)
        if self.python is not None or need.workers:
            return pool(dataclasses.replace(launch, changes=launch.module_changes()), workers=max(processes, 1))
        local = partial(self._in_process, exact=need.exact)
        # Nobody asked for workers, so they are used only where they change nothing, and a failure here is no error.
        with contextlib.suppress(Exception):
            if processes > 1 and launch.scout().changes_nothing(watched=need.watched):
                return pool(launch, workers=processes - 1, local=local)
        return local(need.seeds)

    def goal_reward_fn(self) -> GoalRewardFn:
        if self.python is not None:
            return RemoteGoalRewardFn(self.factory, self.python, self.spec.reward_info)
        return LocalGoalRewardFn(make_envs(self.factory, [0])[0], self.spec.reward_info, owned=True)

    def with_cost(self, cost: CostFunction) -> Source:
        if self.python is not None:
            return super().with_cost(cost)
        return FactorySource.probed(partial(make_wrapped, self.factory, Costed, cost), self.spec.log_info)

    def perturbed(self, share: float, seed: int) -> Source:
        return self._wrapped(perturb, share, seed)

    def saving_states(self) -> Source:
        if self.python is not None or self.spec.tasks:
            return super().saving_states()
        saving = self._wrapped(Saving)
        with temporary_env(saving.factory) as env:
            env.reset(seed=0)
            return with_spec(saving, state_size=env.hints().size)

    def held_to(self, task: Any) -> Source:
        return self._wrapped(OneTask, task)

    def tasks(self, numbers: list[int]) -> list[Any]:
        if self.python is not None:
            return [None] * len(numbers)
        with temporary_env(self.factory) as env:
            return list(map(Tasked(env).task, numbers))

    def _wrapped(self, wrap: Callable[..., Any], *arguments: Any) -> Source:
        factory = partial(make_wrapped, self.factory, wrap, *arguments)
        return FactorySource(factory, self.spec, self.step_seconds, self.python)

    def _in_process(self, seeds: Sequence[int], *, exact: bool) -> Simulator:
        return SerialSimulator(make_envs(self.factory, seeds), self.spec, exact=exact)

    def _useful_processes(self, need: Need) -> int:
        slow = need.size * need.steps_per_call * self.step_seconds >= _WORTHWHILE_CALL_SECONDS
        long = need.steps * self.step_seconds >= _WORTHWHILE_TOTAL_SECONDS
        return usable_cores() if slow and long else 1


class VectorSource(Source):
    """A Gymnasium vector environment. With a `factory`, `env` is only a sample; without, it is the user's to close."""

    can_pause = False

    def __init__(self, env: Any, log_info: tuple[str, ...], factory: Callable[[], Any] | None = None) -> None:
        self.spec, self.shared = probe_vector(env, log_info), factory is None
        self.fixed_size = int(env.num_envs)
        self._env, self.factory = env, factory

    def open(self, need: Need) -> Simulator:
        env = self._env if self.factory is None else make_envs(self.factory, need.seeds[:1])[0]
        if env is self._env and not self.shared:
            raise same_environment()
        return VectorSimulator(env, self.spec, exact=need.exact, owned=not self.shared)

    def goal_reward_fn(self) -> GoalRewardFn:
        base, keys = getattr(self._env, "unwrapped", self._env), self.spec.reward_info
        if hasattr(base, "compute_reward") or not hasattr(base, "env_fns"):
            return LocalGoalRewardFn(base, (), owned=False)
        # A function in `env_fns` may return the very instance that is being stepped, which must not be reset or closed.
        if self.shared and hasattr(base, "envs"):
            return LocalGoalRewardFn(base.envs[0], keys, owned=False)
        return LocalGoalRewardFn(make_envs(base.env_fns[0], [0])[0], keys, owned=True)
