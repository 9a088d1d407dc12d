"""The user's own Equinox networks, as parts of ours."""

import dataclasses
import functools
from types import FunctionType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from surefoot import own_code
from surefoot.errors import SettingError, SurefootError


@dataclasses.dataclass(frozen=True)
class Fixed:
    """The part of a user's network that is not trained. Equal parts compare equal, so they compile once."""

    tree: PyTree

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and bool(eqx.tree_equal(self._comparable, other._comparable))

    @property
    def _comparable(self) -> PyTree:
        """A factory makes a new lambda or partial on each call, so those go by their code and the values in them."""

        def described(leaf: Any) -> Any:
            is_made = isinstance(leaf, FunctionType | functools.partial)
            return (getattr(leaf, "__code__", None), own_code.name_of(leaf)) if is_made else leaf

        return jax.tree.map(described, self.tree)

    def __hash__(self) -> int:
        return len(jax.tree.leaves(self.tree))


def partition(network: Any, setting: str) -> tuple[PyTree, Fixed]:
    """The arrays of a network, which are trained, and the rest of it."""
    weights, fixed = eqx.partition(network, eqx.is_array)
    if not all(eqx.is_inexact_array(leaf) for leaf in jax.tree.leaves(weights)):
        raise SurefootError(
            f"The {setting} holds an array of integers or flags, which cannot be trained. Keep it as a tuple of "
            "Python numbers instead."
        )
    return weights, Fixed(fixed)


class Rescaling(eqx.Module):
    """A scale and a shift for each output. It stands where a head would, since a critic's is rescaled there."""

    weight: Float[Array, " out"]
    bias: Float[Array, " out"]

    def __call__(self, outputs: Array) -> Array:
        return self.weight * outputs + self.bias


class OwnNetwork(eqx.Module):
    """An `actor_network` or a `critic_network`, called on one vector of features at a time."""

    weights: PyTree
    fixed: Fixed = eqx.field(static=True)

    def __init__(self, factory: Any, setting: str, inputs: int, outputs: int, *, key: PRNGKeyArray) -> None:
        # A finished network will not do: twin critics, and the agents of a team, must not start alike.
        if isinstance(factory, eqx.Module) or not own_code.takes(factory, inputs, outputs, key=key):
            raise SettingError(
                f"{setting} must be a class or a function that makes an Equinox network when it is called as "
                f"{setting}(in_size, out_size, key=key).",
                setting,
            )
        network = factory(inputs, outputs, key=key)
        self.weights, self.fixed = partition(network, setting)
        if getattr(found := eqx.filter_eval_shape(network, jnp.zeros(inputs)), "size", None) != outputs:
            raise SettingError(f"{setting} must return one array of out_size={outputs} numbers, not {found}.", setting)

    def __call__(self, features: Float[Array, "*batch in"]) -> Float[Array, "*batch out"]:
        network = eqx.combine(self.weights, self.fixed.tree)
        return jax.vmap(network)(features.reshape(-1, features.shape[-1])).reshape(*features.shape[:-1], -1)
