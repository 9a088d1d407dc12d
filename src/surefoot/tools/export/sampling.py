"""Sampling inside an exported file, which has no PRNG keys: each action uses a row of standard normal draws."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot.maths.distributions import Categorical, Joint

NOISE = "sampling/noise"
"""The name of the noise: an input while the file is checked, and then the output of a random operator."""


class Draws:
    """Samples each part of a distribution from the next columns of `normal`, in the per-row `shapes` of its noise.

    Without `normal` it records those shapes, and samples with zeros.
    """

    def __init__(self, normal: Float[Array, "row draw"] | None = None, shapes: Sequence[tuple[int, ...]] = ()) -> None:
        self._normal, self.shapes, self._parts = normal, list(shapes), 0

    def __call__(self, distribution: Any) -> Any:
        return distribution.shape_noise(self._noise(distribution))

    def _noise(self, distribution: Any) -> Any:
        if isinstance(distribution, Joint):
            return tuple(map(self._noise, distribution.parts))
        if self._normal is None:
            self.shapes.append((like := distribution.noise(jax.random.key(0))).shape[1:])
            return jnp.zeros_like(like)
        start, shape = sum(map(math.prod, self.shapes[: self._parts])), self.shapes[self._parts]
        noise = self._normal[:, start : start + math.prod(shape)].reshape(self._normal.shape[0], *shape)
        self._parts += 1
        if isinstance(distribution, Categorical):  # It needs Gumbel noise.
            return -jnp.log(-jnp.log(jnp.clip((1 + jax.lax.erf(noise / math.sqrt(2))) / 2, 1e-30, 1 - 1e-7)))
        return noise


def with_random_operator(model: Any) -> Any:
    """The ONNX `model`, drawing its own noise for as many rows as its first input has."""
    from onnx import TensorProto, helper

    graph = model.graph
    *_, noise = graph.input
    width = helper.make_tensor("width", TensorProto.INT64, [1], [noise.type.tensor_type.shape.dim[1].dim_value])
    nodes = [
        helper.make_node("Shape", [graph.input[0].name], ["sampling/rows"], end=1),
        helper.make_node("Constant", [], ["sampling/width"], value=width),
        helper.make_node("Concat", ["sampling/rows", "sampling/width"], ["sampling/shape"], axis=0),
        helper.make_node("ConstantOfShape", ["sampling/shape"], ["sampling/zeros"]),
        helper.make_node("RandomNormalLike", ["sampling/zeros"], [NOISE]),
    ]
    graph.input.remove(noise)
    for node in reversed(nodes):
        graph.node.insert(0, node)
    return model
