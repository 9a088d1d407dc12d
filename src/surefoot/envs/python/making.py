"""Making an environment from its name and its `env_kwargs`, which may have been typed as text."""

import contextlib
import dataclasses
import importlib.util
import inspect
import numbers
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from surefoot import own_code
from surefoot.errors import SurefootError, missing_extra, nearest

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_EXAMPLES = {"float": 1.5, "int": 1, "bool": True}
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


def examples_in(creator: Any) -> dict[str, Any]:
    """An example value for each parameter, from its default or annotation. A class's bases are searched too."""
    found: dict[str, Any] = {}
    for function in [cls.__init__ for cls in creator.__mro__] if isinstance(creator, type) else [creator]:  # type: ignore[misc]
        with contextlib.suppress(TypeError, ValueError):  # One from a compiled extension may have no signature.
            for name, parameter in inspect.signature(function).parameters.items():
                found.setdefault(name, _example(parameter))
    return found


def as_meant(kwargs: Mapping[str, Any], examples: Mapping[str, Any]) -> dict[str, Any]:
    """Convert strings to the types of `examples`. Left as a string, "false" would count as true."""
    return {
        name: _from_text(name, value, examples.get(name)) if isinstance(value, str) else value
        for name, value in kwargs.items()
    }


def _example(parameter: inspect.Parameter) -> Any:
    hint = parameter.annotation
    words = set(re.findall(r"\w+", hint if isinstance(hint, str) else inspect.formatannotation(hint)))
    if words & {"str", "Literal", "Any"}:
        return ""
    if isinstance(parameter.default, str | numbers.Real):
        return parameter.default
    is_plain = words <= {*_EXAMPLES, "None", "NoneType", "Optional", "Union", "typing"}
    return next((example for word, example in _EXAMPLES.items() if is_plain and word in words), None)


def _from_text(name: str, text: str, example: Any) -> Any:
    word = text.strip().lower()
    if isinstance(example, bool):
        if word not in _FLAGS:
            raise SurefootError(f"env_kwargs gives {name} as {text!r}, where a flag is wanted. Give true or false.")
        return _FLAGS[word]
    if not isinstance(example, numbers.Real):
        return text
    with contextlib.suppress(ValueError):
        number = float(word)
        return int(number) if isinstance(example, numbers.Integral) and number.is_integer() else number
    if re.match(r"[-+.]?\d", word):
        raise SurefootError(
            f"env_kwargs gives {name} as {text!r}, where a number is wanted. Write it with a decimal point, and with "
            "no unit or thousands separator."
        )
    return text  # A word such as "auto" may have a meaning there.
