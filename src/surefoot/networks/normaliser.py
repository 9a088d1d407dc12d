"""Standardising observations by their running moments."""

import dataclasses
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Scalar

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.spaces import Space
from surefoot.maths.average import Average
from surefoot.maths.moments import Moments

_LIMIT = 10.0
_DIFFERENCE_GAIN = 3
"""Goals that are reached in hindsight are much nearer than the real ones that set the scale,
and must still stand out."""


class Normaliser(eqx.Module):
    """Standardises each Box that is not an image, and clips it to ±10. Other leaves pass unchanged."""

    moments: tuple[Moments | None, ...] = eqx.field(metadata=trees.stored_as(""))
    least_spread: Scalar | None = None
    """An entry is divided by its spread, or by this if it is more."""
    difference: tuple[int, int] | None = eqx.field(static=True, default=None)
    """Two leaves, of which the first is read as itself less the second. That is scaled but not centred."""

    @staticmethod
    def make(observations: Space, *, enabled: bool = True, least_spread: float | None = None) -> "Normaliser":
        return Normaliser(
            tuple(
                Moments.empty(leaf.shape) if enabled and leaf.kind == "Box" and not leaf.is_image else None
                for leaf in observations.leaves
            ),
            None if least_spread is None else jnp.full((), least_spread, float),
        )

    @property
    def enabled(self) -> bool:
        return any(self.moments)

    def __call__(self, observation: Leaves) -> Leaves:
        pairs = zip(self.moments, self.read(observation), strict=True)
        parts = [part if moments is None else self._standardise(part, moments) for moments, part in pairs]
        if self.difference:
            parts[self.difference[0]] *= _DIFFERENCE_GAIN
        return tuple(parts)

    def including(self, observation: Leaves, average: Average) -> "Normaliser":
        """The normaliser once it has seen a batch of raw observations."""
        pairs = zip(self.moments, self.read(observation), strict=True)
        return self._with([moments and moments.including(part, average) for moments, part in pairs])

    def pooled(self, others: Sequence[Moments | None]) -> "Normaliser":
        """The normaliser with a batch of moments for each leaf, which were taken of what `read` gave."""
        return self._with(
            [own and other and own.pooled(other) for own, other in zip(self.moments, others, strict=True)]
        )

    def _with(self, moved: list[Moments | None]) -> "Normaliser":
        if self.difference and (own := moved[self.difference[0]]):
            moved[self.difference[0]] = Moments(own.count, jnp.zeros_like(own.mean), own.variance + own.mean**2)
        return dataclasses.replace(self, moments=tuple(moved))

    def read(self, observation: Leaves) -> Leaves:
        """What is standardised."""
        if self.difference is None:
            return observation
        at, other = self.difference
        return *observation[:at], observation[at] - observation[other], *observation[at + 1 :]

    def _standardise(self, values: Array, moments: Moments) -> Array:
        spread = jnp.sqrt(moments.variance)
        if self.least_spread is not None:
            spread = jnp.maximum(spread, self.least_spread)
        # The floor grows with the mean, so that the rounding of a constant entry is not magnified into a signal.
        spread = spread + 1e-6 * jnp.abs(moments.mean) + 1e-8
        return jnp.clip((values - moments.mean) / spread, -_LIMIT, _LIMIT)
