"""Looking through an environment's wrappers, and taking off those whose work Surefoot does itself."""

import contextlib
import copy
import itertools
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from surefoot.envs.spaces import is_a
from surefoot.errors import SurefootError

_MOST_LAYERS = 100


class Layer:
    """The base of Surefoot's own wrappers. It forwards attribute access to the environment."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return attribute(self.env, name)


def make_wrapped(factory: Callable[[], Any], wrap: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """A `partial` of this is a factory of wrapped environments that, unlike a lambda, any interpreter can unpickle."""
    return wrap(factory(), *arguments, **named)


def attribute(env: Any, name: str) -> Any:
    """The outermost wrapper's attribute of that name, or None."""
    with contextlib.suppress(AttributeError):
        return env.get_wrapper_attr(name)
    own = getattr(env, name, None)
    return getattr(getattr(env, "unwrapped", None), name, None) if own is None else own


def layers(env: Any) -> Iterator[Any]:
    """Yield the outermost wrapper and then each inner environment, through `env` or PettingZoo's `aec_env`."""
    for _ in range(_MOST_LAYERS):
        yield env
        own = getattr(env, "__dict__", {})
        env = own.get("env", own.get("aec_env"))
        if not hasattr(env, "step"):
            return


def defining_modules(*things: Any) -> set[str]:
    """The modules of objects' classes and their bases, which identify their libraries without importing anything."""
    return {cls.__module__ for thing in things for cls in type(thing).__mro__}


def time_limit(env: Any) -> int | None:
    """The smallest time limit that any layer states, or None."""
    # An inner environment that is held, not wrapped, may be reset many times in one outer episode.
    wrappers = itertools.takewhile(lambda layer: is_a(layer, "Wrapper", "Layer"), layers(env))
    limits = [wrapper._max_episode_steps for wrapper in wrappers if is_a(wrapper, "TimeLimit")]
    limits += [getattr(layer, "__dict__", {}).get("max_cycles") for layer in layers(env)]
    limits += [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    return min((int(limit) for limit in limits if isinstance(limit, numbers.Integral) and int(limit) > 0), default=None)


def without_normalisers(env: Any, *, observations: bool = True) -> Any:
    """`env` without `NormalizeReward`, `NormalizeObservation` if asked, and the clipping that follows either.

    Their statistics would differ between environments, and no policy file would hold them. `env` itself is not changed.
    """
    chain = list(layers(env))
    bare, normalised = chain[-1], {"observation": False, "reward": False}
    if is_a(bare, "SyncVectorEnv"):
        inner = [without_normalisers(one, observations=observations) for one in bare.envs]
        if any(new is not old for new, old in zip(inner, bare.envs, strict=True)):
            bare = type(bare)([lambda one=one: one for one in inner], autoreset_mode=bare.autoreset_mode)
    for wrapper, held in zip(chain[-2::-1], chain[:0:-1], strict=True):
        if is_a(wrapper, "NormalizeReward"):
            normalised["reward"] = True
        elif observations and is_a(wrapper, "NormalizeObservation"):
            normalised["observation"] = True
        elif not any(_clips(wrapper, held, what) for what, is_so in normalised.items() if is_so):
            if bare is not held:
                wrapper = copy.copy(wrapper)
                wrapper.env = bare
            bare = wrapper
    return bare


def _clips(wrapper: Any, held: Any, what: str) -> bool:
    """Whether a wrapper only clips the normalised `what`. It would destroy unnormalised values."""
    cls, method = type(wrapper), getattr(wrapper, what, None) or getattr(wrapper, f"{what}s", None)
    is_users = cls.__name__ == f"Transform{what.title()}" or not cls.__module__.startswith("gymnasium.")
    if cls.__name__ == "ClipReward":
        return what == "reward"
    if not (is_users and callable(method)):
        return False
    batch = (held.num_envs,) if hasattr(held, "num_envs") else ()
    shape = batch if what == "reward" else held.observation_space.shape
    if shape is None or (what == "observation" and shape != wrapper.observation_space.shape):
        return False
    usual, huge = (np.full(shape, value, np.float32)[()] for value in (0.5, 1e6))
    if np.array_equal(method(usual), usual):
        return not np.array_equal(method(huge), huge)
    if np.allclose(np.abs(method(huge)) / 1e6, np.abs(method(huge / 10)) / 1e5, rtol=0.01):
        return False  # It scales or shifts, which works on unnormalised values too.
    raise SurefootError(
        f"{cls.__name__} was written for the {what}s of Normalize{what.title()}, which Surefoot takes off because it "
        "normalises by itself. Remove both wrappers, or apply this one to raw numbers."
    )
