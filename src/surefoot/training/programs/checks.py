"""What the loop checks of every update."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from surefoot import trees
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.envs.batch import EnvState
from surefoot.errors import SurefootError
from surefoot.experience.store import Store, without_rows


def checked(algorithm: Algorithm, state: Any, returned: Any) -> tuple[Any, Metrics, Array]:
    """Validate what a step from `state` returned, and add whether everything is still finite after it."""
    name = type(algorithm).__name__
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Metrics)):
        raise SurefootError(f"{name}.step must return (state, surefoot.parts.Metrics(...)).")
    after, metrics = as_arrays(returned)
    if changed := trees.changed_form(state, after):
        raise SurefootError(f"{name}.step must keep the shapes and dtypes that init gave its state, but {changed}.")
    for column, value in metrics.values.items():
        if jnp.shape(value) != ():
            raise SurefootError(
                f"{name} logs {column!r} with shape {jnp.shape(value)}. Log one number, such as a mean."
            )
    values = {column: jnp.asarray(value, float) for column, value in metrics.values.items()}
    checks = [env.faults.healthy for env in trees.find(after, EnvState)]
    checks.append(_all_finite([*values.values(), *learned(after).values()]))
    after = trees.replace(after, EnvState, EnvState.carried)
    return without_rows(after), dataclasses.replace(metrics, values=values), jnp.array(checks).all()


def _all_finite(arrays: Sequence[Array]) -> Array:
    """0·x is NaN unless x is finite. Adding those up by shape leaves one reduction, which is what is slow."""
    sums = dict[tuple[int, ...], Any]()
    for array in arrays:
        sums[array.shape] = sums.get(array.shape, 0) + 0 * array
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, sums.values())])).all()


def as_arrays(tree: Any) -> Any:
    """Convert leaves to strongly typed arrays, so that a state has one type whether it was made, stepped or loaded."""

    def firm(leaf: Any) -> Array:
        array = jnp.asarray(leaf)
        return jax.lax.convert_element_type(array, array.dtype) if array.weak_type else array

    return jax.tree.map(firm, tree)


def learned(state: Any) -> dict[str, Array]:
    """The float arrays that must stay finite. What comes from an environment has checks of its own."""
    named = trees.named_arrays(trees.replace(trees.replace(state, Store, lambda _: None), EnvState, lambda _: None))
    return {name: leaf for name, leaf in named.items() if jnp.issubdtype(leaf.dtype, jnp.floating)}
