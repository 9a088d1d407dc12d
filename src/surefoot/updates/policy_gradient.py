"""What an on-policy update reads and changes, and the plain policy-gradient step."""

import dataclasses
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.maths.average import Average
from surefoot.maths.descent import Optimiser, Values, descend
from surefoot.networks.actor import Actor
from surefoot.networks.critic import Critic
from surefoot.networks.model import Model
from surefoot.updates.critics import CriticState, Estimate

ActorStep = tuple[Actor, PyTree, Values]
"""The improved actor, its optimiser's state, and metrics to log."""


class CostCritic(eqx.Module):
    critic: Critic | None = eqx.field(metadata=trees.stored_as(""))
    state: CriticState | None = eqx.field(metadata=trees.stored_as(""))


class Learner(eqx.Module):
    """The model and its optimiser states: everything that an update changes."""

    model: Model = eqx.field(metadata=trees.stored_as(""))
    opt_state: PyTree = eqx.field(metadata=trees.stored_as("actor_optimiser"))
    """Whatever the actor's step carries from one update to the next."""
    critic_state: CriticState | None
    cost_critics: tuple[CostCritic, ...] = ()

    def primed(self, rollout: Rollout) -> Self:
        """The learner, with its normaliser initialised from this rollout if it is the first."""
        normaliser = self.model.normaliser
        normaliser = normaliser.primed(normaliser.including(rollout.view.observation, rollout.average))
        return dataclasses.replace(self, model=dataclasses.replace(self.model, normaliser=normaliser))


class AdvantageBatch(NamedTuple):
    """A rollout with its samples and advantages, ready for an update."""

    rollout: Rollout
    samples: Samples
    estimates: tuple[Estimate, ...]
    """The reward critic's estimate, then each cost critic's."""
    advantage: Float[Array, " row *time"]
    """The reward advantages, standardised."""
    cost_advantages: tuple[Float[Array, " row *time"], ...] = ()
    """The cost advantages, centred but not rescaled: they must stay in the units of the limits."""


def policy_gradient_step(
    learner: Learner, batch: AdvantageBatch, optimiser: Optimiser, entropy_weight: float, key: PRNGKeyArray
) -> ActorStep:
    """One step along mean(∇log π·A) + β·∇entropy. After it, the batch no longer comes from the policy."""

    def loss(actor: Actor, samples: Samples, average: Average) -> tuple[Scalar, Values]:
        distribution = actor(samples.inputs)
        entropy = average.share(distribution.entropy())
        policy_loss = -average.share(distribution.log_prob(samples.action) * batch.advantage)
        return policy_loss - entropy_weight * entropy, {"policy_loss": policy_loss, "entropy": entropy}

    actor, samples = learner.model.actor, batch.samples
    actor, opt_state, _, values = descend(
        loss,
        actor,
        learner.opt_state,
        samples,
        samples.valid,
        optimiser=optimiser,
        axis_name=samples.axis_name,
        key=key,
    )
    return actor, opt_state, values


def clipped_objective(ratio: Array, advantage: Array, clip: float) -> Array:
    """Equation 7 of Schulman et al. (2017). The minimum keeps the pull back from a move that made things worse."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
