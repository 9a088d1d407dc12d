"""The update that Lagrangian methods share: price each cost, and take an unconstrained step."""

from typing import Annotated, Literal

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from surefoot.algorithms.safe.base import AbstractConstrained, Advantages, SafeLearner
from surefoot.algorithms.safe.limits import by_cost
from surefoot.algorithms.safe.multipliers import MultiplierSetting, PIDMultiplier, Prices
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.maths.constrained import PerCost
from surefoot.maths.descent import Values
from surefoot.networks.actor import Actor
from surefoot.settings import About


class AbstractLagrangian(AbstractConstrained):
    """The actor raises (L_r − ν·L_c)/(1 + Σν), with ν moved once a batch and then held (Ray et al., 2019)."""

    multiplier: MultiplierSetting = PIDMultiplier()
    penalty: Annotated[
        Literal["objective", "reward"],
        About("Where the price goes. In the reward it needs no cost critic, but the critic's targets drift with it."),
    ] = "objective"

    def init_control(self) -> Prices:
        return Prices(*self.multiplier.init(self.aims))

    def steer(self, control: Prices, cost: PerCost) -> Prices:
        return Prices(*self.multiplier.update(control.rule, cost, self.aims))

    @property
    def learns_costs(self) -> bool:
        return self.penalty == "objective"

    def reward_to_learn(self, control: Prices, rollout: Rollout) -> Float[Array, "time copy"]:
        taken = rollout.transition
        return taken.reward if self.learns_costs else taken.reward - taken.costs @ control.multipliers

    def improve_within(
        self, learner: SafeLearner, samples: Samples, advantages: Advantages, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        multipliers, reward, penalty = learner.control.multipliers, advantages.reward, jnp.zeros(())
        if self.learns_costs:
            share = 1 / (1 + multipliers.sum())
            reward, penalty = share * reward, jnp.stack(advantages.costs, axis=-1) @ (share * multipliers)
        actor, optimiser, values = self.improve_priced(learner, samples, reward, penalty, decay, key)
        return actor, optimiser, values | by_cost(multiplier=multipliers)

    def improve_priced(
        self, learner: SafeLearner, samples: Samples, reward: Array, penalty: Array, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        """The unconstrained step on the mixed advantage, `reward − penalty`."""
        return self.improve(learner.model.actor, learner.actor_optimiser, samples, reward - penalty, decay, key)
