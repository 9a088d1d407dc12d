"""Small arrays joined into a few flat ones.

Each array that enters or leaves a program costs some microseconds. But each that a program unpacks takes some
milliseconds to compile, so packing pays only for programs that are short and run very often.
"""

import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

_MOST_PACKED = 2**14
"""Copying more entries than this takes longer than passing them as an array of their own."""


class Place(NamedTuple):
    """Which of the packed arrays holds an array; and where in it that starts, unless it is alone there."""

    slot: int
    start: int | None = None
    shape: tuple[int, ...] = ()

    def read(self, packed: Any) -> Any:
        array = packed[self.slot]
        if self.start is None:
            return array
        stop = self.start + math.prod(self.shape)
        if isinstance(array, np.ndarray):
            return array[self.start : stop].reshape(self.shape)
        return jax.lax.reshape(jax.lax.slice(array, (self.start,), (stop,)), self.shape)


class Packing:
    """Joins the small arrays of each dtype, but for those at the indices `apart`. `likes` gives shapes and dtypes."""

    def __init__(self, likes: Sequence[Any], apart: Container[int] = ()) -> None:
        groups = dict[Any, list[int]]()
        for i, like in enumerate(likes):
            joins = like.size <= _MOST_PACKED and isinstance(like.dtype, np.dtype) and i not in apart
            groups.setdefault(like.dtype.name if joins else i, []).append(i)
        self._groups, self.likes, places = list(groups.values()), list[Any](), {}
        for slot, group in enumerate(self._groups):
            starts = np.cumsum([0, *(likes[i].size for i in group)]).tolist()
            self.likes.append(
                jax.ShapeDtypeStruct((starts[-1],), likes[group[0]].dtype) if group[1:] else likes[group[0]]
            )
            for i, start in zip(group, starts, strict=False):
                places[i] = Place(slot, start, likes[i].shape) if group[1:] else Place(slot)
        self.places = [places[i] for i in range(len(likes))]

    def __len__(self) -> int:
        return len(self._groups)

    def pack(self, arrays: Sequence[Any]) -> list[Any]:
        """In traced code."""

        def joined(parts: list[Any]) -> jax.Array:
            return jax.lax.concatenate([jax.lax.reshape(part, (np.size(part),)) for part in parts], 0)

        return [joined([arrays[i] for i in own]) if own[1:] else arrays[own[0]] for own in self._groups]

    def unpack(self, packed: Sequence[Any]) -> list[Any]:
        """In traced code, or of NumPy's arrays."""
        return [place.read(packed) for place in self.places]

    def pack_now(self, arrays: Sequence[Any]) -> list[jax.Array]:
        """Outside traced code, where `pack` would compile a program for each shape."""
        return jax.device_put(
            [np.concatenate([np.ravel(arrays[i]) for i in own]) if own[1:] else arrays[own[0]] for own in self._groups]
        )

    def unpack_now(self, packed: Sequence[jax.Array]) -> list[jax.Array]:
        joined = [np.asarray(array) if own[1:] else array for own, array in zip(self._groups, packed, strict=True)]
        return jax.device_put(self.unpack(joined))
