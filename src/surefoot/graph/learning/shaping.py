"""The scorer's loss: binary cross-entropy of each distinct (head, relation) against every entity."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, Scalar

from surefoot.graph.env.graph import Graph, forward
from surefoot.graph.networks.fact_scorer import FactScorer

_CONFIDENCE, _RIVALS = 0.9, 1024


def scorer_loss(
    scorer: FactScorer,
    graph: Graph,
    fact: Int[Array, " row"],
    backwards: Int[Array, " row"],
    rate: float,
    key: PRNGKeyArray,
    *,
    rivals: int = _RIVALS,
) -> Scalar:
    """An unbiased estimate of the loss, from facts asked forwards or `backwards`. `rate` is the dropout rate.

    With targets 0.9·label + 1/N, a question's loss is Σₑ [softplus(lₑ) − lₑ/N] − 0.9·Σ l over its k answers. So each
    fact takes its own term and 1/k of the first sum, and no labels need be looked up.
    """
    (dropout_key, rival_key), entities = jax.random.split(key), graph.shape.entities
    head, relation, tail = graph.facts[fact].T
    head, tail = jnp.where(backwards, tail, head), jnp.where(backwards, head, tail)
    features = scorer.features(head, forward(relation) + backwards, rate, dropout_key)
    own = scorer.logit(features, tail)

    def pressure(logits: Array) -> Array:
        return jax.nn.softplus(logits) - logits / max(entities, 10)  # No target may pass 1.

    if entities <= rivals:
        everyone = pressure(scorer.logits(features)).sum(axis=1)
    else:
        drawn, weight = _rivals(graph, rivals, rival_key)
        others = jnp.where(drawn == tail[:, None], 0, pressure(scorer.logits(features, drawn)))
        everyone = pressure(own) + others @ weight
    return jnp.mean(everyone / graph.counts[fact, backwards] - _CONFIDENCE * own)


def _rivals(graph: Graph, count: int, key: PRNGKeyArray) -> tuple[Array, Array]:
    """Negative samples, drawn by degree (self-loop included), and weights that make their sum unbiased for all."""
    edges = graph.offsets[-1]
    drawn = jnp.searchsorted(graph.offsets, jax.random.randint(key, (count,), 0, edges), side="right") - 1
    return drawn, edges / (count * (graph.offsets[drawn + 1] - graph.offsets[drawn]))
