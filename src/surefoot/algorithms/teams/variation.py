"""Crossover and mutation of a network's arrays, as in the code of MERL's authors."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

Genome = TypeVar("Genome")

_CROSSED_ROWS, _CROSSED_VECTORS = 0.3, 0.2
_TOUCHED_VECTORS, _MUTATED_ENTRIES = 0.04, 0.05
_LEAP, _RESET = 0.05, 0.02
_LARGEST = 1e6


def crossover(first: Genome, second: Genome, key: PRNGKeyArray) -> tuple[Genome, Genome]:
    """Two children, each one parent with some rows of the other. A row is the weights into one unit."""

    def one(is_matrix: bool, key: PRNGKeyArray, ours: Array, theirs: Array) -> Array:
        # Three axes are a stack of heads, which have their own units.
        shape = ((len(ours), 1, ours.shape[-1]) if ours.ndim == 3 else ours.shape[-1:]) if is_matrix else ours.shape
        forth, back = (flags.reshape(shape) for flags in _copied_rows(math.prod(shape), is_matrix, key))
        return jnp.stack([jnp.where(back, theirs, ours), jnp.where(forth, ours, theirs)])

    both = _each_array(one, key, first, second)
    return jax.tree.map(lambda pair: pair[0], both), jax.tree.map(lambda pair: pair[1], both)


def mutate(genome: Genome, key: PRNGKeyArray) -> Genome:
    """A few entries of some arrays change: most by a tenth of their size, some by ten times it, and some start anew."""

    def one(is_matrix: bool, key: PRNGKeyArray, array: Array) -> Array:
        most = math.ceil(_MUTATED_ENTRIES * array.size)
        draws = jax.random.uniform(key, (3, most + 1), minval=1e-7)
        (odds, chance, count), (entry, kind, normal) = draws[:, 0], draws[:, 1:]
        touched = chance < 2 * odds * (1.0 if is_matrix else _TOUCHED_VECTORS)
        entry = jnp.where(touched & (jnp.arange(most) < _below(count, most + 1)), _below(entry, array.size), array.size)
        normal, resets = jax.scipy.special.ndtri(normal), (kind >= _LEAP) & (kind < _LEAP + _RESET)
        flat = array.ravel().at[entry].multiply(1 + jnp.where(kind < _LEAP, 10.0, 0.1) * normal, mode="drop")
        flat = flat.at[jnp.where(resets, entry, array.size)].set((0.1 if is_matrix else 1.0) * normal, mode="drop")
        return jnp.clip(flat, -_LARGEST, _LARGEST).reshape(array.shape)

    return _each_array(one, key, genome)


def _copied_rows(rows: int, is_matrix: bool, key: PRNGKeyArray) -> tuple[Bool[Array, " row"], Bool[Array, " row"]]:
    """Which rows go from the first child to the second, and which the other way."""
    most = max(1, math.floor(_CROSSED_ROWS * rows)) if is_matrix else 1
    draws = jax.random.uniform(key, (2, most + 1))
    count = _below(draws[0, 0], math.floor(_CROSSED_ROWS * rows) + 1) if is_matrix else draws[0, 0] < _CROSSED_VECTORS
    # Once a row is copied both children have it, so only its first pick counts.
    turn = jnp.where(jnp.arange(most) < count, jnp.arange(most), most)
    earliest = jnp.full(rows, most).at[_below(draws[0, 1:], rows)].min(turn)
    forth = draws[1, earliest] < 0.5
    return (earliest < most) & forth, (earliest < most) & ~forth


def _below(uniform: Array, count: int) -> Array:
    return jnp.minimum((uniform * count).astype(int), count - 1)


def _each_array(change: Callable[..., Array], key: PRNGKeyArray, genome: Any, *others: Any) -> Any:
    keys = iter(jax.random.split(key, len(jax.tree.leaves(genome))))

    def one(path: Any, array: Array, *rest: Array) -> Array:
        is_matrix = array.ndim > 1 and not jax.tree_util.keystr(path, simple=True).endswith("bias")
        return change(is_matrix, next(keys), array, *rest)

    return jax.tree.map_with_path(one, genome, *others)
