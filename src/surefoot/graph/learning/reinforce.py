"""The walker's loss: REINFORCE, with action dropout and a shaped reward (Lin et al., 2018)."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, Scalar

from surefoot.graph.env.graph import START, Question, forward
from surefoot.graph.learning.meta_kgr import Draw
from surefoot.graph.networks.model import GraphModel
from surefoot.graph.networks.walker import WalkerNetwork
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.maths.dropout import drop_actions

if TYPE_CHECKING:
    from surefoot.graph.learning.walker import Walker

Baseline = Literal["none", "mean", "standardised", "moving"]
_MEAN_EDGES, _ACTION_DROPOUT = (16, 64), (0.1, 0.95)
"""The default rate rises between those mean numbers of edges for an entity."""


def reinforce_loss(
    walker: "Walker", model: GraphModel, level: Array, network: WalkerNetwork, drawn: Draw, key: PRNGKeyArray
) -> tuple[Scalar, Values]:
    """The loss of walks that `network` samples, with no gradient through sampling. `level` is the moving baseline."""
    walks = partial(_walks, walker, dataclasses.replace(model, actor=network), level)
    each = jax.vmap(walks)(model.graph.question(drawn.fact), jax.random.split(key, len(drawn.valid)))
    values = jax.tree.map(Average(drawn.valid), each)
    return values["policy_loss"] - walker.entropy_weight * values["entropy"], values


def shaped_reward(walker: "Walker", model: GraphModel, question: Question, ends: Array) -> Array:
    """R = R_b + μ·(1 − R_b)·f·[f > τ]."""
    hit, scorer = ends == question.answer, model.scorer
    if scorer is None:
        return hit.astype(float)
    features = scorer.features(question.head, forward(question.relation))
    f = jax.lax.stop_gradient(model.graph.over(lambda own: jax.nn.sigmoid(scorer.logit(features, own)), ends))
    return f if walker.shaping_only else jnp.where(hit, 1.0, walker.shaping_weight * f * (f > walker.shaping_threshold))


def _walks(walker: "Walker", model: GraphModel, level: Array, question: Question, key: PRNGKeyArray) -> Values:
    shape, drop_rate = model.graph.shape, walker.action_dropout
    if drop_rate is None:
        drop_rate = float(np.interp(shape.edges / shape.entities, _MEAN_EDGES, _ACTION_DROPOUT))
    # Every rollout begins alike, so the first step has one row, which sampling then expands.
    trail, label, here = None, jnp.full(1, START), question.head[None]
    hops, size = shape.hops, (walker.rollouts, shape.width)
    earlier, entropy = jnp.zeros((walker.rollouts, 1)), jnp.zeros(())
    for hop, (network_key, drop_key, draw_key) in enumerate(jax.random.split(key, (hops, 3)), start=1):
        trail, z = model.advance(trail, label, here, question.relation, walker.dropout, network_key)
        edges = model.graph.actions(question, here, last=hop == hops)
        log_prob = model.log_probs(z, edges)
        own = jnp.where(edges.allowed, log_prob, 0.0)
        entropy -= jnp.sum(jnp.exp(log_prob) * own, axis=1).mean() / hops
        frozen = jnp.broadcast_to(jax.lax.stop_gradient(log_prob), size)
        logits = drop_actions(frozen, edges.allowed, drop_rate, drop_key)
        if hop == hops and walker.sum_last_step:
            chance, ends = jax.nn.softmax(logits), edges.target
            break
        slot = jax.random.categorical(draw_key, logits)
        walk = jnp.arange(walker.rollouts) % len(here)
        label, here, own = edges.label[walk, slot], edges.target[walk, slot], own[walk, slot, None]
        chance, ends = jnp.ones_like(own), here[:, None]
        if hop < hops:
            earlier = walker.gamma * (earlier + own)
            trail = jax.tree.map(lambda part: jnp.broadcast_to(part, (walker.rollouts, part.shape[1])), trail)

    def mean(each: Array) -> Scalar:
        return jnp.sum(chance * each) / walker.rollouts

    advantage = reward = shaped_reward(walker, model, question, ends)
    if walker.baseline != "none":
        advantage -= level if walker.baseline == "moving" else mean(reward)
    if walker.baseline == "standardised":
        advantage /= jnp.sqrt(mean(advantage**2)) + 1e-6
    loss = -mean(advantage * (earlier + own))
    return {"policy_loss": loss, "entropy": entropy, "reward": mean(reward), "hits": mean(ends == question.answer)}
