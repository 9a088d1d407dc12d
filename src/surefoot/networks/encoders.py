"""From a normalised observation, in any space, to one vector of features."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Num, PRNGKeyArray, PyTree

from surefoot import own_code
from surefoot.envs.batch import Leaves
from surefoot.envs.goals import subtractable_goals
from surefoot.envs.spaces import Leaf, Space
from surefoot.errors import SurefootError
from surefoot.networks.layers import initial_weight
from surefoot.networks.own import Fixed, partition

# (channels, kernel, stride). The first is the network of Mnih et al. (2015), which needs 36 pixels a side.
_LARGE_IMAGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_IMAGE = ((16, 3, 2), (32, 3, 2))
_LARGE_SIDE, _PIXELS_AT_ONCE = 64, 16 * 84 * 84 * 4


def as_floats(leaf: Leaf, part: Array) -> Array:
    """An image's bytes scaled to [0, 1]; discrete entries one-hot, side by side; anything else as it is."""
    if leaf.is_image:
        return _intensities(part)
    if leaf.kind in ("Box", "MultiBinary"):
        return part.astype(float)
    entry = np.repeat(np.arange(leaf.size), leaf.nvec)
    value = np.concatenate([low + np.arange(count) for low, count in zip(leaf.low.flat, leaf.nvec, strict=True)])
    return (_flatten(part, len(leaf.shape))[..., entry] == value.astype(np.int32)).astype(float)


class Convolution(eqx.Module):
    """A convolution without padding, then ReLU, on images with their channels last. They may be bytes."""

    weight: Float[Array, "height width in out"]
    bias: Float[Array, " out"]
    stride: int = eqx.field(static=True)

    def __call__(self, image: Num[Array, "batch height width in"]) -> Array:
        # Patches times a matrix: inside a loop on the CPU, XLA's own convolution has a gradient many times slower.
        # Squares of pixels that always stay together are moved into the channels first, so that fewer are copied.
        side = math.gcd(len(self.weight), self.stride)
        image, weight = _squares_as_channels(image, side), _squares_as_channels(jnp.moveaxis(self.weight, 3, 0), side)
        kernel, stride = weight.shape[1], self.stride // side
        for axis in (2, 1):
            span = image.shape[axis] - kernel + 1
            shifts = [jax.lax.slice_in_dim(image, start, start + span, stride, axis) for start in range(kernel)]
            image = jnp.concatenate(shifts, axis=-1)
        # With one row for each patch, XLA sums the bias's gradient several times faster.
        patches = _intensities(image).reshape(-1, image.shape[-1])
        return jax.nn.relu(patches @ weight.reshape(len(weight), -1).T + self.bias).reshape(*image.shape[:-1], -1)


class StandardEncoder(eqx.Module):
    """Concatenates every leaf as floats, with images passed through convolutions first.

    With `goal_distances`, the absolute values of the desired goal's entries follow. That goal should be a relative one.
    """

    convolutions: tuple[tuple[Convolution, ...], ...]
    space: Space = eqx.field(static=True)
    goal_distances: bool = eqx.field(static=True)

    def __init__(self, space: Space, *, goal_distances: bool = False, key: PRNGKeyArray) -> None:
        self.space, self.goal_distances = space, goal_distances
        self.convolutions = tuple(
            _convolutions(leaf, jax.random.fold_in(key, i)) if leaf.is_image else ()
            for i, leaf in enumerate(space.leaves)
        )

    def __call__(self, observation: Leaves) -> Float[Array, "*batch feature"]:
        batch, features = batch_shape(self.space, observation), []
        for leaf, layers, part in zip(self.space.leaves, self.convolutions, observation, strict=True):
            x = _convolved(leaf, layers, part) if layers else as_floats(leaf, part)
            features.append(x.reshape(*batch, -1))
        if self.goal_distances and (goals := subtractable_goals(self.space)):
            features.append(abs(features[goals[0]]))
        return jnp.concatenate(features, axis=-1)


class OwnEncoder(eqx.Module):
    """The user's Equinox network, called on one observation at a time, nested as the environment nests it."""

    weights: PyTree
    fixed: Fixed = eqx.field(static=True)
    space: Space = eqx.field(static=True)

    def __init__(self, given: Any, space: Space, *, key: PRNGKeyArray) -> None:
        network = given if isinstance(given, eqx.Module) else _make_network(given, space, key)
        self.weights, self.fixed = partition(network, "encoder")
        self.space = space

    def __call__(self, observation: Leaves) -> Float[Array, "*batch feature"]:
        network, space = eqx.combine(self.weights, self.fixed.tree), self.space

        def one(*parts: Array) -> Array:
            features = network(space.join([as_floats(*pair) for pair in zip(space.leaves, parts, strict=True)]))
            if not eqx.is_array(features):
                raise SurefootError(f"The encoder must return one array of features, not {type(features).__name__}.")
            return jnp.ravel(features)

        rows = [part.reshape(-1, *leaf.shape) for leaf, part in zip(space.leaves, observation, strict=True)]
        return jax.vmap(one)(*rows).reshape(*batch_shape(space, observation), -1)


def make_encoder(
    given: Any, space: Space, *, goal_distances: bool = False, key: PRNGKeyArray
) -> StandardEncoder | OwnEncoder:
    if given is None:
        return StandardEncoder(space, goal_distances=goal_distances, key=key)
    return OwnEncoder(given, space, key=key)


def feature_size(encoder: StandardEncoder | OwnEncoder) -> int:
    observation = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.narrow_dtype) for leaf in encoder.space.leaves)
    return jax.eval_shape(lambda network, given: network(given), encoder, observation).shape[-1]


def _make_network(factory: Any, space: Space, key: PRNGKeyArray) -> Any:
    if not own_code.takes(factory, space, key=key):
        raise SurefootError(
            "encoder must be an Equinox network, or a class or function that makes one when it is called as "
            "encoder(observation_space, key=key)."
        )
    return factory(space.to_gymnasium(), key=key)


def batch_shape(space: Space, observation: Leaves) -> tuple[int, ...]:
    return observation[0].shape[: observation[0].ndim - len(space.leaves[0].shape)]


def _flatten(array: Array, axes: int) -> Array:
    return array.reshape(*array.shape[: array.ndim - axes], -1)


def has_large_images(space: Space) -> bool:
    return any(leaf.is_image and min(leaf.shape[i] for i in leaf.pixel_axes) >= _LARGE_SIDE for leaf in space.leaves)


def _convolved(leaf: Leaf, layers: tuple[Convolution, ...], part: Array) -> Array:
    def through(images: Array) -> Array:
        x = _channels_last(leaf, images)
        for layer in layers:
            x = layer(x)
        return x

    images, at_once = part.reshape(-1, *leaf.shape), max(1, _PIXELS_AT_ONCE // leaf.size)
    if jax.default_backend() != "cpu" or not isinstance(count := images.shape[0], int) or count <= 2 * at_once:
        return through(images)
    # A few images' patches fit the processor's cache. For a gradient they are made again, not kept.
    one = jax.checkpoint(
        lambda image: through(image)[0], policy=jax.checkpoint_policies.dots_saveable, prevent_cse=False
    )
    return jax.lax.map(one, images, batch_size=at_once)


def _intensities(pixels: Array) -> Array:
    return pixels / jnp.float32(255) if pixels.dtype == np.uint8 else pixels.astype(float)


def _squares_as_channels(images: Array, side: int) -> Array:
    if side == 1:
        return images
    count, height, width = images.shape[0], images.shape[1] // side, images.shape[2] // side
    squares = images[:, : height * side, : width * side].reshape(count, height, side, width, -1)
    return squares.swapaxes(2, 3).reshape(count, height, width, -1)


def _channels_last(leaf: Leaf, images: Array) -> Array:
    moved = jnp.moveaxis(images.reshape(-1, *leaf.shape), [1 + axis for axis in leaf.pixel_axes], (1, 2))
    return moved.reshape(*moved.shape[:3], -1)


def _convolutions(leaf: Leaf, key: PRNGKeyArray) -> tuple[Convolution, ...]:
    height, width = (leaf.shape[axis] for axis in leaf.pixel_axes)
    inputs = leaf.size // (height * width)
    layers, side = [], min(height, width)
    for i, (outputs, kernel, stride) in enumerate(_LARGE_IMAGE if side >= _LARGE_SIDE else _SMALL_IMAGE):
        kernel = min(kernel, side)
        weight = initial_weight((kernel, kernel, inputs, outputs), math.sqrt(2), jax.random.fold_in(key, i))
        layers.append(Convolution(weight, jnp.zeros(outputs), stride))
        inputs, side = outputs, (side - kernel) // stride + 1
    return tuple(layers)
