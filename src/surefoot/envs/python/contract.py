"""What a Gymnasium environment and its factory must return, and the errors for those that do not."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.envs.python.randomness import EVERY_GENERATOR, Streams
from surefoot.envs.simulator import COST_KEY, EnvSpec
from surefoot.errors import SurefootError


def make_envs(factory: Callable[[], Any], seeds: Sequence[int]) -> list[Any]:
    """Make an environment for each seed, with the global generators seeded by it. A failure closes them all."""
    envs: list[Any] = []
    try:
        with Streams(EVERY_GENERATOR, 1) as streams:
            for seed in seeds:
                streams.seed(0, seed)
                envs.append(factory())
        if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(seeds):
            raise same_environment()
    except BaseException:
        for env in envs:
            close_env(env)
        raise
    return envs


@contextlib.contextmanager
def temporary_env(factory: Callable[[], Any], seed: int = 0) -> Iterator[Any]:
    (env,) = make_envs(factory, [seed])
    try:
        yield env
    finally:
        close_env(env)


def close_env(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()


def same_environment() -> SurefootError:
    return SurefootError("The factory returns the same environment each time. Have it make a new one.")


def two_values(returned: Any) -> tuple[Any, Mapping[str, Any]]:
    """What `reset` returned, once it is known to be (observation, info)."""
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping)):
        raise SurefootError("The environment's reset must return (observation, info), as Gymnasium's do.")
    return returned


def five_values(returned: Any) -> tuple[Any, Any, Any, Any, Mapping[str, Any]]:
    """What `step` returned, with the cost of a six-value step moved into its info."""
    if not isinstance(returned, tuple | list) or len(returned) not in (5, 6) or not isinstance(returned[-1], Mapping):
        raise SurefootError(
            "The environment's step must return (observation, reward, terminated, truncated, info), with a cost "
            "after the reward if it has one. For the old Gym's single `done`, say whether a time limit caused it."
        )
    observation, reward, *cost, terminated, truncated, info = returned
    return observation, reward, terminated, truncated, {**info, COST_KEY: cost[0]} if cost else info


def check_shapes(spec: EnvSpec, observation: Any) -> None:
    for leaf, part in zip(spec.observations.leaves, spec.observations.split(observation), strict=True):
        if np.shape(part) != leaf.shape and not np.size(part) == leaf.size == 1:
            raise leaf.wrong_shape("observation", np.shape(part))


def read_costs(cost: Any, spec: EnvSpec) -> Any:
    """A step's costs. One that is absent is an error: read as zero, it would quietly lift the limit."""
    if isinstance(cost, float) and spec.num_costs == 1:
        return cost
    if cost is None or np.size(cost) != spec.num_costs:
        raise wrong_costs(spec, None if cost is None else np.size(cost))
    return np.ravel(cost)


def wrong_costs(spec: EnvSpec, count: int | None) -> SurefootError:
    return SurefootError(
        f"The environment's first step gave {spec.num_costs} cost(s), but a later one gave {count or 'none'}. Give "
        "the same number at every step, zeros included."
    )


def missing_mask() -> SurefootError:
    return SurefootError(
        "The environment gives an action mask with some observations and not with others. Put it in the info of "
        "both reset and step, every time."
    )
