"""Discrete actions as branches, each of which is one choice among all combinations of some entries' values."""

import functools
import itertools
import operator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from surefoot.envs.batch import Leaves
from surefoot.envs.spaces import Space
from surefoot.networks.actor import in_env_units

_MOST_COMBINATIONS = 256
"""Entries share a branch up to this many combinations. Values in different branches can only add up."""


class Branches:
    """An action is an index in each branch. Tables are shaped (branch, choice), and padded to the widest branch."""

    def __init__(self, actions: Space) -> None:
        self._leaves = actions.leaves
        counts = np.concatenate([leaf.nvec for leaf in actions.leaves])
        self._starts, members = np.cumsum(counts) - counts, list[list[int]]()
        for entry, count in enumerate(counts):
            if members and count * counts[members[-1]].prod() <= _MOST_COMBINATIONS:
                members[-1].append(entry)
            else:
                members.append([entry])
        self._values = [np.indices(counts[own].tolist(), np.int32).reshape(len(own), -1) for own in members]
        """For each branch, the value of each of its entries in each combination."""
        self._members, self.sizes = members, np.array([values.shape[1] for values in self._values])
        self.real = np.arange(self.sizes.max()) < self.sizes[:, None]
        """Which cells of a table are not padding."""
        self._cells = np.cumsum(self.real).reshape(self.real.shape) - 1

    def table(self, flat: Float[Array, "*batch flat"]) -> Float[Array, "*batch branch choice"]:
        """A number for each choice of each branch in turn, as a table. Padding repeats a real cell."""
        return flat.reshape(*flat.shape[:-1], *self.real.shape) if self.real.all() else flat[..., self._cells]

    def allowed(self, mask: Bool[Array, "*batch value"] | None) -> Bool[Array, "*#batch branch choice"]:
        """The combinations in which the environment's mask allows every entry's value."""
        if mask is None:
            return jnp.asarray(self.real)
        pairs = zip(self._members, self._values, strict=True)
        each = (self._starts[own, None] + values for own, values in pairs)
        flat = [functools.reduce(operator.and_, (mask[..., row] for row in places)) for places in each]
        return self.table(jnp.concatenate(flat, axis=-1)) & self.real

    def of_flat(self, flat: Float[Array, "*batch value"]) -> Int[Array, "*batch branch"]:
        """The action whose entries are one-hot in `flat`."""
        return self.allowed(flat > 0).argmax(axis=-1)

    def to_env(self, action: Int[Array, "*batch branch"]) -> Leaves:
        columns = []
        for branch, values in enumerate(self._values):
            own = action[..., branch, None]
            if len(values) > 1:  # A sum over a one-hot, since a rollout in NumPy cannot index by what it computes.
                own = jnp.sum((own[..., None] == np.arange(values.shape[1], dtype=np.int32)) * values, axis=-1)
            columns.append(own)
        entries, edges = jnp.concatenate(columns, axis=-1), np.cumsum([0, *(leaf.size for leaf in self._leaves)])
        spans = zip(self._leaves, itertools.pairwise(edges), strict=True)
        return tuple(in_env_units(leaf, entries[..., start:stop]) for leaf, (start, stop) in spans)


branches_of = functools.lru_cache(maxsize=32)(Branches)


def is_discrete(actions: Space) -> bool:
    return all(leaf.is_discrete for leaf in actions.leaves)
