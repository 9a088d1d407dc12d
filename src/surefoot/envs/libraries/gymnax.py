"""gymnax 1.x environments, compiled."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import PRNGKeyArray, PyTree

from surefoot.envs.compiled_source import CompiledSource
from surefoot.envs.env import Env, Outcome
from surefoot.envs.python.making import as_meant, examples_in, refused_argument, unknown_argument, unknown_name
from surefoot.envs.sources import Source
from surefoot.envs.spaces import is_a
from surefoot.errors import SurefootError, import_extra


def source(name: str, kwargs: Mapping[str, Any], log_info: tuple[str, ...]) -> Source:
    """`kwargs` holds fields of the environment's parameters, and arguments for its class."""
    gymnax = import_extra("gymnax", extra="gymnax", needed_by=f"gymnax/{name}")
    if name not in gymnax.registered_envs:
        raise unknown_name("gymnax", name, gymnax.registered_envs)
    env, params = gymnax.make(name)
    fields = [field.name for field in dataclasses.fields(params)]
    kwargs = as_meant(kwargs, examples_in(type(env)) | {name: getattr(params, name) for name in fields})
    if arguments := {key: value for key, value in kwargs.items() if key not in fields}:
        try:
            env, params = gymnax.make(name, **arguments)
        except TypeError as error:
            if (refused := refused_argument(error, arguments)) is None:
                raise
            known = [*fields, *inspect.signature(type(env)).parameters]
            raise unknown_argument(f"gymnax/{name}", refused, known) from None
    changes = {key: value for key, value in kwargs.items() if key in fields}
    for key, value in changes.items():
        if isinstance(value, str) and not isinstance(getattr(params, key), str):
            raise SurefootError(f"env_kwargs gives {key} as {value!r}. Give a value like {getattr(params, key)!r}.")
    return CompiledSource(GymnaxEnv(env, params.replace(**changes)), log_info)


def adopt(given: Any, log_info: tuple[str, ...]) -> Source | None:
    """Adapt a gymnax environment, or the (environment, parameters) pair that `gymnax.make` returns."""
    env, params = given if isinstance(given, tuple) else (given, getattr(given, "default_params", None))
    return CompiledSource(GymnaxEnv(env, params), log_info) if callable(getattr(env, "action_space", None)) else None


class GymnaxEnv(Env):
    def __init__(self, env: Any, params: Any) -> None:
        from gymnax.environments.environment import Environment

        if not hasattr(env, "is_truncated"):
            raise SurefootError(
                "This gymnax does not tell a time limit from a real ending. Install gymnax 1.0 or later."
            )
        self._env, self._params = env, params
        self._bare = type(env).step is Environment.step
        self.observation_space = _to_gymnasium(env.observation_space(params))
        self.action_space = _to_gymnasium(env.action_space(params))
        self.max_episode_steps = int(params.max_steps_in_episode)

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        observation, state = self._env.reset(key, self._params)
        return state, observation

    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        if self._bare:
            observation, state, reward, terminated, info = self._env.step_env(key, state, action, self._params)
            return state, Outcome(observation, reward, terminated, self._env.is_truncated(state, self._params), info)
        # `step_env` would bypass a wrapper, so call `step`, and ignore its autoreset.
        _, state, reward, *_, info = self._env.step(key, state, action, self._params)
        return state, Outcome(info["final_observation"], reward, info["terminated"], info["truncated"], info)


def _to_gymnasium(space: Any) -> Any:
    if is_a(space, "Dict"):
        return spaces.Dict({key: _to_gymnasium(child) for key, child in space.spaces.items()})
    if is_a(space, "Tuple"):
        return spaces.Tuple(map(_to_gymnasium, space.spaces))
    if is_a(space, "Discrete"):
        return spaces.Discrete(int(space.n))
    if is_a(space, "Box"):
        dtype: Any = np.dtype(space.dtype)
        low, high = (np.broadcast_to(bound, space.shape).astype(dtype) for bound in (space.low, space.high))
        return spaces.Box(low, high, dtype=dtype)
    raise SurefootError(f"The gymnax space {type(space).__name__} is not supported. Use Box, Discrete, Dict or Tuple.")
