"""What Lagrangian methods share: they update a multiplier for each cost, and mix its advantage into the reward's."""

import dataclasses
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from surefoot import trees
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.algorithms.safe.costs import SafeLearner, with_cost_advantages, with_costs
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout
from surefoot.maths.constrained import PerCost
from surefoot.maths.descent import Values
from surefoot.maths.moments import Moments
from surefoot.updates.limits import by_cost
from surefoot.updates.multipliers import LagrangeState, Multiplier
from surefoot.updates.policy_gradient import AdvantageBatch, Learner

_UNIT_RATE = 0.05


class Pricing(eqx.Module):
    lagrange: LagrangeState = eqx.field(metadata=trees.stored_as(""))
    squared_units: PerCost
    """The running mean square of each cost's signal over the reward's; 0 until there has been a cost."""

    @property
    def rates(self) -> PerCost:
        """The penalty per unit of each cost. At ν = 1 a cost weighs as much as the reward."""
        known = self.squared_units > 0
        return known * self.lagrange.multipliers / jnp.sqrt(jnp.where(known, self.squared_units, 1.0))


@dataclasses.dataclass(frozen=True)
class Lagrangian:
    """The actor maximises (L_r − ν·L_c)/(1 + Σν), with ν updated once per batch (Ray et al., 2019).

    The other fields are the algorithm's settings of those names.
    """

    algorithm: AbstractOnPolicy
    multiplier: Multiplier
    penalty: Literal["objective", "reward"]
    cost_gamma: float | None
    cost_gae_lambda: float | None

    def init_learner(self, learner: Learner, envs: Envs, key: PRNGKeyArray) -> SafeLearner:
        count = len(self.algorithm.limits.costs)
        pricing = Pricing(LagrangeState.start(self.multiplier, count), jnp.zeros(count))
        return with_costs(self.algorithm, learner, envs, pricing, key, critics=self.penalty == "objective")

    def step_multipliers(self, learner: SafeLearner, rollout: Rollout) -> tuple[SafeLearner, Values]:
        """Estimate the episode costs J_C, and update the Lagrange multipliers ν by how far J_C is from its target."""
        episode_cost, limits, pricing = learner.episode_cost.after(rollout), self.algorithm.limits, learner.control
        aims = limits.aims(episode_cost)
        moved = pricing.lagrange.after(self.multiplier, episode_cost, aims, limits.costs)
        pricing = Pricing(trees.select(episode_cost.known, moved, pricing.lagrange), pricing.squared_units)
        values = by_cost(multiplier=pricing.lagrange.multipliers, aim=aims)
        return dataclasses.replace(learner, episode_cost=episode_cost, control=pricing), values

    def estimate_advantages(self, learner: SafeLearner, rollout: Rollout) -> tuple[SafeLearner, AdvantageBatch]:
        """The learner with its running cost scales updated, and the batch's advantages."""
        taken, old = rollout.transition, learner.control.squared_units
        step_costs = rollout.average(taken.costs**2)
        if self.penalty == "objective":
            batch = self.algorithm.estimate_advantages(learner, rollout)
            batch = with_cost_advantages(self.algorithm, learner, batch, self.cost_gamma, self.cost_gae_lambda)
            new = batch.samples.average(jnp.stack(batch.cost_advantages, axis=-1) ** 2)
        else:
            batch = self.algorithm.estimate_advantages(learner, rollout, taken.costs @ learner.control.rates)
            new = step_costs / Moments.empty().including(taken.reward, rollout.average).magnitude ** 2
        moved = jnp.where(step_costs > 0, jnp.where(old > 0, old + _UNIT_RATE * (new - old), new), old)
        return dataclasses.replace(learner, control=Pricing(learner.control.lagrange, moved)), batch


def objective_terms(pricing: Pricing, batch: AdvantageBatch) -> tuple[Array, Array]:
    """A_r/(1 + Σν) and ν·A_c/(1 + Σν), whose difference the actor maximises."""
    if not batch.cost_advantages:
        return batch.advantage, jnp.zeros_like(batch.advantage)
    costs = jnp.stack(batch.cost_advantages, axis=-1)
    share = 1 / (1 + pricing.lagrange.multipliers.sum(where=batch.samples.average(jnp.abs(costs)) > 0))
    return share * batch.advantage, costs @ (share * pricing.rates)
