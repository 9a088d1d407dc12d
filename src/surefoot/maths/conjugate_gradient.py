"""Solving H·x = g with nothing but products by H."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

Vector = Float[Array, " parameter"]
Product = Callable[[Vector], Vector]


class Solution(eqx.Module):
    """`x`, its product `H·x`, and the norm of what is left, `g − H·x`, as a fraction of the norm of `g`."""

    x: Vector
    product: Vector
    residual: Scalar


def conjugate_gradient(product: Product, target: Vector, *, steps: int) -> Solution:
    """At most `steps` iterations from zero. It stops early once solved, or where H is not positive."""
    # Solving for the unit vector makes the stopping rule, and so the direction, independent of the target's scale.
    norm = jnp.linalg.norm(target)
    unit = target / jnp.where(norm > 0, norm, 1.0)
    solved = 100 * jnp.finfo(unit.dtype).eps

    def unfinished(carry: tuple[Array, ...]) -> Array:
        step, positive, _, residual, _ = carry
        return (step < steps) & positive & (residual @ residual > solved**2)

    def iterate(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        step, _, x, residual, direction = carry
        image = product(direction)
        curvature, before = direction @ image, residual @ residual
        positive = curvature > 0
        length = jnp.where(positive, before / jnp.where(positive, curvature, 1.0), 0.0)
        residual = residual - length * image
        return step + 1, positive, x + length * direction, residual, residual + residual @ residual / before * direction

    start: tuple[Array, ...] = (jnp.array(0), jnp.array(True), jnp.zeros_like(unit), unit, unit)
    _, _, x, residual, _ = jax.lax.while_loop(unfinished, iterate, start)
    # The iteration keeps residual = g − H·x, so H·x costs no further product.
    return Solution(norm * x, norm * (unit - residual), jnp.linalg.norm(residual))
