"""A narrow layer has a derivative rule of its own, which must agree with the plain product's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from surefoot.networks.layers import Dense

DERIVATIVES = {
    "forward": jax.jacfwd,
    "backward": jax.grad,
    "forward over backward": jax.hessian,
    "backward twice": lambda function: jax.jacrev(jax.grad(function)),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_the_derivatives_of_a_stack_of_narrow_layers_are_those_of_the_plain_product(name):
    draw = np.random.default_rng(0).standard_normal
    weight, bias, x = (draw(shape, np.float32) for shape in ((2, 3, 2), (2, 2), (2, 4, 3)))
    flat, unflatten = ravel_pytree((Dense(weight, bias), x))

    def derivative(apply):
        return jax.jit(DERIVATIVES[name](lambda at: jnp.sin(jax.vmap(apply)(*unflatten(at))).sum()))(flat)

    plain = derivative(lambda layer, x: x @ layer.weight + layer.bias)
    np.testing.assert_allclose(derivative(Dense.__call__), plain, atol=1e-5)
