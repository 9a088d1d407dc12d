"""Standardising observations by their running moments."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Scalar

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.spaces import Space
from surefoot.maths.average import Average
from surefoot.maths.moments import Moments

_LIMIT = 10.0


class Normaliser(eqx.Module):
    """Standardises each Box that is not an image, and clips it to ±10. Other leaves pass unchanged."""

    moments: tuple[Moments | None, ...] = eqx.field(metadata=trees.stored_as(""))
    least_spread: Scalar | None = None
    """An entry is divided by its spread, or by this if it is more."""

    @staticmethod
    def make(observations: Space, *, enabled: bool = True, least_spread: float | None = None) -> "Normaliser":
        return Normaliser(
            tuple(
                Moments.empty(leaf.shape) if enabled and leaf.kind == "Box" and not leaf.is_image else None
                for leaf in observations.leaves
            ),
            None if least_spread is None else jnp.full((), least_spread, float),
        )

    def __call__(self, observation: Leaves) -> Leaves:
        pairs = zip(self.moments, observation, strict=True)
        return tuple(part if moments is None else self._standardise(part, moments) for moments, part in pairs)

    def including(self, observation: Leaves, average: Average) -> "Normaliser":
        """The normaliser once it has seen a batch of raw observations."""
        pairs = zip(self.moments, observation, strict=True)
        return Normaliser(
            tuple(moments and moments.including(part, average) for moments, part in pairs), self.least_spread
        )

    def _standardise(self, values: Array, moments: Moments) -> Array:
        spread = jnp.sqrt(moments.variance)
        if self.least_spread is not None:
            spread = jnp.maximum(spread, self.least_spread)
        # The floor grows with the mean, so that the rounding of a constant entry is not magnified into a signal.
        spread = spread + 1e-6 * jnp.abs(moments.mean) + 1e-8
        return jnp.clip((values - moments.mean) / spread, -_LIMIT, _LIMIT)
