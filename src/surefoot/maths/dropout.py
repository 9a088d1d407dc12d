"""Dropout of features, and action dropout."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

_LEVELS = 256


def dropout(x: Array, rate: float, key: PRNGKeyArray | None) -> Array:
    """Inverted dropout. Without a key, nothing is dropped."""
    if key is None or not rate:
        return x
    level = min(round(rate * _LEVELS), _LEVELS - 1)  # A byte for each draw is much quicker than a float.
    return jnp.where(jax.random.bits(key, x.shape, jnp.uint8) >= level, x * (_LEVELS / (_LEVELS - level)), 0)


def drop_actions(
    logits: Float[Array, "... action"], allowed: Bool[Array, "... action"], rate: float, key: PRNGKeyArray
) -> Float[Array, "... action"]:
    """The logits to sample from: the policy's over the kept actions, or if none is kept, uniform over the allowed."""
    kept = allowed & (jax.random.bits(key, logits.shape, jnp.uint16).astype(jnp.int32) >= round(rate * 2**16))
    none = ~kept.any(axis=-1, keepdims=True)
    return jnp.where(kept, logits, jnp.where(none & allowed, 0.0, -jnp.inf))
