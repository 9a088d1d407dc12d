"""Running statistics of a run's steps, used to warn of environment problems that would prevent learning."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from surefoot.envs.simulator import EnvSpec

if TYPE_CHECKING:
    from surefoot.envs.batch import Transition

_LARGEST = float(np.finfo(np.float32).max)
_MAXIMA = ("reward", "charge", "changed", "stray_leaf", "longest", "minus_shortest")
_COUNTS = ("steps", "charged", "terminations", "truncations", "successes")


class Statistics(eqx.Module):
    """Maxima and counts over each environment's steps, in two tables so that a step needs only two operations."""

    maxima: Float[Array, "env maximum"]
    counts: Float[Array, "env count"]

    @staticmethod
    def empty(size: int) -> "Statistics":
        return Statistics(
            jnp.full((size, len(_MAXIMA)), -_LARGEST, jnp.float32), jnp.zeros((size, len(_COUNTS)), jnp.float32)
        )

    def after(self, spec: EnvSpec, observation: Sequence[Array], taken: "Transition") -> "Statistics":
        def any_entry(flags: Array) -> Array:
            return flags.reshape(*flags.shape[:2], -1).any(axis=2)

        changed, stray_leaf = jnp.zeros_like(taken.valid), jnp.full(len(taken.valid), -1)
        before, after = (spec.observations.alike(leaves, jnp) for leaves in (observation, taken.successor))
        for (*_, old), (indices, leaf, new) in zip(before, after, strict=True):
            changed |= any_entry(old != new).any(axis=1)
            if leaf.kind == "Box" and not leaf.is_image and np.isfinite([*leaf.lows, *leaf.highs]).any():
                low, high = (bound.astype(float) for bound in (leaf.low, leaf.high))
                origins = np.stack([np.zeros(leaf.shape) if (own := spec.origin(i)) is None else own for i in indices])
                widened = [low - 1e-5 * abs(low) - origins, high + 1e-5 * abs(high) - origins]
                low, high = np.clip(widened, -_LARGEST, _LARGEST)
                strays = jnp.where(any_entry((new < low) | (new > high)), indices, -1)
                stray_leaf = jnp.maximum(stray_leaf, strays.max(axis=1))
        lengths = (jnp.where(taken.terminated, sign * taken.episode.length, -_LARGEST) for sign in (1, -1))
        maxima = jnp.stack([taken.reward, -taken.reward, changed, stray_leaf, *lengths], axis=1, dtype=jnp.float32)
        ended, succeeded = taken.terminated, taken.extras[:, 0] > 0
        counts = [taken.valid, ~ended & (taken.reward < 0), ended, taken.truncated & ~ended, ended & succeeded]
        valid = taken.valid[:, None]
        return Statistics(
            jnp.where(valid, jnp.maximum(self.maxima, maxima), self.maxima),
            self.counts + (valid & jnp.stack(counts, 1)),
        )

    def totals(self) -> dict[str, float]:
        """The statistics of all environments together, by name.

        The maxima are of the `reward`, of the `charge` that is its negative, of whether the observation `changed`, of
        the index of a `stray_leaf` that left its space, and of the lengths of episodes that terminated. A step is
        `charged` if its reward was negative and it did not terminate. `successes` are among the terminations.
        """
        maxima, counts = jax.device_get((self.maxima, self.counts))
        named = dict(zip(_MAXIMA + _COUNTS, [*maxima.max(axis=0).tolist(), *counts.sum(axis=0).tolist()], strict=True))
        return named | {"episodes": named["terminations"] + named["truncations"]}
