"""Beam search for the entities that a walker's likeliest paths end on."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from surefoot.graph.env.graph import START, Question
from surefoot.graph.networks.model import GraphModel

Merge = Literal["best", "sum", "norm"]
_POWERS = {"sum": 1, "norm": 2}


class Found(NamedTuple):
    """Distinct entities, best first, each with its likeliest path. A score of −∞ marks an empty place."""

    log_prob: Float[Array, "*question place"]
    labels: Int[Array, "*question place hop"]
    entities: Int[Array, "*question place hop"]
    """The entities that the path's edges lead to. The last is the answer."""


def beam_search(model: GraphModel, question: Question, beam: int, merge: Merge) -> Found:
    """An entity scores the largest of its paths' probabilities, their sum, or their Euclidean norm."""
    shape, trail, label, here = model.graph.shape, None, jnp.full(1, START), question.head[None]
    found = Found(jnp.zeros(1), *jnp.zeros((2, 1, 0), jnp.int32))
    for hop in range(1, shape.hops + 1):
        trail, z = model.advance(trail, label, here, question.relation)
        edges = model.graph.actions(question, here, last=hop == shape.hops)
        scores = jnp.where(edges.allowed, found.log_prob[:, None] + model.log_probs(z, edges), -jnp.inf).ravel()
        if hop < shape.hops:
            log_prob, chosen = jax.lax.top_k(scores, min(beam, len(scores)))
        else:
            log_prob, chosen = _by_entity(scores, edges.target.ravel(), shape.entities, beam, merge)
        parent, label, here = chosen // shape.width, edges.label.ravel()[chosen], edges.target.ravel()[chosen]
        trail = trail[0][parent], trail[1][parent]
        paths = jnp.column_stack([found.labels[parent], label]), jnp.column_stack([found.entities[parent], here])
        found = Found(log_prob, *paths)
    return found


def _by_entity(scores: Array, ends: Array, entities: int, beam: int, merge: Merge) -> tuple[Array, Array]:
    """The best entities' scores, and the best candidate that ends on each."""
    best = total = jax.ops.segment_max(scores, ends, entities)
    if power := _POWERS.get(merge):
        shares = jnp.where(scores > -jnp.inf, jnp.exp(power * (scores - best[ends])), 0)
        total = best + jnp.log(jax.ops.segment_sum(shares, ends, entities)) / power
    places = jnp.arange(len(scores))
    winners = jax.ops.segment_min(jnp.where(scores == best[ends], places, len(scores)), ends, entities)
    return jax.lax.top_k(jnp.where(winners[ends] == places, total[ends], -jnp.inf), min(beam, entities, len(scores)))
