"""Splitting the variance of z·G, at one time, into what states, actions and the rest of the trajectory cause."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar


class Variances(NamedTuple):
    """The variance components, summed over the parameters. They are unbiased, so a small one may be negative."""

    state: Scalar
    action: Scalar
    trajectory: Scalar


def variance_parts(
    scores: Float[Array, "state action parameter"],
    returns: Float[Array, "state action continuation"],
    baseline: Float[Array, " state"],
) -> Variances:
    """Estimate them from nested samples. A sample mean's variance includes the level below, which is subtracted.

    `baseline` leaves each state's mean as it is, and only lowers the noise of the estimate.
    """
    _, actions, continuations = returns.shape
    value = returns.mean(axis=-1, keepdims=True)
    trajectory = jnp.mean(jnp.sum(scores**2, axis=-1) * returns.var(axis=-1, ddof=1))
    action = (scores * value).var(axis=1, ddof=1).sum(axis=-1).mean() - trajectory / continuations
    centred = scores * (value - baseline[:, None, None])
    within = centred.var(axis=1, ddof=1).sum(axis=-1).mean() / actions
    return Variances(centred.mean(axis=1).var(axis=0, ddof=1).sum() - within, action, trajectory)
