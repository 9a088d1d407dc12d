"""Embedding models, which score a fact without a path."""

import math
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from surefoot.maths.dropout import dropout
from surefoot.networks.layers import Dense

ScorerKind = Literal["complex", "distmult", "conve"]
_FILTERS, _KERNEL, _COLUMNS = 32, 3, 8
SIZE_STEP = 2 * _COLUMNS
_NARROW, _WIDE, _FEW_ENTITIES = 128, 512, 2048


def suitable_size(kind: ScorerKind | None, entities: int) -> int:
    """Wide embeddings rank best, but take too long with many entities, or through ConvE's dense layer."""
    return _WIDE if entities <= _FEW_ENTITIES and kind in ("complex", "distmult") else _NARROW


def suitable_dropout(size: int) -> float:
    return 0.5 if size >= _WIDE else 0.2


class FactScorer(eqx.Module):
    """The logit of (h, q, e) is `features(h, q)`·e plus a bias. Relations are numbered as edges' labels are."""

    entities: Float[Array, "entity size"]
    relations: Float[Array, "label size"]
    bias: Float[Array, " #entity"]
    """One bias for each entity in ConvE, and otherwise one for all."""
    layers: tuple[Dense, ...]
    kind: ScorerKind = eqx.field(static=True)

    @staticmethod
    def make(kind: ScorerKind, entities: int, labels: int, size: int, key: PRNGKeyArray) -> "FactScorer":
        keys, layers = jax.random.split(key, 4), tuple[Dense, ...]()
        if kind == "conve":
            places = (2 * size // _COLUMNS - _KERNEL + 1) * (_COLUMNS - _KERNEL + 1)
            layers = Dense.make(_KERNEL**2, _FILTERS, key=keys[2]), Dense.make(places * _FILTERS, size, key=keys[3])
        by_entity = 0.1 * jax.random.normal(keys[0], (entities, size))
        by_label = 0.1 * jax.random.normal(keys[1], (labels, size))
        bias = jnp.full(entities if layers else 1, -math.log(entities), float)
        return FactScorer(by_entity, by_label, bias, layers, kind)

    def features(
        self,
        head: Int[Array, "*batch"],
        label: Int[Array, "*batch"],
        rate: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "*batch size"]:
        """The features of (head, label). With a key, dropout is applied at this rate."""
        h, q = dropout(jnp.stack([self.entities[head], self.relations[label]]), rate, key)
        if self.kind == "distmult":
            return h * q
        if self.kind == "complex":
            (a, b), (c, d) = jnp.split(h, 2, axis=-1), jnp.split(q, 2, axis=-1)
            return jnp.concatenate([a * c - b * d, a * d + b * c], axis=-1)
        # Each example is standardised by itself, so there are no batch statistics to freeze.
        image = jax.nn.standardize(jnp.concatenate([h, q], axis=-1)).reshape(*head.shape, -1, _COLUMNS)
        rows, columns = (size - _KERNEL + 1 for size in image.shape[-2:])
        patches = [image[..., i : i + rows, j : j + columns] for i in range(_KERNEL) for j in range(_KERNEL)]
        maps = jax.nn.relu(self.layers[0](jnp.stack(patches, axis=-1))).reshape(*head.shape, -1)
        mixed = dropout(self.layers[1](maps), rate, None if key is None else jax.random.fold_in(key, 1))
        return jax.nn.relu(jax.nn.standardize(mixed))

    def logit(self, features: Float[Array, "*#batch size"], entity: Int[Array, "*#batch"]) -> Float[Array, "*batch"]:
        """One entity's logit for each row. As a matrix product, this would copy every entity's embedding first."""
        return jnp.sum(features * self.entities[entity], axis=-1) + self.bias.at[entity].get(mode="clip")

    def logits(self, features: Float[Array, "*batch size"], entities: Array | None = None) -> Array:
        """The logit of each of `entities`, or else of all entities, for each row of the batch."""
        if entities is None:
            return features @ self.entities.T + self.bias
        return jnp.inner(features, self.entities[entities]) + self.bias.at[entities].get(mode="clip")
