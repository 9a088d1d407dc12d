"""Importance weights along episodes, and drawing rows by weight."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

_LARGEST_LOG_WEIGHT = 30.0


def importance_weights(
    log_ratio: Float[Array, "time episode"],
    live: Bool[Array, "time episode"],
    *,
    per_decision: bool = True,
    normalise: bool = True,
) -> Float[Array, "time episode"]:
    """Each live step's product of ratios so far, or else its episode's. If normalised, they sum to 1 at each time."""
    log_ratio = jnp.where(live, log_ratio, 0.0)
    log_weight = jnp.cumsum(log_ratio, axis=0) if per_decision else jnp.broadcast_to(log_ratio.sum(axis=0), live.shape)
    if normalise:
        return jnp.where(live, jax.nn.softmax(log_weight, axis=1, where=live), 0.0)
    return jnp.where(live, jnp.exp(jnp.minimum(log_weight, _LARGEST_LOG_WEIGHT)), 0.0)


def subsample(
    mass: Float[Array, " row"], count: int, key: PRNGKeyArray
) -> tuple[Int[Array, " count"], Float[Array, " count"]]:
    """Rows drawn in proportion to `mass`, and factors with which a sum over them is unbiased for the sum over all.

    The draws are evenly spaced, so they vary less than independent ones. If there is room for every row, each is taken
    once. A factor is 0 where there is no mass.
    """
    if count >= len(mass):
        return jnp.arange(len(mass)), (mass > 0).astype(float)
    ends = jnp.cumsum(mass)
    points = ends[-1] * (jnp.arange(count) + jax.random.uniform(key)) / count
    rows = jnp.minimum(jnp.searchsorted(ends, points, side="right"), len(mass) - 1)
    drawn = mass[rows]
    return rows, jnp.where(drawn > 0, ends[-1] / (count * jnp.where(drawn > 0, drawn, 1.0)), 0.0)
