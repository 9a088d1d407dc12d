"""The policy that chooses a graph's edges: an LSTM over the path, as in MINERVA and MultiHop."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from surefoot.maths.dropout import dropout
from surefoot.networks.layers import Dense

Trail = tuple[Float[Array, "walk memory"], Float[Array, "walk memory"]]
"""The LSTM's hidden state and cell state."""


class WalkerNetwork(eqx.Module):
    """An edge's logit is z·[its label; its target], where z = W₂·relu(W₁·[entity; path; question])."""

    labels: Float[Array, "label size"]
    entities: Float[Array, "row size"] | None
    gates: Dense
    hidden: Dense
    head: Dense

    @staticmethod
    def make(labels: int, rows: int, size: int, memory_size: int, width: int, key: PRNGKeyArray) -> "WalkerNetwork":
        """A new network. If `rows` is 0, entities have no embeddings."""
        keys, edge = jax.random.split(key, 5), size * (2 if rows else 1)
        return WalkerNetwork(
            jax.random.normal(keys[0], (labels, size)) * 0.3,
            jax.random.normal(keys[1], (rows, size)) * 0.3 if rows else None,
            Dense.make(edge + memory_size, 4 * memory_size, key=keys[2]),
            Dense.make(edge + memory_size, width, gain=2**0.5, key=keys[3]),
            Dense.make(width, edge, gain=0.1, key=keys[4]),
        )

    def __call__(
        self,
        trail: Trail | None,
        label: Int[Array, " walk"],
        row: Int[Array, " walk"],
        asked: Int[Array, "#walk"],
        rate: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Trail, Float[Array, "walk edge"]]:
        """The LSTM state after one more edge, and z. With a key, the embeddings and z get dropout at this rate."""
        keys = (None, None) if key is None else jax.random.split(key)
        embedded = [self.labels[label], self.labels[jnp.broadcast_to(asked, label.shape)]]
        embedded += [] if self.entities is None else [self.entities[row]]
        came_by, question, *here = dropout(jnp.stack(embedded), rate, keys[0])
        output, cell = trail or (jnp.zeros((label.shape[0], len(self.gates.bias) // 4)),) * 2
        write, keep, show, new = jnp.split(self.gates(jnp.concatenate([came_by, *here, output], axis=1)), 4, axis=1)
        cell = jax.nn.sigmoid(keep + 1.0) * cell + jax.nn.sigmoid(write) * jnp.tanh(new)
        output = jax.nn.sigmoid(show) * jnp.tanh(cell)
        z = self.head(jax.nn.relu(self.hidden(jnp.concatenate([*here, output, question], axis=1))))
        return (output, cell), dropout(z, rate, keys[1])

    def logits(self, z: Array, label: Int[Array, "walk slot"], row: Int[Array, "walk slot"]) -> Array:
        size = self.labels.shape[1]
        by_label = _products(z[:, :size], self.labels, label)
        return by_label if self.entities is None else by_label + _products(z[:, size:], self.entities, row)


def _products(z: Array, table: Array, rows: Array) -> Array:
    """One matrix product with a small table is quicker than gathering its rows."""
    if len(table) <= 8 * rows.shape[1]:
        return jnp.take_along_axis(z @ table.T, rows, axis=1, mode="promise_in_bounds")
    return jnp.matvec(table.at[rows].get(mode="promise_in_bounds"), z)
