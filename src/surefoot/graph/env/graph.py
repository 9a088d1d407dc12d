"""The training facts as a graph of edges, in memory proportional to their number."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

STAY, START = 0, 1
"""An edge's label is one of these, or `forward(relation)`, or that plus one for the way back."""
_DAMPING, _PAGERANK_ROUNDS = 0.85, 30


def forward(relation: Any) -> Any:
    return 2 + 2 * relation


class Question(NamedTuple):
    """(head, relation, ?). Its known answers are the tails of `known` facts, from number `first` on."""

    head: Any
    relation: Any
    answer: Any
    """The target answer, or −1."""
    first: Any
    known: Any


class Edges(NamedTuple):
    """The edges out of each walk's entity. The first is a self-loop."""

    label: Int[Array, "walk slot"]
    target: Int[Array, "walk slot"]
    allowed: Bool[Array, "walk slot"]


class Shape(NamedTuple):
    entities: int
    relations: int
    facts: int
    edges: int
    width: int
    """The most edges out of one entity."""
    hops: int
    most_answers: int


class Graph(eqx.Module):
    """Each entity's edges lie together, from its offset on. Methods take one question."""

    facts: Int[Array, "fact 3"]
    firsts: Int[Array, " fact"]
    """The first fact with the same head and relation."""
    counts: Int[Array, "fact 2"]
    """How many facts have the same head and relation, and how many the same relation and tail."""
    offsets: Int[Array, " entity+1"]
    labels: Int[Array, " edge"]
    targets: Int[Array, " edge"]
    shape: Shape = eqx.field(static=True)

    @staticmethod
    def of(
        facts: np.ndarray, entities: int, relations: int, *, hops: int | None, inverse: bool, max_actions: int | None
    ) -> "Graph":
        """Build from distinct, sorted facts. Past `max_actions`, edges to entities of highest PageRank are kept."""
        (head, relation, tail), everyone = facts.T.astype(np.int64), np.arange(entities)
        kinds = [(everyone, np.full(entities, STAY), everyone), (head, forward(relation), tail)]
        source, label, target = np.concatenate(kinds + inverse * [(tail, forward(relation) + 1, head)], axis=1)
        degrees = np.bincount(source)
        width = min(int(degrees.max()), max_actions or int(np.clip(np.quantile(degrees, 0.999), 128, 512)))
        worth = _pagerank(source, target, degrees)[target] if width < degrees.max() else np.zeros(len(target))
        order = np.lexsort((-worth, label != STAY, source))
        kept = order[np.arange(len(order)) - np.repeat(np.cumsum(degrees) - degrees, degrees) < width]
        (firsts, onwards), (_, back) = _groups(head * relations + relation), _groups(tail * relations + relation)
        hops = hops or (2 if degrees.mean() >= 20 else 3)
        shape = Shape(entities, relations, len(facts), len(kept) + width, width, hops, int(onwards.max()))
        offsets = np.append(0, np.cumsum(np.minimum(degrees, width)))
        edges = np.pad(label[kept], (0, width)), np.pad(target[kept], (0, width))
        arrays = facts, firsts, np.stack([onwards, back], axis=1), offsets, *edges
        return Graph(*(jnp.asarray(array, jnp.int32) for array in arrays), shape=shape)  # type: ignore[misc, arg-type]

    @staticmethod
    def blank(shape: Shape) -> "Graph":
        sizes = (shape.facts, 3), shape.facts, (shape.facts, 2), shape.entities + 1, shape.edges, shape.edges
        return Graph(*(jnp.zeros(size, jnp.int32) for size in sizes), shape=shape)  # type: ignore[misc, arg-type]

    def question(self, fact: Array) -> Question:
        """The question that each of these training facts answers."""
        head, relation, tail = jnp.moveaxis(self.facts[fact], -1, 0)
        return Question(head, relation, tail, self.firsts[fact], self.counts[fact, 0])

    def edges(self, here: Int[Array, " walk"]) -> Edges:
        width, start = self.shape.width, self.offsets[here]
        label, target = (
            jax.vmap(jax.lax.dynamic_slice_in_dim, (None, 0, None))(array, start, width)
            for array in (self.labels, self.targets)
        )
        return Edges(label, target, jnp.arange(width) < (self.offsets[here + 1] - start)[:, None])

    def actions(self, question: Question, here: Int[Array, " walk"], *, last: Any) -> Edges:
        """The edges, without the fact that is asked for; and on the `last` step, without other known answers."""
        (label, target, allowed), at, asked = self.edges(here), here[:, None], forward(question.relation)
        allowed &= ~((at == question.head) & (label == asked) & (target == question.answer))
        allowed &= ~((at == question.answer) & (label == asked + 1) & (target == question.head))
        if last is not False:
            rivals = self.over(lambda entity: self.is_known(question, entity) & (entity != question.answer), target)
            allowed &= ~(last & rivals)
            allowed |= (jnp.arange(self.shape.width) == 0) & ~allowed.any(axis=1, keepdims=True)
        return Edges(label, target, allowed)

    def is_known(self, question: Question, entity: Array) -> Array:
        """Whether each entity is a training answer, by bisection."""
        at, end = jnp.full_like(entity, question.first), question.first + question.known
        for power in reversed(range(self.shape.most_answers.bit_length())):
            further = at + 2**power
            at = jnp.where((further < end) & (self.facts.at[further, 2].get(mode="clip") <= entity), further, at)
        return (at < end) & (self.facts.at[at, 2].get(mode="clip") == entity)

    def over(self, function: Callable[[Array], Array], entities: Array) -> Array:
        """`function` of each entity. Where walks must meet the same ones, it is worked out once for each."""
        if self.shape.entities > entities.size:
            return function(entities)
        return function(jnp.arange(self.shape.entities)).at[entities].get(mode="clip")


def _groups(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each key, the index of its first occurrence, and its count."""
    _, first, group, count = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return first[group], count[group]


def _pagerank(source: np.ndarray, target: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    rank = np.ones(len(degrees))
    for _ in range(_PAGERANK_ROUNDS):
        rank = 1 - _DAMPING + _DAMPING * np.bincount(target, (rank / degrees)[source], len(degrees))
    return rank
