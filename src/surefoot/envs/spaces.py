"""Spaces as plain data: a flat list of array-valued leaves, and how they nest. NumPy only."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from surefoot.errors import SurefootError

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
_MOST_DISCRETE_VALUES = 64
_INT32 = np.iinfo(np.int32)
NO_BOUND = 1e30
"""A bound this large stands for infinity."""

Path = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array in a space. Both bounds are included; a bound that is the same for every entry is kept once."""

    path: Path
    kind: str
    shape: tuple[int, ...]
    dtype: str
    lows: tuple[float, ...]
    highs: tuple[float, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def low(self) -> np.ndarray:
        return self._broadcast(self.lows)

    @cached_property
    def high(self) -> np.ndarray:
        return self._broadcast(self.highs)

    def _broadcast(self, bounds: tuple[float, ...]) -> np.ndarray:
        return np.broadcast_to(np.array(bounds, self.dtype), (self.size,)).reshape(self.shape)

    @cached_property
    def is_float(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @cached_property
    def bounded(self) -> np.ndarray:
        """Which entries have both bounds. Gymnasium writes an integer Box's infinite ones as its dtype's limits."""
        infinite = NO_BOUND if self.is_float else _INT32.max
        return (self.low.astype(np.float64) > -infinite) & (self.high.astype(np.float64) < infinite)

    @cached_property
    def is_image(self) -> bool:
        """Bytes from 0 to 255, shaped (height, width), with channels first or last, or as a stack of frames."""
        bytes_ = self.kind == "Box" and self.dtype == "uint8" and (self.lows, self.highs) == ((0,), (255,))
        return bytes_ and 2 <= len(self.shape) <= 4 and sorted(self.shape)[-2] >= 8

    @cached_property
    def pixel_axes(self) -> tuple[int, int]:
        """An image's height and width: the two neighbouring axes with the most pixels. Any others are channels."""
        top = max(range(len(self.shape) - 1), key=lambda axis: self.shape[axis] * self.shape[axis + 1])
        return top, top + 1

    @cached_property
    def is_discrete(self) -> bool:
        """Whether it is discrete as an action. An integer Box with a wide range is continuous, and is rounded."""
        if self.kind != "Box":
            return True
        return not self.is_float and bool(np.all(self.high.astype(float) - self.low < _MOST_DISCRETE_VALUES))

    @cached_property
    def nvec(self) -> np.ndarray:
        """The number of values that each entry can take, flattened; as in a MultiDiscrete."""
        return (self.high.astype(np.int64) - self.low.astype(np.int64) + 1).ravel()

    @cached_property
    def narrow_dtype(self) -> np.dtype:
        """The dtype inside compiled code, which works in 32 bits."""
        if self.is_image:
            return np.dtype(np.uint8)
        return np.dtype(np.float32 if self.kind == "Box" and not self.is_discrete else np.int32)

    def name(self, root: str) -> str:
        return ".".join([root, *map(str, self.path)])

    def columns(self, root: str) -> list[str]:
        """A name for each entry. A user's key never begins one, so a spreadsheet cannot take it for a formula."""
        return [".".join([self.name(root), *map(str, index)]) for index in np.ndindex(self.shape)]

    def wrong_shape(self, root: str, shape: tuple[int, ...]) -> SurefootError:
        return SurefootError(f"The {self.name(root)} has shape {shape}, but its space is {self}. Make them agree.")

    def accepted(self, values: np.ndarray) -> np.ndarray:
        """A fresh copy of `values` in this leaf's own dtype, with 32-bit rounding kept inside the bounds."""
        if self.is_discrete or self.dtype == "float32":
            return values.astype(self.dtype)
        wide = values.astype(np.float64)
        return np.clip(wide if self.is_float else np.rint(wide), self.low, self.high).astype(self.dtype)

    def __str__(self) -> str:
        if self.kind == "Discrete":
            return f"Discrete({self.nvec[0]}{f', start={self.lows[0]}' if self.lows[0] else ''})"
        return f"{self.kind}({min(self.lows):g} to {max(self.highs):g}, shape {self.shape}, {self.dtype})"


@dataclasses.dataclass(frozen=True)
class Space:
    """Leaves in a fixed order, whatever the order of a Dict's keys.

    `nesting` is None for a lone leaf, and otherwise ("Dict" or "Tuple", ((key, nesting), ...)).
    """

    leaves: tuple[Leaf, ...]
    nesting: Any = None

    @staticmethod
    def of(space: Any, role: str) -> Space:
        """Read a Gymnasium space, of any version. `role` is "observation" or "action", for errors."""
        leaves: list[Leaf] = []
        nesting = _read(space, (), role, leaves)
        if not leaves:
            raise SurefootError(f"The {role} space {space} is empty. Give it at least one entry.")
        return Space(tuple(leaves), nesting)

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    def alike(self, parts: Sequence[Any], xp: Any) -> Iterator[tuple[np.ndarray, Leaf, Any]]:
        """For each set of leaves that differ only in name: their indices, the first, and their batches of `parts`.

        Those are stacked along axis 1, so that a program need not grow with the number of like agents.
        """
        for indices in self._alike if parts else ():
            own = [parts[i][:, None] for i in indices]
            yield indices, self.leaves[indices[0]], xp.concatenate(own, axis=1) if own[1:] else own[0]

    @cached_property
    def _alike(self) -> list[np.ndarray]:
        found = dict[Leaf, list[int]]()
        for i, leaf in enumerate(self.leaves):
            found.setdefault(leaf if leaf.is_image else dataclasses.replace(leaf, path=()), []).append(i)
        return [np.array(indices, np.int32) for indices in found.values()]

    def part(self, *path: str | int) -> Space:
        """The space that is nested under these keys."""
        nesting, depth = self.nesting, len(path)
        for key in path:
            nesting = dict(nesting[1])[key]
        inside = (leaf for leaf in self.leaves if leaf.path[:depth] == path)
        return Space(tuple(dataclasses.replace(leaf, path=leaf.path[depth:]) for leaf in inside), nesting)

    @staticmethod
    def pair(*both: Space) -> Space:
        """The Tuple of two spaces."""
        leaves = (
            dataclasses.replace(leaf, path=(i, *leaf.path)) for i, part in enumerate(both) for leaf in part.leaves
        )
        return Space(tuple(leaves), ("Tuple", tuple(enumerate(part.nesting for part in both))))

    def split(self, value: Any) -> list[Any]:
        """The leaves of a value that is nested as the environment nests it."""
        if self.nesting is None:
            return [value]
        found = []
        for leaf in self.leaves:
            part = value
            for key in leaf.path:
                try:
                    part = part[key]
                except (KeyError, IndexError, TypeError):
                    raise SurefootError(
                        f"A value has no part {leaf.name('')[1:]!r}, which its space declares. Make it match {self}."
                    ) from None
            found.append(part)
        return found

    def join(self, parts: Sequence[Any]) -> Any:
        """The inverse of `split`."""
        if self.nesting is None:
            return parts[0]
        remaining = iter(parts)

        def build(nesting: Any) -> Any:
            if nesting is None:
                return next(remaining)
            children = {key: build(child) for key, child in nesting[1]}
            return children if nesting[0] == "Dict" else tuple(children.values())

        return build(self.nesting)

    def rows(self, parts: Sequence[np.ndarray]) -> Sequence[Any]:
        """A batch of leaves as one value per row, each of which the Gymnasium space contains."""
        columns: list[Any] = [
            part.tolist() if leaf.kind == "Discrete" else leaf.accepted(part)
            for leaf, part in zip(self.leaves, parts, strict=True)
        ]
        return columns[0] if self.nesting is None else [self.join(row) for row in zip(*columns, strict=True)]

    def to_gymnasium(self) -> Any:
        """An equal Gymnasium space."""
        from gymnasium import spaces

        def build(value: Any) -> Any:
            if isinstance(value, dict):
                return spaces.Dict({key: build(child) for key, child in value.items()})
            if isinstance(value, tuple):
                return spaces.Tuple(map(build, value))
            if value.kind == "Discrete":
                return spaces.Discrete(value.nvec[0], start=value.lows[0])
            if value.kind == "MultiDiscrete":
                return spaces.MultiDiscrete(value.nvec.reshape(value.shape), value.dtype, start=value.low)
            if value.kind == "MultiBinary":
                return spaces.MultiBinary(value.shape[0] if len(value.shape) == 1 else value.shape)
            return spaces.Box(value.low, value.high, value.shape, value.dtype)

        return build(self.join(self.leaves))

    @staticmethod
    def from_json(data: dict[str, Any]) -> Space:
        return Space(tuple(Leaf(**with_tuples(leaf)) for leaf in data["leaves"]), with_tuples(data["nesting"]))

    def __str__(self) -> str:
        return str(self.join([str(leaf) for leaf in self.leaves]))


def with_tuples(value: Any) -> Any:
    """JSON data with a tuple in place of each list, so that a spec can be hashed and compared."""
    if isinstance(value, dict):
        return {key: with_tuples(part) for key, part in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list | tuple) else value


def is_a(thing: Any, *names: str) -> bool:
    """`isinstance` by class name, so that the classes of another Gymnasium, of the old Gym and of gymnax match too."""
    return any(cls.__name__ in names for cls in type(thing).__mro__)


def _read(space: Any, path: Path, role: str, leaves: list[Leaf]) -> Any:
    if is_a(space, "Dict"):
        keys = sorted(space.spaces, key=str)
        return "Dict", tuple((key, _read(space.spaces[key], (*path, key), role, leaves)) for key in keys)
    if is_a(space, "Tuple"):
        return "Tuple", tuple((i, _read(child, (*path, i), role, leaves)) for i, child in enumerate(space.spaces))
    kind = next((kind for kind in _KINDS if is_a(space, kind)), None)
    where = f"The {role} space" + (f", at {'.'.join(map(str, path))!r}," if path else "")
    if kind is None:
        raise SurefootError(
            f"{where} is a {type(space).__name__}, which Surefoot does not support. Wrap the environment so that it "
            f"uses {', '.join(_KINDS)}, Dict or Tuple: gymnasium.wrappers.TransformObservation can encode a part of "
            "an observation, and FilterObservation can leave it out."
        )
    low, high = _bounds(space, kind)
    if np.size(low) == 0:
        raise SurefootError(f"{where} has no entries. Remove it, or give it at least one.")
    leaf = Leaf(path, kind, tuple(map(int, space.shape)), np.dtype(space.dtype).name, _compact(low), _compact(high))
    if leaf.narrow_dtype == np.int32 and not _INT32.min <= min(leaf.lows) <= max(leaf.highs) <= _INT32.max:
        raise SurefootError(f"{where} has values that do not fit in 32 bits. Number them from zero.")
    leaves.append(leaf)
    return None


def _bounds(space: Any, kind: str) -> tuple[Any, Any]:
    if kind == "Box":
        return space.low, space.high
    if kind == "MultiBinary":
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    counts = np.asarray(space.n if kind == "Discrete" else space.nvec, np.int64)
    start = np.broadcast_to(getattr(space, "start", 0), counts.shape)
    return start, start + counts - 1


def _compact(bounds: Any) -> tuple[float, ...]:
    flat = np.ravel(bounds)
    return tuple((flat[:1] if np.all(flat == flat[0]) else flat).tolist())


def vector_space(size: int) -> Space:
    """A space of unbounded vectors, such as a network's features."""
    return Space((Leaf((), "Box", (size,), "float32", (-np.inf,), (np.inf,)),))
