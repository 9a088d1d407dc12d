"""Proximal policy optimisation."""

from functools import partial
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy, LongGamma, MaxGradientNorm
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.maths.average import Average
from surefoot.maths.descent import Values, descend
from surefoot.maths.distributions import Joint
from surefoot.networks.actor import Actor
from surefoot.updates.optimisers import actor_optimiser
from surefoot.updates.policy_gradient import ActorStep, Learner, clipped_objective

_DEFAULT_KL = 0.01
_PENALTY_RANGE = 1e-4, 1e4
"""Unbounded, the weight would underflow to zero, where doubling cannot bring it back."""


class ProximalState(eqx.Module):
    opt_state: PyTree = eqx.field(metadata=trees.stored_as("moments"))
    kl_weight: Scalar


@final
class PPO(AbstractOnPolicy):
    """Proximal policy optimisation: several epochs on each batch, held near the old policy by a clip or a penalty.

    Schulman et al. (2017).
    """

    most_kept: ClassVar[float] = 1 / 3  # Its whole steps are so noisy that at times they undo a good start.

    gamma: LongGamma = None  # type: ignore[assignment]
    objective: words.ProximalObjective = "clipped"
    clip: words.Clip = 0.2
    max_kl: words.TargetKl = None
    early_stop: words.EarlyStop = None
    epochs: words.Epochs = 10
    optimiser: words.ActorOptimiser = "adam"
    learning_rate: words.LearningRate = 3e-4
    schedule: words.ScheduleDecay = "linear"
    max_gradient_norm: MaxGradientNorm = 0.5

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> Learner:
        init = actor_optimiser(self).init
        return self.make_learner(envs, lambda actor: ProximalState(init(actor), jnp.ones(())), key)

    def update(
        self, learner: Learner, rollout: Rollout, /, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        actor_key, critic_key = jax.random.split(key)
        batch = self.estimate_advantages(learner, rollout)
        step_actor = partial(self.step_actor, learner, batch.samples, batch.advantage, decay, actor_key)
        return self.step_actor_and_critics(learner, batch, step_actor, decay, critic_key)

    def step_actor(
        self,
        learner: Learner,
        samples: Samples,
        advantage: Array,
        decay: Any,
        key: PRNGKeyArray,
        unclipped: Array | None = None,
    ) -> ActorStep:
        """PPO's epochs on the actor. `unclipped` is a second advantage, whose surrogate is added without clipping."""
        actor, kl_weight, target_kl = learner.model.actor, learner.opt_state.kl_weight, self.max_kl or _DEFAULT_KL
        old, penalised = actor(samples.inputs), self.objective == "kl_penalty"
        stops_early = (self.max_kl is not None and not penalised) if self.early_stop is None else self.early_stop
        # With no advantage the penalty is off: its gradient at θ_old is rounding error, which Adam would amplify.
        driven = self.entropy_weight > 0 or unclipped is not None or samples.average(jnp.abs(advantage)) > 0

        def loss(actor: Actor, data: PyTree, average: Average) -> tuple[Scalar, Values]:
            old: Joint
            taken, old, old_log_prob, advantage, unclipped = data
            new = actor(taken.inputs)
            log_ratio = jnp.where(taken.valid, new.log_prob(taken.action) - old_log_prob, 0.0)
            ratio, entropy = jnp.exp(log_ratio), new.entropy()
            if penalised:
                objective = ratio * advantage - driven * kl_weight * old.kl(new)  # Equation 8.
            else:
                objective = clipped_objective(ratio, advantage, self.clip)  # Equation 7.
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

        actor, opt_state, steps, values = descend(
            loss,
            actor,
            learner.opt_state.opt_state,
            (samples, old, old.log_prob(samples.action), advantage, unclipped),
            samples.valid,
            optimiser=actor_optimiser(self, decay),
            epochs=self.epochs,
            minibatch_size=samples.entries(self.minibatch_size),
            stop=(lambda values: values["kl"] > 1.2 * target_kl) if stops_early else None,
            axis_name=samples.axis_name,
            key=key,
        )
        values["actor_steps"] = steps
        if penalised:
            values["kl"] = samples.average(old.kl(actor(samples.inputs)))
            kl_weight = jnp.where(driven, adapted_kl_weight(kl_weight, values["kl"], target_kl), kl_weight)
            values["kl_weight"] = kl_weight
        return actor, ProximalState(opt_state, kl_weight), values


def adapted_kl_weight(weight: Scalar, kl: Scalar, max_kl: float) -> Scalar:
    """Section 4 of the paper: double the penalty after too long a step, and halve it after too short a one."""
    return jnp.clip(weight * jnp.where(kl > 1.5 * max_kl, 2.0, jnp.where(kl < max_kl / 1.5, 0.5, 1.0)), *_PENALTY_RANGE)
