"""Advantages and returns. Time is the leading axis; any further axes are independent trajectories."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, ScalarLike


def gae(
    reward: Float[Array, " time *env"],
    value: Float[Array, " time *env"],
    next_value: Float[Array, " time *env"],
    terminated: Bool[Array, " time *env"],
    truncated: Bool[Array, " time *env"],
    *,
    gamma: ScalarLike,
    gae_lambda: ScalarLike,
) -> Float[Array, " time *env"]:
    """Generalised advantages (Schulman et al., 2016). `next_value` is taken before any reset.

    With `gae_lambda=1` this is the discounted return, bootstrapped at cuts, less `value`.
    """
    shapes = {array.shape for array in (reward, value, next_value, terminated, truncated)}
    if len(shapes) > 1:
        raise ValueError(f"gae takes arrays of one shape, but got {sorted(shapes)}.")
    # A time limit ends the episode but not the task, so only termination drops the bootstrap.
    td_error = reward + gamma * jnp.where(terminated, 0.0, next_value) - value
    return discounted_sums(td_error, jnp.where(terminated | truncated, 0.0, gamma * gae_lambda))


def discounted_sums(terms: Float[Array, " time *env"], discount: Float[Array, " time *env"]) -> Array:
    """S_t = terms_t + discount_t·S_{t+1}, with nothing after the last step."""

    def look_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        term, weight = step
        total = term + weight * later
        return total, total

    return jax.lax.scan(look_back, jnp.zeros_like(terms[0]), (terms, discount), reverse=True)[1]


def n_step_return(
    signals: Float[Array, "n *batch signal"],
    terminated: Bool[Array, " n *batch"],
    taken: Bool[Array, " n *batch"],
    *,
    gamma: float,
) -> tuple[Float[Array, "*batch signal"], Float[Array, "*batch"], Int[Array, "*batch"]]:
    """Over the m steps that were `taken`, up to and including a termination: Σγᵏ·signal, γᵐ·(1 − terminated), and m."""
    total, discount = signals[0], jnp.where(terminated[0], 0.0, gamma)
    going, count = ~terminated[0], jnp.ones(discount.shape, jnp.int32)
    for k in range(1, len(signals)):
        counts = going & taken[k]
        total += jnp.where(counts[..., None], discount[..., None] * signals[k], 0.0)
        discount = jnp.where(counts, jnp.where(terminated[k], 0.0, gamma * discount), discount)
        going, count = counts & ~terminated[k], count + counts
    return total, discount, count
