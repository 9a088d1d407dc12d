"""Probing a vector environment for its spec."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from surefoot.envs.masks import MASK_METHOD, find_mask
from surefoot.envs.origins import with_origins
from surefoot.envs.python.contract import five_values, temporary_env, two_values
from surefoot.envs.python.probe import mild_action, probe
from surefoot.envs.python.randomness import within_reach
from surefoot.envs.python.vector import VectorSimulator, autoreset_mode, mask_method
from surefoot.envs.python.wrappers import attribute, time_limit, without_normalisers
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SurefootError

_USE_SINGLE = "Pass the function that makes one environment instead, and Surefoot will batch it."


def probe_vector(env: Any, log_info: tuple[str, ...]) -> EnvSpec:
    """A vector environment's spec. It resets the environment, and takes a step."""
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if not hasattr(env, name):
            raise SurefootError(
                f"The vector environment {type(env).__name__} has no {name}. Set it, as Gymnasium's do."
            )
    base = getattr(env, "unwrapped", env)
    if getattr(base, "is_async", False):
        raise unordered_rows()
    autoreset_mode(env)
    spec = EnvSpec.of(env.single_observation_space, env.single_action_space, log_info=log_info)
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        one = _probe_one(base)
        known = {name: getattr(one, name) for name in ("max_episode_steps", "reward_info", "has_lives", "generators")}
    else:
        known = {"max_episode_steps": time_limit(env), "generators": tuple(sorted(within_reach(env)))}
    masked = find_mask(*two_values(env.reset())) is not None or mask_method(env, spec.actions) is not None
    spec = dataclasses.replace(spec, masked=masked, **known)
    observations, num_costs = VectorSimulator(env, spec, exact=True).first_step()
    samples = list(zip(*spec.observations.split(observations), strict=True))
    return with_origins(dataclasses.replace(spec, num_costs=num_costs), samples)


def _probe_one(base: Any) -> EnvSpec:
    if isinstance(base, SyncVectorEnv):
        return probe(base.envs[0], (), sets_tasks=False)[0]
    with temporary_env(base.env_fns[0]) as sample:
        if without_normalisers(sample) is not sample:
            raise SurefootError(
                "The environments in this AsyncVectorEnv normalise their observations or rewards, each by "
                f"statistics of its own that no policy file would hold. Remove those wrappers. Or: {_USE_SINGLE}"
            )
        spec = probe(sample, ())[0]
        if base.autoreset_mode is AutoresetMode.SAME_STEP and _reset_overwrites(sample, spec):
            raise SurefootError(
                "This environment's reset writes over the observation or the info that its last step returned, which "
                f"AsyncVectorEnv in same-step mode then loses. Return copies, or use another mode. Or: {_USE_SINGLE}"
            )
    return spec


def _reset_overwrites(env: Any, spec: EnvSpec) -> bool:
    observation, info = env.reset(seed=0)
    mask = find_mask(observation, info)
    mask = attribute(env, MASK_METHOD)() if spec.masked and mask is None else mask
    last, *_, last_info = five_values(env.step(spec.actions.rows(mild_action(spec.actions, mask))[0]))
    first, first_info = env.reset()
    pairs = zip(spec.observations.split(last), spec.observations.split(first), strict=True)
    shares_array = any(isinstance(one, np.ndarray) and np.shares_memory(one, other) for one, other in pairs)
    return shares_array or (isinstance(last, Mapping) and last is first) or last_info is first_info


def unordered_rows() -> SurefootError:
    return SurefootError(
        "An EnvPool pool with a batch_size below its num_envs answers with whichever environments finish first, which "
        "Surefoot does not support. Leave batch_size out."
    )
