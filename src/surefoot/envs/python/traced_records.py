"""The bytes of a simulator's records, on their way into traced code."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from surefoot.envs.batch import Leaves, Result, View
from surefoot.envs.simulator import EnvSpec, Records


class RecordBytes:
    """A record's 32-bit fields come first, and go as words: XLA is slow to put those together from bytes."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._layout, self._exact = (Records(spec, 1, exact=exact).table.dtype for exact in (False, True))
        self._fields: dict[str, Any] = dict(self._layout.fields or {})
        self._edge = min(offset for field, offset in self._fields.values() if field.base.itemsize == 1)

    def like(self, *batch: int) -> list[jax.ShapeDtypeStruct]:
        words, rest = self._edge // 4, self._layout.itemsize - self._edge
        return [jax.ShapeDtypeStruct((*batch, words), np.uint32), jax.ShapeDtypeStruct((*batch, rest), np.uint8)]

    def split(self, raw: np.ndarray) -> list[np.ndarray]:
        """Copies of the words, and of the other bytes."""
        raw = self._narrowed(raw)
        return [raw[..., : self._edge].copy().view(np.uint32), raw[..., self._edge :].copy()]

    def _narrowed(self, raw: np.ndarray) -> np.ndarray:
        """With origins, the simulator works at full precision. Subtract them, and cast for compiled code."""
        if not self._spec.origins:
            return raw
        exact = raw.view(self._exact)
        own, leaves = np.zeros(exact.shape, self._layout), range(len(self._spec.observations.leaves))
        others = [name for name in self._layout.names or () if not name.startswith(("observation", "successor"))]
        own[others] = exact[others]
        for role in ("observation", "successor"):
            for i, part in enumerate(self._spec.narrowed([exact[f"{role}{i}"] for i in leaves])):
                own[f"{role}{i}"] = part
        return own.view(np.uint8)

    def read(self, words: Array, rest: Array) -> tuple[View, Result]:
        def column(name: str) -> Array:
            field, offset = self._fields[name]
            shape = *words.shape[:-1], *field.shape
            if field.base.itemsize == 1:
                start = offset - self._edge
                return rest[..., start : start + field.itemsize].reshape(shape).astype(field.base)
            piece = words[..., offset // 4 : (offset + field.itemsize) // 4]
            return jax.lax.bitcast_convert_type(piece.reshape(shape), field.base)

        def leaves(role: str) -> Leaves:
            return tuple(column(f"{role}{i}") for i in range(len(self._spec.observations.leaves)))

        mask, hints = column("mask") if self._spec.masked else None, column("hints") if self._spec.hint_size else None
        return View(leaves("observation"), mask, hints), Result(leaves("successor"), *map(column, Result._fields[1:]))
