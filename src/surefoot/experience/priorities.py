"""Prioritised replay (Schaul et al., 2016): a priority for each slot of a replay buffer, and drawing by them."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar

_LEAST_ERROR = 1e-6


class Priorities(eqx.Module):
    """Each slot's (|TD error| + ε)^α, as of when it was last learned from; and the greatest so far."""

    values: Float[Array, "slot env"]
    greatest: Scalar

    @staticmethod
    def blank(slots: int, num_envs: int) -> "Priorities":
        return Priorities(jnp.zeros((slots, num_envs)), jnp.ones(()))

    def adding(self, slots: Int[Array, "time env"]) -> "Priorities":
        """New rows get the greatest priority, so that each is soon learned from. A slot past the end is dropped."""
        return Priorities(
            self.values.at[slots, jnp.arange(slots.shape[1])].set(self.greatest, mode="drop"), self.greatest
        )

    def after(self, slot: Array, env: Array, errors: Array, exponent: float) -> "Priorities":
        """With these rows' new TD errors. A row that was drawn several times keeps the largest."""
        new = (jnp.abs(errors) + _LEAST_ERROR) ** exponent
        values = self.values.at[slot, env].set(0.0, mode="drop").at[slot, env].max(new, mode="drop")
        return Priorities(values, jnp.maximum(self.greatest, new.max()))


def in_proportion(
    weights: Float[Array, " entry"], shape: tuple[int, int], key: PRNGKeyArray
) -> Int[Array, "batch row"]:
    """Batches of indices, drawn in proportion to `weights`. A batch has one from each equal slice of their total.

    The sum tree is built afresh from its leaves, so no rounding error builds up in it.
    """
    levels = [jnp.pad(weights, (0, 2 ** (len(weights) - 1).bit_length() - len(weights)))]
    while len(levels[-1]) > 1:
        levels.append(levels[-1][::2] + levels[-1][1::2])
    mass = (jnp.arange(shape[1]) + jax.random.uniform(key, shape)) / shape[1] * levels.pop()[0]
    node = jnp.zeros(shape, jnp.int32)
    for level in reversed(levels):
        left, right = level[2 * node], level[2 * node + 1]
        goes_right = (mass >= left) & (right > 0)  # Rounding must not lead to an entry of no weight.
        node, mass = 2 * node + goes_right, mass - goes_right * left
    return node


def importance_weights(priorities: Float[Array, "*batch row"], exponent: ArrayLike) -> Float[Array, "*batch row"]:
    """(n·P)^−β, over the largest in its minibatch."""
    return (priorities.min(axis=-1, keepdims=True) / priorities) ** exponent
