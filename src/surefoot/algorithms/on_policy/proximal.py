"""PPO's update: minibatch epochs on a surrogate that discourages leaving the old policy."""

from typing import Annotated, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.experience.samples import Samples
from surefoot.maths.average import Average
from surefoot.maths.descent import Values, adam_init, descend
from surefoot.maths.distributions import Joint
from surefoot.networks.actor import Actor
from surefoot.settings import About

_PENALTY_RANGE = 1e-4, 1e4
"""Unbounded, the weight would underflow to zero, where doubling cannot bring it back."""


class ProximalState(eqx.Module):
    moments: PyTree
    kl_weight: Scalar


def clipped_objective(ratio: Array, advantage: Array, clip: float) -> Array:
    """Equation 7 of the paper. The minimum keeps the pull back from a move that made things worse."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def adapted_kl_weight(weight: Scalar, kl: Scalar, max_kl: float) -> Scalar:
    """Section 4 of the paper: double the penalty after too long a step, and halve it after too short a one."""
    return jnp.clip(weight * jnp.where(kl > 1.5 * max_kl, 2.0, jnp.where(kl < max_kl / 1.5, 0.5, 1.0)), *_PENALTY_RANGE)


class AbstractProximal(AbstractOnPolicy):
    """An on-policy algorithm that improves its actor as PPO does."""

    objective: Annotated[Literal["clipped", "kl_penalty"], About("What holds the policy near the old one.")] = "clipped"
    clip: Annotated[float, About("With objective=clipped, how far from 1 a ratio may go.", above=0)] = 0.2
    max_kl: Annotated[
        float, About("The mean KL per state that kl_penalty aims at, and early_stop watches.", above=0)
    ] = 0.01
    early_stop: Annotated[bool, About("End the actor's epochs once a minibatch's KL passes 1.2 × max_kl.")] = False
    epochs: words.Epochs = 10
    learning_rate: words.LearningRate = 3e-4
    schedule: words.ScheduleDecay = "linear"
    max_gradient_norm: words.MaxGradientNorm = 0.5

    def init_optimiser(self, actor: Actor) -> ProximalState:
        return ProximalState(adam_init(actor), jnp.ones(()))

    def improve(
        self,
        actor: Actor,
        optimiser: ProximalState,
        samples: Samples,
        advantage: Array,
        decay: Scalar,
        key: PRNGKeyArray,
        unclipped: Array | None = None,
    ) -> tuple[Actor, ProximalState, Values]:
        """`unclipped` is a second advantage, whose surrogate is added to the objective as it is."""
        old, penalised = actor(samples.inputs), self.objective == "kl_penalty"
        # With nothing to gain the penalty rests: its gradient at θ_old is rounding, which Adam would make a step of.
        driven = self.entropy_weight > 0 or unclipped is not None or samples.average(jnp.abs(advantage)) > 0

        def loss(actor: Actor, data: PyTree, average: Average) -> tuple[Scalar, Values]:
            old: Joint
            taken, old, old_log_prob, advantage, unclipped = data
            new = actor(taken.inputs)
            log_ratio = jnp.where(taken.valid, new.log_prob(taken.action) - old_log_prob, 0.0)
            ratio, entropy = jnp.exp(log_ratio), new.entropy()
            if penalised:
                objective = ratio * advantage - driven * optimiser.kl_weight * old.kl(new)
            else:
                objective = clipped_objective(ratio, advantage, self.clip)
            if unclipped is not None:
                objective += ratio * unclipped
            values = {
                "policy_loss": -objective,
                "entropy": entropy,
                "kl": jnp.expm1(log_ratio) - log_ratio,  # An estimate that is never negative.
                "clip_fraction": jnp.abs(ratio - 1) > self.clip,
            }
            shares = {name: average.share(value) for name, value in values.items()}
            return shares["policy_loss"] - self.entropy_weight * shares["entropy"], shares

        actor, moments, steps, values = descend(
            loss,
            actor,
            optimiser.moments,
            (samples, old, old.log_prob(samples.action), advantage, unclipped),
            samples.valid,
            rate=self.learning_rate * decay,
            epochs=self.epochs,
            minibatch_size=self.minibatch_size,
            max_norm=self.max_gradient_norm,
            stop=(lambda values: values["kl"] > 1.2 * self.max_kl) if self.early_stop else None,
            axis_name=samples.axis_name,
            key=key,
        )
        values["actor_steps"], weight = steps, optimiser.kl_weight
        if penalised:
            values["kl"] = samples.average(old.kl(actor(samples.inputs)))
            weight = jnp.where(driven, adapted_kl_weight(weight, values["kl"], self.max_kl), weight)
            values["kl_weight"] = weight
        return actor, ProximalState(moments, weight), values
