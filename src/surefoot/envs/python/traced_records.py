"""The bytes of a simulator's records, on their way into traced code."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from surefoot.envs.batch import Leaves, Result, View
from surefoot.envs.simulator import EnvSpec, Records


class RecordBytes:
    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._layout, self._exact = (Records(spec, 1, exact=exact).table.dtype for exact in (False, True))

    def like(self, *batch: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*batch, self._layout.itemsize), np.uint8)

    def narrowed(self, raw: np.ndarray) -> np.ndarray:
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

    def read(self, raw: Array) -> tuple[View, Result]:
        def column(name: str) -> Array:
            fields: Any = self._layout.fields
            field, offset = fields[name][:2]
            shape, piece = (*raw.shape[:-1], *field.shape), raw[..., offset : offset + field.itemsize]
            if field.base.itemsize == 1:
                return piece.reshape(shape).astype(field.base)
            return jax.lax.bitcast_convert_type(piece.reshape(*shape, field.base.itemsize), field.base)

        def leaves(role: str) -> Leaves:
            return tuple(column(f"{role}{i}") for i in range(len(self._spec.observations.leaves)))

        mask, hints = column("mask") if self._spec.masked else None, column("hints") if self._spec.hint_size else None
        return View(leaves("observation"), mask, hints), Result(leaves("successor"), *map(column, Result._fields[1:]))
