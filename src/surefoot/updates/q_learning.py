"""What an off-policy update changes, and the steps that every such update is made of."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PyTree, Scalar

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.experience.episode_cost import EpisodeCost
from surefoot.experience.replay import Minibatch
from surefoot.maths.average import Average
from surefoot.maths.descent import Optimiser, Values
from surefoot.maths.moments import Moments
from surefoot.networks.discrete import DiscreteCritic
from surefoot.networks.greedy import GreedyModel
from surefoot.networks.network import Network
from surefoot.networks.q_model import ActionCritic, Critics, QModel, each_value
from surefoot.updates.gradient_steps import td_errors, weighted_mean
from surefoot.updates.multipliers import LagrangeState


class Targets(eqx.Module):
    """The target networks. An algorithm keeps those that it bootstraps from, and the rest are None."""

    actor: Any = None
    critics: Critics | None = None
    state_critic: Network | None = None
    cost_critic: ActionCritic | DiscreteCritic | None = None


class CostState(eqx.Module):
    """With cost limits: the running episode costs, and a Lagrange multiplier for each cost."""

    episode_cost: EpisodeCost = eqx.field(metadata=trees.stored_as("spending"))
    lagrange: LagrangeState = eqx.field(metadata=trees.stored_as("prices"))
    costs: Moments
    """Running statistics of per-step costs. The cost critic predicts in units of their root mean square."""


class Learner(eqx.Module):
    model: Any = eqx.field(metadata=trees.stored_as(""))
    """A `QModel`, or DQN's `GreedyModel`."""
    cost_critic: Any
    targets: Targets
    actor_opt_state: PyTree = eqx.field(metadata=trees.stored_as("actor_moments"))
    critic_opt_state: PyTree = eqx.field(metadata=trees.stored_as("critic_moments"))
    budget: CostState | None
    extra_state: PyTree = eqx.field(metadata=trees.stored_as("own"))
    """Whatever else the algorithm learns, or None. Its `times(factor)` converts it to another unit of reward."""
    updates: Int[Array, ""]

    @staticmethod
    def start(
        model: QModel | GreedyModel,
        targets: Targets,
        optimisers: tuple[Optimiser | None, Optimiser],
        *,
        extra_state: PyTree = None,
        cost_critic: ActionCritic | DiscreteCritic | None = None,
        budget: CostState | None = None,
    ) -> "Learner":
        """The initial learner. `optimisers` are the actor's, if it is trained, and the critics'."""
        targets = dataclasses.replace(targets, cost_critic=cost_critic)
        opt_states = optimisers[0] and optimisers[0].init(model.actor), optimisers[1].init((model.critics, cost_critic))
        return Learner(model, cost_critic, targets, *opt_states, budget, extra_state, jnp.int32(0))

    @property
    def reward_unit(self) -> Scalar:
        """The reward scale: what a critic's output of 1 stands for."""
        return self.model.rewards.magnitude

    def including_rewards(self, rewards: Float[Array, "*batch"], average: Average) -> Self:
        """Update the reward scale, and rescale the critics to preserve their values (van Hasselt et al., 2016)."""
        model, moments = self.model, self.model.rewards.including(rewards, average)
        factor = model.rewards.conversion_to(moments)

        def converted(holder: Any) -> dict[str, Any]:
            critics = holder.critics and tuple(critic.times(factor) for critic in holder.critics)
            return {"critics": critics, "state_critic": holder.state_critic and holder.state_critic.times(factor)}

        model = dataclasses.replace(model.with_critics(**converted(model)), rewards=moments)
        targets = dataclasses.replace(self.targets, **converted(self.targets))
        # A policy file does not carry this state, so before the first update there is nothing to convert.
        own = self.extra_state and self.extra_state.times(jnp.where(self.updates > 0, factor, 1.0))
        return dataclasses.replace(self, model=model, targets=targets, extra_state=own)

    def including_costs(self, costs: Float[Array, "*batch cost"], average: Average) -> Self:
        """Update the cost scales, and rescale the cost critic to preserve its values."""
        assert self.budget
        budget = dataclasses.replace(self.budget, costs=self.budget.costs.including(costs, average))
        factors, both = self.budget.costs.conversion_to(budget.costs), (self.cost_critic, self.targets.cost_critic)
        critic, target = (own and own.times(factors) for own in both)
        targets = dataclasses.replace(self.targets, cost_critic=target)
        return dataclasses.replace(self, cost_critic=critic, targets=targets, budget=budget)

    def fit_critics(
        self,
        batch: Minibatch,
        next_value: Float[Array, " row"],
        next_action: Any,
        optimiser: Optimiser,
        loss_of: Callable[[Array], Array] = jnp.square,
    ) -> tuple[Self, Values]:
        """One gradient step of every critic towards reward + discount·`next_value`, and of any cost critic."""
        target = batch.reward + batch.discount * next_value

        def loss(critics: Critics) -> tuple[Scalar, Values]:
            q = each_value(critics, batch.observation, batch.action)
            total = weighted_mean(batch, loss_of(errors := q - target[:, None])).sum()
            values = {"critic_loss": self.reward_unit**2 * total, "q": self.reward_unit * q.mean()}
            return total, values | td_errors(batch, jnp.abs(errors).mean(axis=1))

        return self.fit_critics_by(loss, batch, next_action, optimiser)

    def fit_critics_by(
        self,
        own_loss: Callable[[Critics], tuple[Scalar, Any]],
        batch: Minibatch,
        next_action: Any,
        optimiser: Optimiser,
    ) -> tuple[Self, Any]:
        """One gradient step of every critic down `own_loss`, and of any cost critic down its squared error."""

        def loss(networks: tuple[Critics, ActionCritic | None]) -> tuple[Scalar, Values]:
            (total, values), cost_critic = own_loss(networks[0]), networks[1]
            if cost_critic is None or self.targets.cost_critic is None or self.budget is None:
                return total, values
            units, later = self.budget.costs.magnitude, self.targets.cost_critic(batch.successor, next_action)
            cost_target = batch.costs / units + batch.discount[:, None] * later
            errors = weighted_mean(batch, (cost_critic(batch.observation, batch.action) - cost_target) ** 2)
            return total + errors.sum(), values | {"cost_critic_loss": errors @ units**2}

        (critics, cost_critic), opt_state, values = optimiser.step(
            loss, (self.model.critics, self.cost_critic), self.critic_opt_state
        )
        model = self.model.with_critics(critics)
        return dataclasses.replace(self, model=model, cost_critic=cost_critic, critic_opt_state=opt_state), values

    def fit_actor(self, loss: Callable[[Any], tuple[Scalar, Values]], optimiser: Optimiser) -> tuple[Self, Values]:
        """One gradient step of the actor. To the loss's own values it adds `actor_loss`, in reward units."""
        (total, values), gradient = jax.value_and_grad(loss, has_aux=True)(self.model.actor)
        actor, opt_state = optimiser.apply(gradient, self.model.actor, self.actor_opt_state)
        values = values | {"actor_loss": self.reward_unit * total}
        model = dataclasses.replace(self.model, actor=actor)
        return dataclasses.replace(self, model=model, actor_opt_state=opt_state), values

    def penalty(self, observation: Leaves, action: Any) -> Float[Array, " row"] | float:
        """The Lagrangian penalty ν·Q_cost, summed over the costs; 0 without cost limits."""
        if self.cost_critic is None or self.budget is None:
            return 0.0
        return (self.cost_critic(observation, action) * self.budget.lagrange.multipliers).sum(axis=-1)

    def with_targets_copied(self) -> Self:
        return self.move_targets(actor=1.0, critics=1.0)

    def move_targets(self, *, actor: ArrayLike | None = None, critics: ArrayLike | None = None) -> Self:
        """Soft (Polyak) updates of the target networks, each with its own τ. None leaves a target unchanged."""
        model, old = self.model, self.targets

        def moved(target: PyTree, online: PyTree, tau: ArrayLike | None) -> PyTree:
            return target if target is None or tau is None else optax.incremental_update(online, target, tau)

        targets = Targets(
            moved(old.actor, model.actor, actor),
            moved(old.critics, model.critics, critics),
            moved(old.state_critic, model.state_critic, critics),
            moved(old.cost_critic, self.cost_critic, critics),
        )
        return dataclasses.replace(self, targets=targets)
