"""Brax environments, compiled.

Brax's own auto-reset loses the final observation and replays one start for ever, so only the bare task is used.
"""

import contextlib
import functools
import inspect
import numbers
import sys
import types
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot.envs.compiled_source import CompiledSource
from surefoot.envs.env import Env, Outcome
from surefoot.envs.python.making import as_meant, examples_in, refused_argument, unknown_argument, unknown_name
from surefoot.envs.python.wrappers import Layer
from surefoot.envs.sources import Source
from surefoot.errors import SurefootError, import_extra
from surefoot.withholding import withheld

_EPISODE_LENGTH = 1000
"""The limit that `brax.envs.create` adds."""


def source(name: str, kwargs: Mapping[str, Any], log_info: tuple[str, ...]) -> Source:
    """`kwargs` holds arguments for the task's class, and `episode_length`."""
    with contextlib.redirect_stdout(sys.stderr):  # What its imports print must not mix with `--json`.
        envs = import_extra("brax.envs", extra="brax", needed_by=f"brax/{name}")
    tasks = envs._envs  # Brax has no public list.
    if name not in tasks:
        raise unknown_name("brax", name, tasks)
    arguments = as_meant(kwargs, {"episode_length": _EPISODE_LENGTH} | examples_in(tasks[name]))
    limit = arguments.pop("episode_length", _EPISODE_LENGTH)
    if not isinstance(limit, numbers.Real) or limit < 1 or limit % 1:
        raise SurefootError(f"env_kwargs gives episode_length as {limit!r}. Give a whole number of at least 1.")
    try:
        task = envs.get_environment(name, **arguments)
    except (TypeError, ValueError) as error:
        if refused := refused_argument(error, arguments):
            known = {*inspect.signature(tasks[name]).parameters, "episode_length", "n_frames"} - {"kwargs"}
            raise unknown_argument(f"brax/{name}", refused, sorted(known)) from None
        if not arguments:
            raise
        raise SurefootError(f"Cannot make brax/{name} with env_kwargs {withheld(arguments)}: {error}") from error
    return CompiledSource(BraxEnv(task, int(float(limit))), log_info)


def adopt(env: Any, log_info: tuple[str, ...]) -> Source | None:
    """Adapt a Brax task, with or without the wrappers that `brax.envs.create` adds. Only their time limit is kept."""
    from brax import envs
    from brax.envs.wrappers import training

    if not isinstance(env, envs.Env):
        return None
    replaced = training.AutoResetWrapper, training.EpisodeWrapper, training.EvalWrapper, training.VmapWrapper
    limit = _EPISODE_LENGTH
    while isinstance(env, replaced):
        if isinstance(env, training.EpisodeWrapper):
            if env.action_repeat != 1:
                raise SurefootError("Brax's action_repeat is not supported. Give the task a larger n_frames instead.")
            limit = env.episode_length
        env = env.env
    inner = env
    while isinstance(inner, envs.Wrapper):
        if isinstance(inner, (*replaced, training.DomainRandomizationVmapWrapper)):
            raise SurefootError(
                f"Surefoot batches and resets a Brax task itself, and cannot take its {type(inner).__name__} off. Put "
                "your wrappers around brax.envs.get_environment(...)."
            )
        inner = inner.env
    return CompiledSource(BraxEnv(env, limit), log_info)


class BraxEnv(Env):
    def __init__(self, task: Any, episode_length: int) -> None:
        _mend_model_check()
        _mend_fluids()
        self._task, self.max_episode_steps = task, episode_length
        self.observation_space = _unbounded(jax.eval_shape(task.reset, jax.random.key(0)).obs)
        self.action_space = spaces.Box(-1.0, 1.0, (task.action_size,))

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        state = self._task.reset(key)
        return state, state.obs

    def step(self, state: PyTree, action: Array, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        state = self._task.step(state, action)
        return state, Outcome(state.obs, state.reward, terminated=state.done, info={**state.info, **state.metrics})


def _unbounded(observation: Any) -> Any:
    if isinstance(observation, Mapping):
        return spaces.Dict({key: _unbounded(part) for key, part in observation.items()})
    return spaces.Box(-np.inf, np.inf, observation.shape)


@functools.cache
def _mend_model_check() -> None:
    """Brax 0.14's own backends check that every `geom_solmix` is the same, and so fail on a MuJoCo that has none."""
    import mujoco
    from brax.io import mjcf

    if not hasattr(mujoco.MjModel, "geom_solmix"):
        check = mjcf.validate_model
        mjcf.validate_model = lambda model: check(_WithSolmix(model))


@functools.cache
def _mend_fluids() -> None:
    """Brax's fluid forces, which the swimmer needs, call `clip` with a keyword that JAX has dropped."""
    from brax import fluid

    def clip(array: Array, *bounds: Any, a_min: Any = None, **named: Any) -> Array:
        return jnp.clip(array, *bounds, **named) if a_min is None else jnp.maximum(array, a_min)

    fluid.jp = types.SimpleNamespace(**vars(jnp) | {"clip": clip})


class _WithSolmix(Layer):
    geom_solmix = np.ones(1)
