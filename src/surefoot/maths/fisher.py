"""Products with the Fisher matrix of a policy."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot.maths.average import Average
from surefoot.maths.conjugate_gradient import Product, Vector


def gauss_newton_product(distribution: Callable[[Vector], Any], params: Vector, average: Average) -> Product:
    """v → F·v = mean(Jᵀ·M·J·v), where J is the Jacobian of the distribution's parameters and M their Fisher matrix.

    Every product shares the one forward pass that is made here.
    """
    at_params, push = jax.linearize(distribution, params)
    pull = jax.linear_transpose(push, params)

    def product(vector: Vector) -> Vector:
        (share,) = pull(_weighted(at_params.fisher_product(push(vector)), average.weight))
        return average.total(share)

    return product


def _weighted(distribution: Any, weight: Array) -> Any:
    """The parameters of each distribution in a batch, times its weight."""
    if not getattr(distribution, "by_agent", False):
        return jax.tree.map(lambda part: jnp.expand_dims(weight, range(weight.ndim, part.ndim)) * part, distribution)
    sizes = [jax.tree.leaves(group)[0].shape[weight.ndim - 1] for group in distribution.parts]
    weights = jnp.split(weight, np.cumsum(sizes[:-1]).tolist(), axis=-1)
    return dataclasses.replace(distribution, parts=tuple(map(_weighted, distribution.parts, weights)))


def hessian_product(function: Callable[[Vector], Array], params: Vector) -> Product:
    """v → ∇²f·v. For the KL from a fixed old policy, at that policy, this is F·v as well."""
    return jax.linearize(jax.grad(function), params)[1]


def damped(product: Product, damping: float) -> Product:
    """v → (F + κI)·v."""
    return lambda vector: product(vector) + damping * vector
