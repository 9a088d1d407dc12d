"""Advantages from the linear feature baseline of Duan et al. (2016), fitted to the very episodes that it judges."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot.maths.average import Average
from surefoot.maths.returns import discounted_sums, gae

_RIDGE = 1e-5


def linear_baseline(
    observation: Float[Array, "time episode entry"], returns: Float[Array, "time episode"], valid: Bool[Array, "..."]
) -> Float[Array, "time episode"]:
    """The ridge fit of `returns` on [o, o², τ, τ², τ³, 1], where o is clipped to ±10 and τ = t/100."""
    seen = jnp.clip(observation, -10, 10)
    time = jnp.arange(len(seen), dtype=seen.dtype)[:, None, None] / 100
    clock = jnp.broadcast_to(jnp.concatenate([time, time**2, time**3, time**0], axis=-1), (*valid.shape, 4))
    features = jnp.where(valid[..., None], jnp.concatenate([seen, seen**2, clock], axis=-1), 0).reshape(valid.size, -1)
    # A projection needs no weights, and so no solve of the normal equations, which are nearly singular.
    basis = jnp.linalg.qr(jnp.concatenate([features, _RIDGE**0.5 * jnp.eye(features.shape[1])]))[0][: valid.size]
    return (basis @ (jnp.where(valid, returns, 0).ravel() @ basis)).reshape(valid.shape)


def advantages(
    observation: Float[Array, "time episode entry"],
    reward: Float[Array, "time episode"],
    valid: Bool[Array, "time episode"],
    *,
    gamma: float,
    gae_lambda: float,
) -> Float[Array, "time episode"]:
    """GAE, standardised over the valid steps. Episodes begin at time 0, and are not bootstrapped at their end."""
    reward, last = jnp.where(valid, reward, 0), ~jnp.concatenate([valid[1:], jnp.zeros_like(valid[:1])])
    returns, average = discounted_sums(reward, jnp.where(last, 0.0, gamma)), Average(valid)
    value = linear_baseline(observation, returns, valid)
    found = gae(reward, value, jnp.roll(value, -1, axis=0), last, last, gamma=gamma, gae_lambda=gae_lambda)
    # Where the fit leaves only rounding, standardising would make a full-sized step of that.
    telling = average.moments(found)[1] > 1e-9 * average(returns**2)
    return jnp.where(valid & telling, average.standardise(found), 0)
