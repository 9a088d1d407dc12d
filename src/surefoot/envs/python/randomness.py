"""Global random generators, made private to each environment that draws from them.

Otherwise no seed would repeat a run, and an environment's draws would depend on which others share its process.
"""

import contextlib
import random
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from surefoot.envs.python.wrappers import defining_modules, layers


class _Generator(NamedTuple):
    blank: Callable[[], Any]
    get: Callable[[], Any]
    set: Callable[[Any], None]
    seed: Callable[[int], None]


_numpy: Any = np.random
_GENERATORS = {
    # Before NumPy 1.24, which `env_python` may have, only the state can be switched, and that is slower.
    "numpy": _Generator(_numpy.MT19937, _numpy.get_bit_generator, _numpy.set_bit_generator, _numpy.seed)
    if hasattr(_numpy, "get_bit_generator")
    else _Generator(_numpy.get_state, _numpy.get_state, _numpy.set_state, _numpy.seed),
    "random": _Generator(random.getstate, random.getstate, random.setstate, random.seed),
}
EVERY_GENERATOR = tuple(_GENERATORS)
SPACES = "spaces"
"""The generators behind the environment's own `action_space.sample()` and `observation_space.sample()`."""


class Streams(contextlib.AbstractContextManager["Streams"]):
    """Inside `with`, the global generators are the last chosen environment's. The caller's are restored on exit."""

    def __init__(self, kinds: Collection[str], size: int) -> None:
        self._generators = [generator for kind, generator in _GENERATORS.items() if kind in kinds]
        # The last row is the caller's.
        self._states = [[generator.blank() for generator in self._generators] for _ in range(size + 1)]
        self._seeds_spaces, self._chosen = SPACES in kinds, -1
        self._of_spaces: dict[int, list[tuple[Any, np.random.Generator]]] = {}

    def choose(self, row: int) -> None:
        if row != self._chosen:
            old, new, self._chosen = self._states[self._chosen], self._states[row], row
            for i, generator in enumerate(self._generators):
                old[i] = generator.get()
                generator.set(new[i])
            for space, own in self._of_spaces.get(row, ()):  # Environments may share spaces, as class attributes.
                space._np_random = own

    def seed(self, row: int, seed: int, *envs: Any) -> None:
        """Choose an environment, and reseed its generators."""
        self.choose(row)
        for generator in self._generators:
            generator.seed(seed % 2**32)
        if self._seeds_spaces:
            own = np.random.default_rng([seed % 2**32, 3])
            self._of_spaces[row] = [(space, own) for env in envs for space in _spaces(env)]
            for space, _ in self._of_spaces[row]:
                space._np_random = own

    def __exit__(self, *_: object) -> None:
        self.choose(-1)


def positions(env: Any) -> dict[str, Any]:
    """The state of each kind of generator, to tell afterwards whether `env` drew from it."""
    numpy: Any = np.random.get_state()
    spaces = [own and own.bit_generator.state for own in (vars(space).get("_np_random") for space in _spaces(env))]
    return {"numpy": (numpy[1].tobytes(), numpy[2]), "random": random.getstate(), SPACES: spaces}


def within_reach(env: Any) -> set[str]:
    """The generators that an environment might use too rarely for the probe to see. Gymnasium's own use none.

    NumPy's is cheap to switch. Python's is expensive, so it counts only where a module has imported it.
    """
    names = defining_modules(*layers(env))
    names = {name for name in names if name.partition(".")[0] not in {"gymnasium", *sys.stdlib_module_names}}
    held = (value for name in names if name != __name__ for value in vars(sys.modules.get(name, sys)).values())
    imported = any(value is random or _is_method_of_random(value) for value in held)
    return {kind for kind, counts in (("numpy", names), ("random", imported)) if counts}


class SeededOnArrival:
    """Unpickling this seeds the global generators, which is the one way into an `AsyncVectorEnv`'s processes."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_all, (self._seed,)


def _seed_all(seed: int) -> None:
    for generator in _GENERATORS.values():
        generator.seed(seed % 2**32)


def _is_method_of_random(value: Any) -> bool:
    return type(value) in (type(random.random), type(random.choice)) and isinstance(value.__self__, random.Random)


def _spaces(env: Any) -> list[Any]:
    found = (getattr(layer, name, None) for layer in layers(env) for name in ("action_space", "observation_space"))
    return [leaf for space in found if hasattr(space, "seed") for leaf in _leaves(space)]


def _leaves(space: Any) -> list[Any]:
    parts = getattr(space, "spaces", ())
    parts = parts.values() if isinstance(parts, Mapping) else parts
    return [leaf for part in parts for leaf in _leaves(part)] or [space]
