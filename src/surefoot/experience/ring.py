"""A small ring buffer of any rows, which one step can add to and then sample. `Replay` defers its writes instead."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from surefoot import trees


class Ring(eqx.Module):
    rows: PyTree = eqx.field(metadata=trees.stored_as(""))
    filled: Int[Array, ""]
    next: Int[Array, ""]

    @staticmethod
    def empty(like: PyTree, capacity: int) -> "Ring":
        """An empty ring for rows shaped as those of `like` are."""
        rows = jax.tree.map(lambda part: jnp.zeros((capacity, *part.shape[1:]), part.dtype), like)
        return Ring(rows, jnp.int32(0), jnp.int32(0))

    def adding(self, rows: PyTree, wanted: Bool[Array, " row"] | None = None) -> "Ring":
        wanted = jnp.ones(_length(rows), bool) if wanted is None else wanted
        capacity, rank, count = _length(self.rows), jnp.cumsum(wanted) - 1, wanted.sum(dtype="int32")
        slots = jnp.where(wanted & (rank >= count - capacity), (self.next + rank) % capacity, capacity)
        kept = jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), self.rows, rows)
        return Ring(kept, jnp.minimum(self.filled + count, capacity), (self.next + count) % capacity)

    def sample(self, shape: tuple[int, ...], key: PRNGKeyArray) -> PyTree:
        chosen = jax.random.randint(key, shape, 0, self.filled)
        return jax.tree.map(lambda part: part[chosen], self.rows)


def _length(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])
