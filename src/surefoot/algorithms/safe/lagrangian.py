"""The update that Lagrangian methods share: price each cost, and take an unconstrained step."""

from typing import Annotated, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms.safe.base import AbstractConstrained, Advantages, SafeLearner
from surefoot.algorithms.safe.limits import by_cost
from surefoot.algorithms.safe.multipliers import MultiplierSetting, PIDMultiplier, Prices
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.experience.spending import Spending
from surefoot.maths.constrained import PerCost
from surefoot.maths.descent import Values
from surefoot.maths.moments import Moments
from surefoot.networks.actor import Actor
from surefoot.settings import About

_UNIT_RATE = 0.05


class Pricing(eqx.Module):
    prices: Prices = eqx.field(metadata=trees.stored_as(""))
    squared_units: PerCost
    """The running mean square of each cost's signal over the reward's; 0 until there has been a cost."""

    @property
    def rates(self) -> PerCost:
        """What a unit of each cost is charged. At ν = 1 it weighs as much as the reward."""
        known = self.squared_units > 0
        return known * self.prices.multipliers / jnp.sqrt(jnp.where(known, self.squared_units, 1.0))


class AbstractLagrangian(AbstractConstrained):
    """The actor raises (L_r − ν·L_c)/(1 + Σν), with ν moved once a batch and then held (Ray et al., 2019)."""

    multiplier: MultiplierSetting = PIDMultiplier()
    penalty: Annotated[
        Literal["objective", "reward"],
        About("Where the price goes. In the reward it needs no cost critic, but the critic's targets drift with it."),
    ] = "objective"

    def init_control(self) -> Pricing:
        return Pricing(Prices.start(self.multiplier, len(self.limits.costs)), jnp.zeros(len(self.limits.costs)))

    def steer(self, control: Pricing, spending: Spending) -> Pricing:
        prices = control.prices.after(self.multiplier, spending, self.aims(spending), self.limits.costs)
        return Pricing(prices, control.squared_units)

    def having_seen(self, control: Pricing, rollout: Rollout, samples: Samples, advantages: Advantages) -> Pricing:
        old, step_costs = control.squared_units, rollout.average(rollout.transition.costs**2)
        if self.learns_costs:
            new = samples.average(jnp.stack(advantages.costs, axis=-1) ** 2)
        else:
            new = step_costs / Moments.empty().including(rollout.transition.reward, rollout.average).magnitude ** 2
        moved = jnp.where(old > 0, old + _UNIT_RATE * (new - old), new)
        return Pricing(control.prices, jnp.where(step_costs > 0, moved, old))

    @property
    def learns_costs(self) -> bool:
        return self.penalty == "objective"

    def reward_to_learn(self, control: Pricing, rollout: Rollout) -> Float[Array, "time copy"]:
        taken = rollout.transition
        return taken.reward if self.learns_costs else taken.reward - taken.costs @ control.rates

    def improve_within(
        self, learner: SafeLearner, samples: Samples, advantages: Advantages, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        multipliers, reward, penalty = learner.control.prices.multipliers, advantages.reward, jnp.zeros(())
        if self.learns_costs:
            costs = jnp.stack(advantages.costs, axis=-1)
            share = 1 / (1 + multipliers.sum(where=samples.average(jnp.abs(costs)) > 0))
            reward, penalty = share * reward, costs @ (share * learner.control.rates)
        actor, optimiser, values = self.improve_priced(learner, samples, reward, penalty, decay, key)
        return actor, optimiser, values | by_cost(multiplier=multipliers)

    def improve_priced(
        self, learner: SafeLearner, samples: Samples, reward: Array, penalty: Array, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        """The unconstrained step on the mixed advantage, `reward − penalty`."""
        return self.improve(learner.model.actor, learner.actor_optimiser, samples, reward - penalty, decay, key)
