"""A state as a plain list of arrays. Taking its modules apart and rebuilding them can cost more than an update."""

from collections.abc import Sequence
from typing import Any

import jax
from jaxtyping import Array

from surefoot import trees
from surefoot.experience.store import Store, without_rows, written


class Layout:
    """The index of each part of a state among its leaves."""

    def __init__(self, skeleton: Any) -> None:
        leaves, self._form = jax.tree.flatten(skeleton)
        places = self.state(range(len(leaves)))
        self._stores = [
            (jax.tree.leaves(store.rows), jax.tree.leaves(store.due), store.due_slots)
            for store in trees.find(places, Store)
        ]
        self.light: list[int] = jax.tree.leaves(without_rows(places))
        """The indices of the leaves that a step returns: all but the replay buffers' rows."""

    def state(self, leaves: Sequence[Any]) -> Any:
        return jax.tree.unflatten(self._form, leaves)

    def after_step(self, leaves: Sequence[Array], light: Sequence[Array]) -> list[Array]:
        return _replaced(leaves, self.light, light)

    def settled(self, leaves: list[Array]) -> list[Array]:
        """Apply the pending writes to the replay buffers, as `store.settled` does."""
        for rows, due, slots in self._stores:
            tables = written([leaves[i] for i in rows], [leaves[i] for i in due], leaves[slots])
            leaves = _replaced(leaves, rows, tables)
        return leaves


def _replaced(leaves: Sequence[Array], places: Sequence[int], others: Sequence[Array]) -> list[Array]:
    changed = list(leaves)
    for place, other in zip(places, others, strict=True):
        changed[place] = other
    return changed
