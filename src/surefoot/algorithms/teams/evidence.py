"""What each member of a population has scored itself, over the generations for which it has stayed unchanged.

One generation's fitness is noisy, and children inherit their lineage. Judged by those alone, the best member is sooner
or later lost to a luckier one.
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

_GENERATIONS = 30
"""Older scores are dropped, because the normaliser and any teammates have changed since."""
_STANDARD_ERRORS = 3


class Evidence(eqx.Module):
    fitness: Float[Array, "member generation"]
    """The latest comes first."""
    count: Int[Array, " member"]
    """How many of those are the member's own."""

    @staticmethod
    def none(*shape: int) -> "Evidence":
        return Evidence(jnp.zeros((*shape, _GENERATIONS)), jnp.zeros(shape, jnp.int32))

    def including(self, fitness: Float[Array, "... member"]) -> "Evidence":
        fitness = jnp.concatenate([fitness[..., None], self.fitness[..., :-1]], axis=-1)
        return Evidence(fitness, jnp.minimum(self.count + 1, _GENERATIONS))

    def passed_on(self, parent: Int[Array, " member"], unchanged: Bool[Array, " member"]) -> "Evidence":
        """The next generation's. Only an exact copy keeps its parent's."""
        return Evidence(self.fitness[parent], jnp.where(unchanged, self.count[parent], 0))

    @property
    def champion(self) -> Int[Array, "..."]:
        """The member with the best lower confidence bound on its mean fitness. With no noise, that is the fittest."""
        own, count = jnp.arange(_GENERATIONS) < self.count[..., None], jnp.maximum(self.count, 1)
        mean = self.fitness.sum(axis=-1, where=own) / count
        squares = jnp.sum((self.fitness - mean[..., None]) ** 2, axis=(-2, -1), where=own)
        pooled_variance = squares / jnp.maximum((count - 1).sum(axis=-1), 1)
        return (mean - _STANDARD_ERRORS * jnp.sqrt(pooled_variance[..., None] / count)).argmax(axis=-1)
