"""Means over a batch that may hold invalid entries and may be split over shards."""

from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar, Shaped

Tree = TypeVar("Tree")
TINY = 1e-18
"""Added to a divisor that has units. It is below any real quantity, and its square still fits in 32 bits."""


def over_shards(tree: Tree, axis_name: str | None) -> Tree:
    """The sum over the shards of a named axis. With no axis there is one shard."""
    return tree if axis_name is None else jax.lax.psum(tree, axis_name)


class Average(eqx.Module):
    """The mean over the valid entries of every shard. An empty batch has mean zero.

    To differentiate a mean, differentiate `share` and pass the result to `total`: the gradient of a collective would
    count each shard once for every other. For the same reason `shard_map` needs `check_vma=False`, or it sums the
    gradient of replicated parameters before `total` does.
    """

    weight: Float[Array, "*batch"]
    count: Scalar
    axis_name: str | None = eqx.field(static=True)

    def __init__(self, valid: Shaped[Array, "*batch"], axis_name: str | None = None) -> None:
        """`valid` is a flag for each entry, or a weight."""
        self.count = over_shards(jnp.sum(valid, dtype=float), axis_name)
        self.weight = valid / jnp.where(self.count > 0, self.count, 1)
        self.axis_name = axis_name

    def __call__(self, values: Float[Array, "*batch_and_more"]) -> Array:
        return self.total(self.share(values))

    def share(self, values: Float[Array, "*batch_and_more"]) -> Array:
        """This shard's part of the mean. Axes after the batch's own are kept."""
        rank = self.weight.ndim
        if values.shape[:rank] != self.weight.shape:
            raise ValueError(f"Cannot average values of shape {values.shape} over a batch of {self.weight.shape}.")
        return jnp.sum(self.weighted(values), axis=range(rank))

    def weighted(self, values: Float[Array, "*batch_and_more"]) -> Array:
        return self.weight.reshape(self.weight.shape + (1,) * (values.ndim - self.weight.ndim)) * values

    def part(self, span: slice) -> "Average":
        """The mean over a span of the batch's last axis. Its valid entries count alike."""
        return Average(self.weight[..., span] > 0, self.axis_name)

    def total(self, shares: Tree) -> Tree:
        """The sum of every shard's part."""
        return over_shards(shares, self.axis_name)

    def moments(self, values: Float[Array, "*batch_and_more"]) -> tuple[Array, Array]:
        """Mean and variance."""
        # The second pass removes the first one's rounding, so that constant values have no variance at all.
        mean = self(values)
        mean += self(values - mean)
        return mean, self((values - mean) ** 2)

    def extremes(self, values: Float[Array, "*batch_and_more"]) -> tuple[Array, Array]:
        """The minimum and maximum. An empty batch has the largest float as its minimum, and the reverse."""
        counts, axes = self.weighted(jnp.ones_like(values)) > 0, range(self.weight.ndim)
        largest = jnp.finfo(jnp.float32).max
        both = jnp.stack([jnp.max(sign * values, axes, initial=-largest, where=counts) for sign in (-1, 1)])
        both = both if self.axis_name is None else jax.lax.pmax(both, self.axis_name)
        return -both[0], both[1]

    def standardise(self, values: Float[Array, "*batch"], *, centre: bool = True) -> Float[Array, "*batch"]:
        """Zero mean and unit variance, so constant values become zeros. Without `centre`, a mean square of one."""
        if not centre:
            return values / (jnp.sqrt(self(values**2)) + TINY)
        mean, variance = self.moments(values)
        return (values - mean) / (jnp.sqrt(variance) + TINY)
