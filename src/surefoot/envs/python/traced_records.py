"""A simulator's records, on their way into traced code."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from surefoot.envs.batch import Result, View
from surefoot.envs.simulator import EnvSpec, Records


class RecordBytes:
    """The bytes of the small fields go as one array, and then each leaf of the observation and of the successor.

    XLA compiles the kernels of like leaves once, but not if each is cut from its own place in the bytes.
    """

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._layout, self._exact = (Records(spec, 1, exact=exact).table.dtype for exact in (False, True))
        self._fields: dict[str, Any] = dict(self._layout.fields or {})
        self._leaves = [name for name in self._fields if name.startswith(("observation", "successor"))]
        self._start = self._fields["reward"][1]

    def like(self, *batch: int) -> list[jax.ShapeDtypeStruct]:
        small = jax.ShapeDtypeStruct((*batch, self._layout.itemsize - self._start), np.uint8)
        leaves = (self._layout[name] for name in self._leaves)
        return [small, *(jax.ShapeDtypeStruct((*batch, *leaf.shape), leaf.base) for leaf in leaves)]

    def split(self, raw: np.ndarray) -> list[np.ndarray]:
        """Copies of the parts of the records whose bytes these are."""
        raw = self._narrowed(raw)
        table = raw.view(self._layout)[..., 0]
        return [raw[..., self._start :].copy(), *(table[name].copy() for name in self._leaves)]

    def read(self, parts: Sequence[Array]) -> tuple[View, Result]:
        small, *leaves = parts

        def column(name: str) -> Array:
            field, offset = self._fields[name]
            shape, start = (*small.shape[:-1], *field.shape), offset - self._start
            piece = small[..., start : start + field.itemsize]
            if field.base.itemsize == 1:
                return piece.reshape(shape).astype(field.base)
            return jax.lax.bitcast_convert_type(piece.reshape(*shape, field.base.itemsize), field.base)

        observation, successor = tuple(leaves[: len(leaves) // 2]), tuple(leaves[len(leaves) // 2 :])
        mask, hints = column("mask") if self._spec.masked else None, column("hints") if self._spec.hint_size else None
        return View(observation, mask, hints), Result(successor, *map(column, Result._fields[1:]))

    def _narrowed(self, raw: np.ndarray) -> np.ndarray:
        """With origins, the simulator works at full precision. Subtract them, and cast for compiled code."""
        if not self._spec.origins:
            return raw
        exact = raw.view(self._exact)
        own, leaves = np.zeros(exact.shape, self._layout), range(len(self._spec.observations.leaves))
        others = [name for name in self._fields if name not in self._leaves]
        own[others] = exact[others]
        for role in ("observation", "successor"):
            for i, part in enumerate(self._spec.narrowed([exact[f"{role}{i}"] for i in leaves])):
                own[f"{role}{i}"] = part
        return own.view(np.uint8)
