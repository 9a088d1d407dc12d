"""From a name to a function that makes the environment."""

from __future__ import annotations

import dataclasses
import importlib.util
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from surefoot import own_code
from surefoot.envs.python.arguments import as_meant, examples_in
from surefoot.errors import SurefootError, missing_extra, nearest

_PROVIDERS = {
    "minigrid": r"(MiniGrid|BabyAI)-",
    "highway_env": r"(highway|merge|roundabout|parking|intersection|racetrack|two-way|u-turn)(-|$)",
    "ale_py": r"ALE/",
    "gymnasium_robotics": r"(Fetch(Reach|Push|Slide|Pick)|Hand(Reach|Manipulate)|AdroitHand|(Point|Ant)Maze_)",
}


@dataclasses.dataclass(frozen=True)
class Named:
    """Makes the environment that a Gymnasium id or a reference names. It is plain data, so any worker can take it."""

    name: str
    kwargs: Mapping[str, Any]

    def __call__(self) -> Any:
        where, _, last = self.name.rpartition(":")
        if where:
            module = own_code.import_module(where)
            is_id = last in gymnasium.registry or not all(part.isidentifier() for part in last.split("."))
            if hasattr(module, last) or not is_id:
                return call_factory(own_code.load(self.name), self.kwargs)
        return make_registered(gymnasium.registry[registered_id(last)], self.kwargs)


def registered_id(name: str, others: Iterable[str] = ()) -> str:
    """`name`, or its newest version if it has none, among Gymnasium's ids and `others`."""
    import_provider(name)
    known = [*gymnasium.registry, *others]
    if name in known:
        return name
    versions = [id_ for id_ in known if id_.startswith(f"{name}-v") and id_[len(name) + 2 :].isdigit()]
    if versions:
        return max(versions, key=lambda id_: int(id_[len(name) + 2 :]))
    raise SurefootError(
        f"There is no environment named {name!r}. {nearest(name, known)} One that a package registers is named as "
        "my_package:MyEnv-v0, and your own class as my_env.py:MyEnv."
    )


def import_provider(name: str) -> None:
    """Import the well-known package whose ids look like this one, so that it registers them with Gymnasium."""
    for package, pattern in _PROVIDERS.items():
        if name not in gymnasium.registry and re.match(pattern, name, re.IGNORECASE):
            if importlib.util.find_spec(package):
                importlib.import_module(package)
            elif not any(id_.startswith(name) for id_ in gymnasium.registry):
                raise SurefootError(f"{name} comes from the package {package.replace('_', '-')}. Install it with pip.")


def portable_spec(name: str) -> Any:
    """The registration of an id, holding the class itself if a worker could not import it by name."""
    spec: Any = gymnasium.registry[name]
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return dataclasses.replace(spec, entry_point=load_env_creator(spec.entry_point))
    return spec


def make_registered(spec: Any, kwargs: Mapping[str, Any]) -> Any:
    try:
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        declared = {name: example for name, example in examples_in(creator).items() if example is not None}
        kwargs = as_meant(kwargs, {"max_episode_steps": 1} | spec.kwargs | declared)
        # The probe makes the checks that matter, and Gymnasium's two checking wrappers would slow every step.
        return gymnasium.make(dataclasses.replace(spec, order_enforce=False), **{"disable_env_checker": True, **kwargs})
    except gymnasium.error.DependencyNotInstalled as error:
        extra = next((extra for extra in ("mujoco", "box2d") if extra in str(spec.entry_point)), None)
        raise (missing_extra(spec.id, extra) if extra else SurefootError(f"Cannot make {spec.id}: {error}")) from None
    except TypeError as error:
        if (refused := refused_argument(error, kwargs)) is None:
            raise (error.__context__ or error) from None  # Gymnasium raises it again with every argument, secrets too.
        raise unknown_argument(spec.id, refused, inspect.signature(creator).parameters) from None


def call_factory(factory: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a class or function with `env_kwargs`, telling a mistake in them from an error inside it."""
    name = getattr(factory, "__name__", repr(factory))
    if not callable(factory):
        raise SurefootError(f"{name} is not a class or a function. Name one that makes an environment.")
    kwargs = as_meant(kwargs, examples_in(factory))
    try:
        signature = inspect.signature(factory)
    except ValueError:
        return factory(**kwargs)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        for given in kwargs.keys() - signature.parameters.keys():
            raise unknown_argument(name, given, signature.parameters)
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        raise SurefootError(f"Cannot make {name}: {error}. Pass it in env_kwargs.") from None
    return factory(**kwargs)


def refused_argument(error: Exception, kwargs: Iterable[str]) -> str | None:
    """The name in `kwargs` that `error` reports as an unexpected keyword argument, or None."""
    return next((name for name in kwargs if f"unexpected keyword argument {name!r}" in str(error)), None)


def unknown_name(library: str, name: str, known: Iterable[str]) -> SurefootError:
    advice = nearest(name, known)
    if "surefoot list" in advice:
        advice = f"The documentation of {library} lists them."
    return SurefootError(f"{library} has no environment named {name!r}. {advice}")


def unknown_argument(env: str, given: str, known: Collection[str]) -> SurefootError:
    advice = nearest(given, known) if known else "It takes none."
    return SurefootError(f"env_kwargs has {given!r}, which {env} does not take. {advice}")
