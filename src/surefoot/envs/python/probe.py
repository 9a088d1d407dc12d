"""Trying an environment out, to learn what its spaces do not say: masks, costs and speed."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

import numpy as np

from surefoot.envs.masks import find_mask, flatten_mask, mask_size
from surefoot.envs.python.contract import check_shapes, five_values, missing_mask, two_values
from surefoot.envs.python.parallel import JointEnv, as_one
from surefoot.envs.python.tasked import Tasked
from surefoot.envs.simulator import COST_KEY, EnvSpec, Records, one_number
from surefoot.envs.spaces import Space
from surefoot.envs.team import ALLOWED
from surefoot.errors import SurefootError

_TIMED_STEPS, _TIMED_SECONDS = 8, 0.05


def probe(env: Any, log_info: tuple[str, ...]) -> tuple[EnvSpec, float]:
    """The environment's spec, and the seconds that one step takes. It plays a few steps of one episode."""
    # Only a worker meets these kinds here: the trainer gives them sources of their own.
    if is_vector(env) or "surefoot.envs.env" in modules_of(env):
        raise SurefootError(
            f"env_python runs single Gymnasium environments, which {type(env).__name__} is not. Name a single one, or "
            "leave env_python out."
        )
    env = as_one(env)
    for name in ("observation_space", "action_space", "reset", "step"):
        if not hasattr(env, name):
            raise SurefootError(
                f"{type(env).__name__} is not an environment: it has no {name}. Derive it from gymnasium.Env, or "
                "from surefoot.Env if it is written in JAX."
            )
    observations, actions = Space.of(env.observation_space, "observation"), Space.of(env.action_space, "action")
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    agents = env.agents if isinstance(env, JointEnv) else ()
    spec = EnvSpec(observations, actions, max_episode_steps=limit, log_info=log_info, agents=agents)
    observation, info = two_values(_first_reset(env))
    if isinstance(env, Tasked):
        spec = dataclasses.replace(spec, tasks=env.task_spec())
    masked, durations = find_mask(observation, info) is not None, list[float]()
    while len(durations) < _TIMED_STEPS and sum(durations) < _TIMED_SECONDS:
        check_shapes(spec, observation)
        by_agent = observation.get(ALLOWED) if agents else None  # It has the masks of agents that join later too.
        mask = [one for agent in sorted(by_agent, key=str) for one in by_agent[agent]] if by_agent else None
        action = actions.rows(mild_action(actions, mask or find_mask(observation, info)))[0]
        started = time.perf_counter()
        returned = env.step(action)
        durations.append(time.perf_counter() - started)
        observation, _, terminated, truncated, info = five_values(returned)
        for name in spec.extras:
            if info.get(name) is not None:
                one_number(info[name], f"info[{name!r}]")
        if len(durations) == 1:
            spec = dataclasses.replace(spec, masked=masked, num_costs=np.size(info.get(COST_KEY, ())))
        if terminated or truncated:
            break
        if masked != (find_mask(observation, info) is not None):
            raise missing_mask()
    check_shapes(spec, observation)
    return spec, min(durations)


def is_vector(env: Any) -> bool:
    return hasattr(env, "single_action_space") or "gymnasium.vector.vector_env" in modules_of(env)


def modules_of(env: Any) -> set[str]:
    """Where an object's class and its ancestors come from, which tells its kind without importing anything."""
    return {cls.__module__ for cls in type(env).__mro__}


def _first_reset(env: Any) -> Any:
    try:
        return env.reset(seed=0)
    except TypeError as error:
        if not any(f"unexpected keyword argument {name!r}" in str(error) for name in ("seed", "options")):
            raise
        raise SurefootError(
            f"The environment's reset does not take the arguments that Gymnasium's does ({error}). If it follows the "
            "old Gym API, define reset(self, *, seed=None, options=None) to return (observation, info)."
        ) from None


def mild_action(actions: Space, mask: Any) -> list[np.ndarray]:
    """A batch of one action that the space and the mask allow: the first choice, and the number nearest zero."""
    allowed = np.ones(mask_size(actions), bool) if mask is None else flatten_mask(mask, actions)
    parts, start = [], 0
    for leaf in actions.leaves:
        if not leaf.is_choice:
            parts.append(np.clip(np.zeros(leaf.shape), leaf.low, leaf.high)[None])
            continue
        firsts = []
        for count in leaf.choices:
            if not allowed[start : start + count].any():
                raise SurefootError(
                    "The action mask allows nothing, although the episode has not ended. Allow at least one action, "
                    "or end the episode there."
                )
            firsts.append(allowed[start : start + count].argmax())
            start += count
        parts.append((leaf.low + np.reshape(firsts, leaf.shape))[None])
    return parts


def random_action(spec: EnvSpec, records: Records, random: np.random.Generator) -> list[np.ndarray]:
    """For each copy, an action that the space and its mask allow."""
    rows, parts, start = len(records.table), [], 0
    for leaf in spec.actions.leaves:
        if not leaf.is_choice:
            low, high = np.where(leaf.bounded, leaf.low, -1.0), np.where(leaf.bounded, leaf.high, 1.0)
            parts.append(np.clip(random.uniform(low, high, (rows, *leaf.shape)), leaf.low, leaf.high))
            continue
        picks = []
        for count in leaf.choices:
            allowed = records.mask[:, start : start + count] if spec.masked else 0
            picks.append((random.random((rows, count)) + allowed).argmax(axis=1))
            start += count
        parts.append(leaf.low + np.stack(picks, axis=1).reshape(rows, *leaf.shape))
    return parts
