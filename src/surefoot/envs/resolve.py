"""From whatever the user gave as an environment to a `Source`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium

from surefoot import own_code
from surefoot.envs.compiled_source import CompiledSource
from surefoot.envs.env import Env
from surefoot.envs.python.contract import close_env, make_envs
from surefoot.envs.python.launch import Launch
from surefoot.envs.python.making import Named, call_factory, make_registered, portable_spec, registered_id
from surefoot.envs.python.modifiers import CostFunction
from surefoot.envs.python.probe import is_vector, probe
from surefoot.envs.python.wrappers import defining_modules, make_wrapped, without_normalisers
from surefoot.envs.python_sources import FactorySource, InstanceSource, VectorSource
from surefoot.envs.sources import Source, with_cost
from surefoot.envs.tasks import TASKS
from surefoot.errors import SurefootError
from surefoot.machine import require_working_jax
from surefoot.withholding import holds_placeholder

_ADOPTING = ("gymnax", "brax", "envpool")
LIBRARIES = (*_ADOPTING, "pettingzoo")
"""The prefixes of names that have a module in `libraries/`. PettingZoo's objects need none to adopt them."""


def resolve(
    env: Any,
    kwargs: Mapping[str, Any],
    log_info: tuple[str, ...] = (),
    python: str | None = None,
    cost: CostFunction | None = None,
    *,
    raw_observations: bool = True,
) -> tuple[str, Source]:
    """The name that a run records for `env`, and its source. A name with a colon in it is the user's own code.

    Without `raw_observations`, a wrapper that normalises them stays on.
    """
    require_working_jax()
    for key in (key for key, value in kwargs.items() if holds_placeholder(value)):
        raise SurefootError(f"No file holds the environment's argument {key}. Give it again: --env-kwargs {key}=...")
    name, source = _find(env, kwargs, log_info, python, raw_observations)
    return name, with_cost(source, cost)


def _find(
    env: Any, kwargs: Mapping[str, Any], log_info: tuple[str, ...], python: str | None, raw: bool
) -> tuple[str, Source]:
    if python is not None:
        if not isinstance(env, str):
            raise SurefootError("With env_python, give the environment by name, as in my_env.py:MyEnv.")
        if env.partition("/")[0] in LIBRARIES:
            raise SurefootError(f"env_python runs single Gymnasium environments, which {env} is not. Leave it out.")
        if env.startswith("surefoot/"):
            env = registered_id(env, TASKS)
        named = partial(make_wrapped, Named(TASKS.get(env, env), kwargs), without_normalisers, observations=raw)
        return env, FactorySource(named, *Launch(named, python).probe(log_info), python)
    if isinstance(env, str):
        return _from_name(env.strip(), kwargs, log_info, raw)
    if isinstance(env, type) or (callable(env) and not hasattr(env, "step")):
        return own_code.reference_to(env), _from_factory(partial(call_factory, env, kwargs), log_info, raw)
    if kwargs:
        raise SurefootError("env_kwargs cannot change an environment that is already made. Pass its class or id.")
    kind = VectorSource if is_vector(env) else InstanceSource
    source = _native(env, log_info) or kind(without_normalisers(env, observations=raw), log_info)
    instance = _without_params(env)
    return own_code.reference_to(getattr(instance, "unwrapped", instance)), source


def with_library(name: str) -> str:
    """Add the prefix `pettingzoo/` to an id from PettingZoo's own registry."""
    is_theirs = name.partition("/")[0] in ("atari", "butterfly", "classic", "sisl") and name not in gymnasium.registry
    return f"pettingzoo/{name}" if is_theirs and "/" in name else name


def _from_name(name: str, kwargs: Mapping[str, Any], log_info: tuple[str, ...], raw: bool) -> tuple[str, Source]:
    if own_code.is_reference(name):
        return name, _from_factory(Named(name, kwargs), log_info, raw)
    name = with_library(name)
    prefix, _, rest = name.partition("/")
    if prefix in LIBRARIES:
        return name, own_code.load(f"surefoot.envs.libraries.{prefix}:source")(rest, kwargs, log_info)
    name = registered_id(name, TASKS)
    factory = Named(TASKS[name], kwargs) if name in TASKS else partial(make_registered, portable_spec(name), kwargs)
    return name, _from_factory(factory, log_info, raw)


def _from_factory(factory: Callable[[], Any], log_info: tuple[str, ...], raw: bool) -> Source:
    factory = partial(make_wrapped, factory, without_normalisers, observations=raw)
    # This instance is only probed. Training makes its own, so that it starts the same here and in workers.
    (sample,) = make_envs(factory, [0])
    if source := _native(sample, log_info):
        return source
    try:
        if is_vector(sample):
            return VectorSource(sample, log_info, factory)
        return FactorySource(factory, *probe(sample, log_info), None)
    finally:
        close_env(sample)


def _native(env: Any, log_info: tuple[str, ...]) -> Source | None:
    """The source for an `Env` or an object of one of the libraries, which serves for any number of batches."""
    if isinstance(env, Env):
        return CompiledSource(env, log_info)
    packages = {module.partition(".")[0] for module in defining_modules(_without_params(env))}
    adopted = (own_code.load(f"surefoot.envs.libraries.{name}:adopt") for name in _ADOPTING if name in packages)
    return next(filter(None, (adopt(env, log_info) for adopt in adopted)), None)


def _without_params(env: Any) -> Any:
    """The environment alone, where `env` is the (environment, parameters) pair that `gymnax.make` returns."""
    return env[0] if isinstance(env, tuple) and len(env) == 2 else env
