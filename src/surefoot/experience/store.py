"""Arrays that are too large to copy at every update."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from surefoot import trees

State = TypeVar("State")


class Store(eqx.Module):
    """A table shaped (slot, environment), which an algorithm's `step` only reads.

    The step leaves what it would write as `due`, and the training loop writes that in place before the next step. So
    the table is never copied, and a step that fails or is interrupted has not touched it. Writing twice is harmless.
    """

    rows: PyTree
    due: PyTree
    """The rows that are waiting to be written, shaped (time, environment)."""
    due_slots: Int[Array, "time env"]
    """The slot for each of those rows. A slot past the end means that it is dropped."""
    used: Int[Array, ""]
    """Every slot from this one on is still blank, and so is left out of a checkpoint."""

    @staticmethod
    def blank(like: PyTree, slots: int) -> "Store":
        """An empty table, which is written a block shaped `like` at a time."""
        rows = jax.tree.map(lambda part: jnp.zeros((slots, *part.shape[1:]), part.dtype), like)
        due = jax.tree.map(jnp.zeros_like, like)
        return Store(rows, due, jnp.full(jax.tree.leaves(like)[0].shape[:2], slots, jnp.int32), jnp.int32(0))

    @property
    def slots(self) -> int:
        return len(jax.tree.leaves(self.rows)[0])

    def ordering(self, block: PyTree, index: Int[Array, "time env"], wanted: Array) -> "Store":
        """Queue the `wanted` entries of `block` for writing. `index` grows without bound, and wraps round the ring."""
        slots = index % self.slots
        used = jnp.max(slots + 1, where=wanted, initial=self.used)
        return Store(self.rows, block, jnp.where(wanted, slots, self.slots), used)

    def at(self, index: Array, env: Array) -> PyTree:
        return jax.tree.map(lambda part: part.at[index % self.slots, env].get(mode="promise_in_bounds"), self.rows)


def settled(state: State) -> State:
    """`state`, with what was due written in place. The arrays of its old stores are gone afterwards."""
    return trees.replace(
        state, Store, lambda old: dataclasses.replace(old, rows=written(old.rows, old.due, old.due_slots))
    )


@partial(jax.jit, donate_argnums=0)
def written(rows: PyTree, due: PyTree, slots: Array) -> PyTree:
    """`rows`, with `due` written in place."""
    if slots.ndim > 2:  # The stores of several seeds, stacked.
        return jax.vmap(written)(rows, due, slots)
    env = jnp.arange(slots.shape[1])
    return jax.tree.map(lambda table, block: table.at[slots, env].set(block, mode="drop"), rows, due)


def without_rows(state: State) -> State:
    """What a compiled program should return of a state: handing a table back would copy it."""
    return trees.replace(state, Store, lambda store: dataclasses.replace(store, rows=None))


def with_rows(state: State, source: State) -> State:
    """The inverse of `without_rows`."""
    tables = (store.rows for store in trees.find(source, Store))
    return trees.replace(state, Store, lambda store: dataclasses.replace(store, rows=next(tables)))


def trimmed(state: State) -> State:
    """`state` for saving, without its blank slots. On the CPU nothing is copied."""

    def trim(store: Store) -> Store:
        used = int(store.used)
        return dataclasses.replace(store, rows=jax.tree.map(lambda rows: np.asarray(rows)[:used], store.rows))

    return trees.replace(state, Store, trim)


def restore_blanks(arrays: dict[str, np.ndarray], skeleton: Any) -> None:
    """Give the saved arrays of a `trimmed` state their blank slots again."""
    whole: Mapping[str, Any] = trees.named_arrays(skeleton)
    for name in (whole.keys() - trees.named_arrays(without_rows(skeleton)).keys()) & arrays.keys():
        if (missing := len(whole[name]) - len(arrays[name])) > 0:
            arrays[name] = np.pad(arrays[name], [(0, missing)] + [(0, 0)] * (arrays[name].ndim - 1))
