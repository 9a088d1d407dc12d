"""Running statistics: mean and variance, and lowest and highest."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

from surefoot.maths.average import TINY, Average


class Moments(eqx.Module):
    """The mean and variance of everything seen so far. Before anything is seen they are 0 and 1."""

    count: Scalar
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "Moments":
        return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    @property
    def std(self) -> Float[Array, "*shape"]:
        """The standard deviation, with a floor that grows with the mean so that rounding error is not magnified."""
        return jnp.sqrt(self.variance) + 1e-6 * jnp.abs(self.mean) + TINY

    @property
    def has_magnitude(self) -> Bool[Array, "*shape"]:
        """Whether anything but zeros has been seen."""
        return (self.count > 0) & (self.variance + self.mean**2 > 0)

    @property
    def magnitude(self) -> Float[Array, "*shape"]:
        """The root mean square, or 1 until there is one."""
        return jnp.sqrt(jnp.where(self.has_magnitude, self.variance + self.mean**2, 1.0))

    def conversion_to(self, later: "Moments") -> Float[Array, "*shape"]:
        """The factor that turns multiples of this magnitude into multiples of a later one; 1 if there was none."""
        return jnp.where(self.has_magnitude, self.magnitude / later.magnitude, 1.0)

    def including(self, values: Float[Array, "*batch_and_shape"], average: Average) -> "Moments":
        """The running mean and variance, updated with a batch."""
        return self.merged(average.count, *average.moments(values))

    def pooled(self, others: "Moments") -> "Moments":
        """These statistics, merged with a batch of others."""
        average = Average(others.count)
        mean, between = average.moments(others.mean)
        return self.merged(average.count, mean, between + average(others.variance))

    def merged(self, more: Array | float, mean: Array, variance: Array | float) -> "Moments":
        """Merge in `more` values of that mean and variance (the pairwise update of Chan, Golub and LeVeque)."""
        count = self.count + more
        new = more / jnp.maximum(count, 1)
        shift = mean - self.mean
        return Moments(
            count, self.mean + new * shift, (1 - new) * self.variance + new * variance + new * (1 - new) * shift**2
        )


class Extent(eqx.Module):
    """The lowest and the highest of everything seen so far. Before anything is seen, the lowest is the higher."""

    lowest: Float[Array, "*shape"]
    highest: Float[Array, "*shape"]

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "Extent":
        largest = jnp.full(shape, jnp.finfo(jnp.float32).max, float)
        return Extent(largest, -largest)

    @property
    def width(self) -> Float[Array, "*shape"]:
        return jnp.maximum(self.highest, self.lowest) - self.lowest

    def including(self, values: Float[Array, "*batch_and_shape"], average: Average) -> "Extent":
        lowest, highest = average.extremes(values.astype(float))
        return Extent(jnp.minimum(self.lowest, lowest), jnp.maximum(self.highest, highest))

    def pooled(self, others: "Extent") -> "Extent":
        """This range, merged with a batch of others."""
        batch = range(others.lowest.ndim - self.lowest.ndim)
        return Extent(
            jnp.minimum(self.lowest, others.lowest.min(batch)), jnp.maximum(self.highest, others.highest.max(batch))
        )
