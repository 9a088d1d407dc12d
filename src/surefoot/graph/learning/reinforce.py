"""The walker's loss: REINFORCE, with action dropout and a shaped reward (Lin et al., 2018)."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, Scalar

from surefoot.graph.env.graph import START, Question, forward
from surefoot.graph.networks.model import GraphModel
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.maths.dropout import drop_actions

Baseline = Literal["none", "mean", "standardised", "moving"]


@dataclasses.dataclass(frozen=True)
class Reinforce:
    """The REINFORCE loss. Its fields are settings of `Walker`."""

    rollouts: int
    gamma: float
    entropy_weight: float
    baseline: Baseline
    action_dropout: float
    dropout: float
    sum_last_step: bool
    shaping_weight: float
    shaping_threshold: float
    shaping_only: bool

    def __call__(
        self, model: GraphModel, questions: Question, valid: Bool[Array, " question"], level: Array, key: PRNGKeyArray
    ) -> tuple[Scalar, Values]:
        """Sample walks and return their loss, with no gradient through sampling. `level` is the moving baseline."""
        keys = jax.random.split(key, len(valid))
        values = jax.tree.map(Average(valid), jax.vmap(self._one, (None, 0, None, 0))(model, questions, level, keys))
        return values["policy_loss"] - self.entropy_weight * values["entropy"], values

    def reward(self, model: GraphModel, question: Question, ends: Array) -> Array:
        """R = R_b + μ·(1 − R_b)·f·[f > τ]."""
        hit, scorer = ends == question.answer, model.scorer
        if scorer is None:
            return hit.astype(float)
        features = scorer.features(question.head, forward(question.relation))
        f = jax.lax.stop_gradient(model.graph.over(lambda own: jax.nn.sigmoid(scorer.logits(features, own)), ends))
        return f if self.shaping_only else jnp.where(hit, 1.0, self.shaping_weight * f * (f > self.shaping_threshold))

    def _one(self, model: GraphModel, question: Question, level: Array, key: PRNGKeyArray) -> Values:
        # Every rollout begins alike, so the first step has one row, which sampling then expands.
        trail, label, here = None, jnp.full(1, START), question.head[None]
        hops, size = model.graph.shape.hops, (self.rollouts, model.graph.shape.width)
        earlier, entropy = jnp.zeros((self.rollouts, 1)), jnp.zeros(())
        for hop, (network_key, drop_key, draw_key) in enumerate(jax.random.split(key, (hops, 3)), start=1):
            trail, z = model.advance(trail, label, here, question.relation, self.dropout, network_key)
            choices = model.graph.choices(question, here, last=hop == hops)
            log_prob = model.log_probs(z, choices)
            own = jnp.where(choices.allowed, log_prob, 0.0)
            entropy -= jnp.sum(jnp.exp(log_prob) * own, axis=1).mean() / hops
            frozen = jnp.broadcast_to(jax.lax.stop_gradient(log_prob), size)
            logits = drop_actions(frozen, choices.allowed, self.action_dropout, drop_key)
            if hop == hops and self.sum_last_step:
                chance, ends = jax.nn.softmax(logits), choices.target
                break
            slot = jax.random.categorical(draw_key, logits)
            walk = jnp.arange(self.rollouts) % len(here)
            label, here, own = choices.label[walk, slot], choices.target[walk, slot], own[walk, slot, None]
            chance, ends = jnp.ones_like(own), here[:, None]
            if hop < hops:
                earlier = self.gamma * (earlier + own)
                trail = jax.tree.map(lambda part: jnp.broadcast_to(part, (self.rollouts, part.shape[1])), trail)

        def mean(each: Array) -> Scalar:
            return jnp.sum(chance * each) / self.rollouts

        advantage = reward = self.reward(model, question, ends)
        if self.baseline != "none":
            advantage -= level if self.baseline == "moving" else mean(reward)
        if self.baseline == "standardised":
            advantage /= jnp.sqrt(mean(advantage**2)) + 1e-6
        loss = -mean(advantage * (earlier + own))
        return {"policy_loss": loss, "entropy": entropy, "reward": mean(reward), "hits": mean(ends == question.answer)}
