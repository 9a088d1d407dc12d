"""EnvPool's environments, which step in threads of their own."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from surefoot.envs.python.goal_rewards import GoalRewardFn, no_reward_function
from surefoot.envs.python.making import as_meant, refused_argument, unknown_argument, unknown_name
from surefoot.envs.python.vector import VectorSimulator
from surefoot.envs.python.vector_probe import probe_vector, unordered_rows
from surefoot.envs.simulator import Simulator
from surefoot.envs.sources import Need, Source
from surefoot.errors import SurefootError, import_extra

MakePool = Callable[[Sequence[int]], Any]
"""Makes a pool from a seed for each environment."""


def source(name: str, kwargs: Mapping[str, Any], log_info: tuple[str, ...]) -> Source:
    """`kwargs` holds entries of the task's configuration."""
    envpool = import_extra("envpool", extra="envpool", needed_by=f"envpool/{name}")
    if name not in envpool.list_all_envs():
        raise unknown_name("envpool", name, envpool.list_all_envs())
    if "batch_size" in kwargs:
        raise unordered_rows()
    for key in sorted(kwargs.keys() & {"num_envs", "seed", "env_seed"}):
        raise SurefootError(f"env_kwargs has {key!r}, which the run sets. Give num_envs and seed to train instead.")
    kwargs = as_meant(kwargs, envpool.make_spec(name).config._asdict())
    try:
        envpool.make_spec(name, **kwargs)
    except (TypeError, ValueError, AssertionError) as error:
        if refused := refused_argument(error, kwargs):
            raise unknown_argument(f"envpool/{name}", refused, envpool.make_spec(name).config._fields) from None
        raise SurefootError(
            f"Cannot make envpool/{name} with env_kwargs {dict(kwargs)}. Check their types and ranges against "
            f"envpool.make_spec({name!r}).config."
        ) from error
    return PoolSource(lambda seeds: envpool.make_gymnasium(name, num_envs=len(seeds), seed=seeds, **kwargs), log_info)


def adopt(pool: Any, log_info: tuple[str, ...]) -> Source:
    """A pool cannot be reseeded, so the run makes its own pools from this one's configuration."""
    if not hasattr(pool, "single_action_space"):
        raise SurefootError('This EnvPool pool does not follow Gymnasium. Make it with env_type="gymnasium".')
    if pool.is_async:
        raise unordered_rows()

    def make(seeds: Sequence[int]) -> Any:
        config = pool.spec.config._replace(num_envs=len(seeds), batch_size=len(seeds), env_seed=list(seeds))
        return type(pool)(type(pool.spec)(config))

    return PoolSource(make, log_info, pool.num_envs)


class PoolSource(Source):
    can_pause = False

    def __init__(self, make: MakePool, log_info: tuple[str, ...], fixed_size: int | None = None) -> None:
        self._make, self.fixed_size = make, fixed_size
        with contextlib.closing(make([0])) as sample:
            if sample.config["max_num_players"] > 1:
                raise SurefootError("This EnvPool task has several players, which is not supported. Choose another.")
            spec, limit = probe_vector(sample, log_info), sample.config["max_episode_steps"]
        # A task without a limit has the largest int32.
        self.spec = dataclasses.replace(spec, max_episode_steps=limit if limit < 2**31 - 1 else None)

    def goal_reward_fn(self) -> GoalRewardFn:
        raise no_reward_function("An EnvPool environment")

    def open(self, need: Need) -> Simulator:
        if need.workers:
            raise SurefootError("EnvPool has threads of its own. Leave workers out, and set num_threads in env_kwargs.")
        return VectorSimulator(_SeededPool(self._make, need.size), self.spec, exact=need.exact, seed_each=True)


class _SeededPool:
    """A vector environment that is seeded by making a new pool."""

    def __init__(self, make: MakePool, size: int) -> None:
        self.num_envs, self.metadata = size, {"autoreset_mode": "NextStep"}
        self._make = make
        self._pool: Any = None

    def reset(self, *, seed: Sequence[int]) -> Any:
        self.close()
        self._pool = self._make(seed)
        return self._pool.reset()

    def step(self, action: Any) -> Any:
        return self._pool.step(action)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None
