"""Backtracking along a step, and the rules for accepting a candidate."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Scalar, ScalarLike

from surefoot import trees
from surefoot.errors import SettingError, nearest
from surefoot.maths.conjugate_gradient import Vector

Acceptance = Literal["kl", "strict_kl", "ratio", "guarded_ratio"]


class Search(eqx.Module):
    """Where a search ended. If no candidate passed, `params` are the old ones, bit for bit, and `measured` is 0."""

    params: Vector
    accepted: Bool[Array, ""]
    backtracks: Int[Array, ""]
    """How many candidates were rejected."""
    fraction: Scalar
    measured: Any


def backtrack(
    params: Vector,
    step: Vector,
    measure: Callable[[Vector], Any],
    accepts: Callable[[Any, Scalar], Array],
    *,
    first: float = 1.0,
    shrink: float = 0.8,
    tries: int = 10,
) -> Search:
    """The first of `params + t·step`, for t = first·shrinkʲ, whose measurements are finite and accepted.

    `accepts(measured, t)` states the conditions for acceptance. A step of zero is not tried.
    """
    zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(measure, params))
    worth_trying = jnp.any(step != 0) & jnp.all(jnp.isfinite(step))

    def attempt(search: Search) -> Search:
        fraction = first * jnp.asarray(shrink, params.dtype) ** search.backtracks
        candidate = params + fraction * step
        measured = measure(candidate)
        finite = jnp.stack([jnp.isfinite(value).all() for value in jax.tree.leaves(measured)]).all()
        passed = Search(candidate, jnp.array(True), search.backtracks, fraction, measured)
        failed = Search(params, jnp.array(False), search.backtracks + 1, search.fraction, zeros)
        return trees.select(finite & accepts(measured, fraction), passed, failed)

    start = Search(params, jnp.array(False), jnp.array(0), jnp.zeros((), params.dtype), zeros)
    return jax.lax.while_loop(lambda at: worth_trying & ~at.accepted & (at.backtracks < tries), attempt, start)


def acceptable(rule: Acceptance, *, gain: Scalar, expected_gain: Scalar, kl: Scalar, max_kl: ScalarLike) -> Array:
    """Whether a candidate passes one of the published rules."""
    if rule not in get_args(Acceptance):
        raise SettingError(
            f"There is no acceptance rule {rule!r}. {nearest(str(rule), get_args(Acceptance))}", "accept"
        )
    lives_up = (gain > 0) & (expected_gain > 0) & (gain > 0.1 * expected_gain)
    return {
        "kl": (kl <= max_kl) & (gain >= 0),
        "strict_kl": (kl < max_kl) & (gain > 0),
        "ratio": lives_up,
        "guarded_ratio": lives_up & (kl < 1.5 * max_kl),
    }[rule]
