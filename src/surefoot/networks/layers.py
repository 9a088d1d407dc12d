"""Layers that take any number of leading batch axes."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Activation = Literal["tanh", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus", "sigmoid"]
"""Each is the function of that name in `jax.nn`."""

_NARROW = 32


def initial_weight(shape: tuple[int, ...], gain: float, key: PRNGKeyArray) -> Array:
    """Random weights in which those into each output (the last axis) have norm `gain`."""
    if gain == 0:
        return jnp.zeros(shape)
    weight = jax.random.normal(key, shape)
    return gain * weight / jnp.sqrt(jnp.sum(weight**2, axis=range(len(shape) - 1)))


class Dense(eqx.Module):
    """An affine map."""

    weight: Float[Array, "in out"]
    bias: Float[Array, " out"]

    @staticmethod
    def make(inputs: int, outputs: int, *, gain: float = 1.0, key: PRNGKeyArray) -> "Dense":
        return Dense(initial_weight((inputs, outputs), gain, key), jnp.zeros(outputs))

    def __call__(self, x: Float[Array, "*batch in"]) -> Float[Array, "*batch out"]:
        inputs, outputs = self.weight.shape[-2:]
        product = _narrow_product if 1 < outputs < min(inputs, _NARROW) else jnp.matmul
        return product(x, self.weight) + self.bias


@jax.custom_jvp
def _narrow_product(x: Array, weight: Array) -> Array:
    """x @ weight, whose gradient for the weight is computed as its transpose.

    On the CPU, XLA is several times slower at a product that comes out tall and narrow than at a flat and wide one.
    """
    return x @ weight


@_narrow_product.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # The signs stop XLA from cancelling the transposes. (An optimization barrier there makes its compiler abort.)
    return jax.jvp(lambda x, weight: -(x @ (-weight.mT).mT), primals, tangents)


class MLP(eqx.Module):
    """Dense layers, each followed by the activation. With no layers it is the identity."""

    layers: tuple[Dense, ...]
    activation: Activation = eqx.field(static=True)

    def __init__(self, sizes: Sequence[int], activation: Activation = "tanh", *, key: PRNGKeyArray) -> None:
        gain = 1.0 if activation == "tanh" else math.sqrt(2)
        pairs = enumerate(itertools.pairwise(sizes))
        self.layers = tuple(Dense.make(*pair, gain=gain, key=jax.random.fold_in(key, i)) for i, pair in pairs)
        self.activation = activation

    def __call__(self, x: Float[Array, "*batch in"]) -> Float[Array, "*batch out"]:
        for layer in self.layers:
            x = getattr(jax.nn, self.activation)(layer(x))
        return x


class GRU(eqx.Module):
    """A gated recurrent unit (Cho et al., 2014). Its input projection is separate, to run on a whole sequence."""

    from_input: Dense
    from_memory: Dense

    def __init__(self, inputs: int, size: int, *, key: PRNGKeyArray) -> None:
        input_key, memory_key = jax.random.split(key)
        self.from_input = Dense.make(inputs, 3 * size, key=input_key)
        self.from_memory = Dense.make(size, 3 * size, key=memory_key)

    @property
    def size(self) -> int:
        return self.from_memory.weight.shape[-2]

    def __call__(self, drive: Float[Array, "*batch 3*size"], memory: Float[Array, "*batch size"]) -> Array:
        """The next memory, where `drive` is `from_input(x)`."""
        reset_x, keep_x, new_x = jnp.split(drive, 3, axis=-1)
        reset_h, keep_h, new_h = jnp.split(self.from_memory(memory), 3, axis=-1)
        # The gate starts out leaning towards keeping, so that early gradients reach several steps back.
        keep = jax.nn.sigmoid(keep_x + keep_h + 1.0)
        return keep * memory + (1 - keep) * jnp.tanh(new_x + jax.nn.sigmoid(reset_x + reset_h) * new_h)
