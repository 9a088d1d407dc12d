"""What an off-policy update changes, and the steps that every such update is made of."""

import dataclasses
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms.safe.limits import Spending
from surefoot.algorithms.safe.multipliers import Prices
from surefoot.envs.batch import Leaves
from surefoot.experience.replay import Minibatch
from surefoot.maths.bounded import Action
from surefoot.maths.descent import Values, adam_step
from surefoot.networks.network import Network
from surefoot.networks.q_model import ActionCritic, BoundedActor, QModel, each_value


class Targets(eqx.Module):
    """Slow copies. An algorithm keeps those that it bootstraps from, and the rest are None."""

    actor: BoundedActor | None = None
    critics: tuple[ActionCritic, ...] | None = None
    state_critic: Network | None = None
    cost_critic: ActionCritic | None = None


class Budget(eqx.Module):
    """With cost limits: what episodes have been costing, and the price that is put on each cost."""

    spending: Spending
    prices: Prices


class Learner(eqx.Module):
    model: QModel = eqx.field(metadata=trees.stored_as(""))
    cost_critic: ActionCritic | None
    targets: Targets
    actor_moments: PyTree
    critic_moments: PyTree
    budget: Budget | None
    own: PyTree
    """Whatever else the algorithm learns."""
    updates: Int[Array, ""]

    def fit_critics(
        self, batch: Minibatch, next_value: Float[Array, " row"], next_action: Action, rate: ArrayLike
    ) -> tuple[Self, Values]:
        """One step of every critic towards reward + discount·`next_value`; and of the costs' critic likewise."""
        target = batch.reward + batch.discount * next_value

        def loss(networks: tuple[tuple[ActionCritic, ...], ActionCritic | None]) -> tuple[Scalar, Values]:
            critics, cost_critic = networks
            q = each_value(critics, batch.observation, batch.action)
            total = jnp.mean((q - target[:, None]) ** 2, axis=0).sum()
            values = {"critic_loss": total, "q": q.mean()}
            if cost_critic is None or self.targets.cost_critic is None:
                return total, values
            cost_target = batch.costs + batch.discount[:, None] * self.targets.cost_critic(batch.successor, next_action)
            cost_loss = jnp.mean((cost_critic(batch.observation, batch.action) - cost_target) ** 2, axis=0).sum()
            return total + cost_loss, values | {"cost_critic_loss": cost_loss}

        (critics, cost_critic), moments, values = adam_step(
            loss, (self.model.critics, self.cost_critic), self.critic_moments, rate
        )
        model = dataclasses.replace(self.model, critics=critics)
        return dataclasses.replace(self, model=model, cost_critic=cost_critic, critic_moments=moments), values

    def fit_actor(self, loss: Callable[[BoundedActor], tuple[Scalar, Values]], rate: ArrayLike) -> tuple[Self, Values]:
        actor, moments, values = adam_step(loss, self.model.actor, self.actor_moments, rate)
        model = dataclasses.replace(self.model, actor=actor)
        return dataclasses.replace(self, model=model, actor_moments=moments), values

    def penalty(self, observation: Leaves, action: Action) -> Float[Array, " row"] | float:
        """ν·Q_cost: the price of the costs that an action leads to."""
        if self.cost_critic is None or self.budget is None:
            return 0.0
        return (self.cost_critic(observation, action) * self.budget.prices.multipliers).sum(axis=-1)

    def move_targets(self, *, actor: ArrayLike | None = None, critics: ArrayLike | None = None) -> Self:
        """Soft updates, each by its share τ of the way to the network that is being trained."""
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
