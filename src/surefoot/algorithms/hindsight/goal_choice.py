"""Choosing, among the goals that a batch reached, those to learn from. A goal here is a flat vector."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

Chosen = tuple[Int[Array, " goal"], Bool[Array, " goal"]]
"""Indices of the chosen candidates, and which of them are valid: there may be fewer candidates than goals."""


def distinct(
    goals: Float[Array, "row entry"], usable: Bool[Array, " row"], resolution: ArrayLike
) -> Bool[Array, " row"]:
    """A mask with one usable row for each distinct goal, after rounding to `resolution`."""
    rounded = jnp.where(resolution, jnp.round(goals / resolution), goals).astype(jnp.float32)
    words = jax.lax.bitcast_convert_type(jnp.where(rounded == 0, 0, rounded), jnp.uint32)  # −0 is 0.
    # Rows are told apart by a hash, as sorting whole rows is slow. A collision only loses one candidate.
    odd = np.random.default_rng(0).integers(2**32, size=(2, goals.shape[1]), dtype=np.uint32) | 1
    mixed = (words ^ words >> 16) * odd[0]
    code = ((mixed ^ mixed >> 15) * odd[1]).sum(axis=1, dtype=jnp.uint32)
    order = jnp.lexsort((~usable, code))
    is_new = jnp.concatenate([jnp.ones(1, bool), code[order][1:] != code[order][:-1]])
    return usable & jnp.zeros_like(usable).at[order].set(is_new)


def at_random(usable: Bool[Array, " row"], count: int, key: PRNGKeyArray) -> Chosen:
    _, rows = jax.lax.top_k(jax.random.uniform(key, usable.shape) + 2 * usable, count)
    return rows, usable[rows]


def filtered(
    goals: Float[Array, "row entry"],
    usable: Bool[Array, " row"],
    desired: Float[Array, "episode entry"],
    count: int,
    key: PRNGKeyArray,
) -> Chosen:
    """Hindsight goal filtering: goals in the box of the desired ones, or else near them, and far apart."""
    low, high = desired.min(axis=0), desired.max(axis=0)
    inside = ((low == high) | ((low <= goals) & (goals <= high))).all(axis=1) & (low < high).any()
    remoteness = jnp.where(inside, 0.0, jnp.linalg.norm(goals - desired.mean(axis=0), axis=1))
    _, nearest = jax.lax.top_k(jnp.where(usable, -remoteness, -jnp.inf), count)
    kept = usable & inside.at[nearest].set(True)
    return farthest_points(goals, kept, at_random(kept, 1, key)[0][0], count)


def farthest_points(goals: Float[Array, "row entry"], usable: Bool[Array, " row"], first: Array, count: int) -> Chosen:
    """From `first` on, each next row is the one whose nearest chosen goal is furthest away."""

    def choose(distance: Array, _: None) -> tuple[Array, Chosen]:
        row = jnp.argmax(distance)
        nearer = jnp.minimum(distance, jnp.sum((goals - goals[row]) ** 2, axis=1))
        return nearer.at[row].set(-1.0), (row, distance[row] >= 0)

    start = jnp.where(jnp.arange(len(goals)) == first, jnp.inf, jnp.finfo(goals.dtype).max)
    return jax.lax.scan(choose, jnp.where(usable, start, -1.0), length=count)[1]
