"""Running mean and variance."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from surefoot.maths.average import Average


class Moments(eqx.Module):
    """The mean and variance of everything seen so far. Before anything is seen they are 0 and 1."""

    count: Scalar
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "Moments":
        return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def including(self, values: Float[Array, "*batch_and_shape"], average: Average) -> "Moments":
        """The moments once a batch is added."""
        return self.merged(average.count, *average.moments(values))

    def pooled(self, others: "Moments") -> "Moments":
        """These with a batch of other moments."""
        average = Average(others.count)
        mean, between = average.moments(others.mean)
        return self.merged(average.count, mean, between + average(others.variance))

    def merged(self, more: Array | float, mean: Array, variance: Array | float) -> "Moments":
        """With `more` values of that mean and variance (the pairwise update of Chan, Golub and LeVeque)."""
        count = self.count + more
        new = more / jnp.maximum(count, 1)
        shift = mean - self.mean
        return Moments(
            count, self.mean + new * shift, (1 - new) * self.variance + new * variance + new * (1 - new) * shift**2
        )
