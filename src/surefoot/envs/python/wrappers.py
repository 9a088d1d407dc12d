"""Looking through an environment's wrappers, and taking off those whose work Surefoot does itself."""

from __future__ import annotations

import contextlib
import copy
import itertools
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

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


def is_a(thing: Any, *names: str) -> bool:
    """`isinstance` by class name, so that another Gymnasium version's classes, and the vector ones, match too."""
    return any(cls.__name__ in names for cls in type(thing).__mro__)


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
            bare = _sync_vector_of(bare, inner)
    for wrapper, held in zip(chain[-2::-1], chain[:0:-1], strict=True):
        if is_a(wrapper, "NormalizeReward"):
            normalised["reward"] = True
        elif observations and is_a(wrapper, "NormalizeObservation"):
            normalised["observation"] = True
        elif not any(_clips(wrapper, held, what) for what, is_so in normalised.items() if is_so):
            bare = wrapper if bare is held else _rewrapped(wrapper, bare)
    return bare


def make_without_normalisers(factory: Callable[[], Any], observations: bool) -> Any:
    return without_normalisers(factory(), observations=observations)


def _rewrapped(wrapper: Any, env: Any) -> Any:
    other = copy.copy(wrapper)
    other.env = env
    return other


def _sync_vector_of(like: Any, envs: list[Any]) -> Any:
    return type(like)([lambda env=env: env for env in envs], autoreset_mode=like.autoreset_mode)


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
