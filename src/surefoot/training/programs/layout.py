"""A state as a plain list of arrays. Taking its modules apart and rebuilding them can cost more than an update."""

from collections.abc import Sequence
from typing import Any

import jax
from jaxtyping import Array

from surefoot import trees
from surefoot.experience.store import Store, settled, with_rows, without_rows
from surefoot.training.programs.packing import Packing


class Layout:
    """First come the rows of any replay buffers. The rest of the state is `light`, and may be packed."""

    def __init__(self, skeleton: Any, *, packed: bool) -> None:
        rows, self._rows_form = jax.tree.flatten(_rows(skeleton))
        light, self._light_form = jax.tree.flatten(without_rows(skeleton))
        self._tables, self.light = len(rows), Packing(light, apart=() if packed else range(len(light)))
        self.like = [*rows, *self.light.likes]
        self._written = jax.jit(self._written_rows, donate_argnums=0)

    def arrays(self, state: Any) -> list[Array]:
        return [*jax.tree.leaves(_rows(state)), *self.light.pack_now(jax.tree.leaves(without_rows(state)))]

    def state(self, arrays: Sequence[Array]) -> Any:
        return self._rebuilt(arrays, self.light.unpack_now(arrays[self._tables :]))

    def traced_state(self, arrays: Sequence[Array]) -> Any:
        return self._rebuilt(arrays, self.light.unpack(arrays[self._tables :]))

    def after_step(self, arrays: Sequence[Array], light: Sequence[Array]) -> list[Array]:
        return [*arrays[: self._tables], *light]

    def settled(self, arrays: list[Array]) -> list[Array]:
        """Apply the pending writes to the replay buffers."""
        rows, light = arrays[: self._tables], arrays[self._tables :]
        return [*self._written(rows, light), *light] if rows else light

    def _written_rows(self, rows: list[Array], light: list[Array]) -> list[Array]:
        return jax.tree.leaves(_rows(settled(self.traced_state([*rows, *light]))))

    def _rebuilt(self, arrays: Sequence[Array], light: Sequence[Array]) -> Any:
        tables = jax.tree.unflatten(self._rows_form, arrays[: self._tables])
        return with_rows(jax.tree.unflatten(self._light_form, light), tables)


def _rows(state: Any) -> list[Store]:
    """The state's stores, with nothing in them but their rows."""
    return [Store(store.rows, None, None, None) for store in trees.find(state, Store)]  # type: ignore[arg-type]
