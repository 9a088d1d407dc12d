"""Putting observations on one scale, whatever their units."""

import dataclasses
import math
from typing import TypeVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Scalar

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.spaces import Leaf, Space
from surefoot.maths.average import Average
from surefoot.maths.moments import Extent, Moments

Tree = TypeVar("Tree")

_LIMIT = 10.0
_DIFFERENCE_GAIN = 3
"""Goals that are reached in hindsight are much nearer than the real ones that set the scale,
and must still stand out."""
_MOST_STDS = 4
"""The range widens a divisor to at most this many standard deviations, so that one spike cannot flatten a signal."""
_UNKNOWN_VARIANCE = 1e36
_MOST_STANDARDISED_PIXELS = 2048
"""An image this small is often a map of tile codes, in which each place has a meaning and a scale of its own."""
RANGE_SHARE = 0.5
"""For off-policy and goal-conditioned methods. By its standard deviation alone, a rare event such as a
landing would be a huge input, and every input would grow as the policy settles."""


class Normaliser(eqx.Module):
    """Standardises each Box and clips it to ±10. Other leaves pass unchanged.

    A large image stays as bytes, with each channel stretched to fill 0 to 255.
    """

    moments: tuple[Moments | None, ...] = eqx.field(metadata=trees.stored_as(""))
    extents: tuple[Extent | None, ...]
    least_spread: Scalar
    """The minimum divisor. An entry is divided by its standard deviation, or by this if it is larger."""
    range_share: Scalar
    """A second floor on the divisor, as a fraction of the entry's range."""
    leaves: tuple[Leaf, ...] = eqx.field(static=True)
    difference: tuple[int, int] | None = eqx.field(static=True, default=None)
    """Two leaves, of which the first is replaced by itself minus the second. That is scaled but not centred."""

    @staticmethod
    def make(
        observations: Space,
        *,
        enabled: bool = True,
        images: bool = True,
        least_spread: float = 0.0,
        range_share: float = 0.0,
        difference: tuple[int, int] | None = None,
    ) -> "Normaliser":
        """A normaliser with no statistics yet. Without `images`, images pass unchanged too."""

        def moments(leaf: Leaf) -> Moments | None:
            if leaf.is_image and not (
                images and math.prod(leaf.shape[i] for i in leaf.pixel_axes) <= _MOST_STANDARDISED_PIXELS
            ):
                return None
            return Moments.empty(leaf.shape) if enabled and leaf.kind == "Box" else None

        def extent(leaf: Leaf) -> Extent | None:
            if moments(leaf) or not leaf.is_image:
                return Extent.empty(leaf.shape) if moments(leaf) else None
            channels = tuple(1 if axis in leaf.pixel_axes else size for axis, size in enumerate(leaf.shape))
            whole = Extent(jnp.zeros(channels), jnp.full(channels, 255, float))
            return Extent.empty(channels) if enabled and images else whole

        leaves, (least, share) = observations.leaves, jnp.array([least_spread, range_share], float)
        return Normaliser(tuple(map(moments, leaves)), tuple(map(extent, leaves)), least, share, leaves, difference)

    @property
    def enabled(self) -> bool:
        return any(self.moments)

    def __call__(self, observation: Leaves) -> Leaves:
        parts = list(self._read(observation))
        for i, (moments, extent) in enumerate(zip(self.moments, self.extents, strict=True)):
            if moments:
                standard = jnp.clip((parts[i] - moments.mean) / self.divisor(i), -_LIMIT, _LIMIT)
                parts[i] = standard * (moments.variance < _UNKNOWN_VARIANCE)
            elif extent:
                parts[i] = _stretched(parts[i], extent)
        if self.difference:
            parts[self.difference[0]] *= _DIFFERENCE_GAIN
        return tuple(parts)

    def divisor(self, leaf: int) -> Array:
        """What the entries of a standardised leaf are divided by."""
        moments, extent = self.moments[leaf], self.extents[leaf]
        assert moments and extent
        by_range = jnp.minimum(self.range_share * extent.width, _MOST_STDS * moments.std)
        return jnp.maximum(jnp.maximum(moments.std, self.least_spread), by_range)

    def including(self, observation: Leaves, average: Average) -> "Normaliser":
        """The normaliser, with its statistics updated from a batch of raw observations."""
        moments, extents = [], []
        for leaf, part, own, extent in zip(
            self.leaves, self._read(observation), self.moments, self.extents, strict=True
        ):
            moments.append(own and own.including(part, average))
            if extent and not own:  # The pixels go first, while they are still bytes.
                pixels = tuple(axis - len(leaf.shape) for axis in leaf.pixel_axes)
                extent = extent.including(part.min(pixels, keepdims=True), average)
                part = part.max(pixels, keepdims=True)
            extents.append(extent and extent.including(part, average))
        return self._with(moments, extents)

    def pooled(self, others: "Normaliser") -> "Normaliser":
        """The normaliser, with the statistics of a batch of other normalisers merged in."""
        moments = [own and other and own.pooled(other) for own, other in zip(self.moments, others.moments, strict=True)]
        extents = [own and other and own.pooled(other) for own, other in zip(self.extents, others.extents, strict=True)]
        return self._with(moments, extents)

    def emptied(self) -> "Normaliser":
        """The normaliser with its statistics reset."""
        moments = [own and Moments.empty(own.mean.shape) for own in self.moments]
        return self._with(moments, [own and Extent.empty(own.lowest.shape) for own in self.extents])

    def primed(self, later: "Normaliser") -> "Normaliser":
        """If it has no statistics yet, take those of a `later` normaliser, though not its counts.

        An actor that has only been `blind` acts almost alike on any input, so its first batch can be read by the
        scales of that very batch.
        """
        pairs = zip(self.moments, later.moments, strict=True)
        moments = [own and new and Moments(own.count, new.mean, new.variance) for own, new in pairs]
        seen = [own.count > 0 for own in self.moments if own]
        seen += [(own.highest >= own.lowest).all() for own in self.extents if own]
        return trees.select(jnp.array(seen, bool).all(), self, self._with(moments, list(later.extents)))

    def where_constant(self, later: "Normaliser") -> "Normaliser":
        """Take the statistics of a `later` normaliser only for entries that have not varied yet."""
        moments, extents = list(later.moments), list(later.extents)
        for i, (own, extent) in enumerate(zip(self.moments, self.extents, strict=True)):
            if extent:
                varied = (own.count > 0) & (own.variance > 0) if own else extent.width > 0
                extents[i] = trees.select(varied, extent, extents[i])
                if own and (new := moments[i]):
                    moments[i] = Moments(
                        new.count, *trees.select(varied, (own.mean, own.variance), (new.mean, new.variance))
                    )
        return self._with(moments, extents)

    def _with(self, moments: list[Moments | None], extents: list[Extent | None]) -> "Normaliser":
        if self.difference and (own := moments[self.difference[0]]):
            moments[self.difference[0]] = Moments(own.count, jnp.zeros_like(own.mean), own.variance + own.mean**2)
        return dataclasses.replace(self, moments=tuple(moments), extents=tuple(extents))

    def _read(self, observation: Leaves) -> Leaves:
        """The observation to standardise, with any goal replaced by its `difference`."""
        if self.difference is None:
            return observation
        at, other = self.difference
        return *observation[:at], observation[at] - observation[other], *observation[at + 1 :]


def blind(state: Tree) -> Tree:
    """An initial state whose normalisers output zeros until they have seen a batch, as no scale is known before."""

    def unknown(moments: Moments) -> Moments:
        return dataclasses.replace(moments, variance=jnp.full_like(moments.variance, _UNKNOWN_VARIANCE))

    return trees.replace(state, Normaliser, lambda normaliser: trees.replace(normaliser, Moments, unknown))


def _stretched(image: Array, extent: Extent) -> Array:
    """Stretch an image to fill 0 to 255. It stays as bytes, so that a batch of images takes no more memory."""
    seen = extent.highest >= extent.lowest
    lowest, gain = jnp.where(seen, extent.lowest, 0), jnp.where(seen, 255 / jnp.maximum(extent.width, 1), 1)
    return jnp.clip(jnp.round((image - lowest) * gain), 0, 255).astype(image.dtype)
