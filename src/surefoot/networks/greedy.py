"""DQN's model, whose policy is its critic."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.maths.distributions import Categorical
from surefoot.maths.moments import Moments
from surefoot.networks.branches import branches_of
from surefoot.networks.discrete import DiscreteCritic
from surefoot.networks.model import AbstractModel, basics
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import Normaliser
from surefoot.networks.q_model import input_scaling


class Penalty(eqx.Module):
    """ν·Q_cost."""

    cost_critic: DiscreteCritic
    multipliers: Float[Array, " cost"]
    costs: Moments
    """The statistics of the costs, in whose unit the critic predicts."""


class GreedyActor(eqx.Module):
    """It samples ε-greedily. Under cost limits it samples softmax((Q − ν·Q_cost)/`temperature`) instead.

    The best policy within a limit may have to mix actions, and a greedy one would jump past it as ν changes.
    """

    critic: DiscreteCritic
    penalty: Penalty | None
    epsilon: float = eqx.field(static=True)
    temperature: float = eqx.field(static=True)

    def __call__(self, observation: Leaves, mask: Array | None = None) -> Categorical:
        """The distribution whose logits are the actions' values."""
        values = self.critic.table(observation)[..., 0, :, :]
        if self.penalty:
            costs = self.penalty.multipliers[:, None, None] * self.penalty.cost_critic.table(observation)
            values = (values - costs.sum(axis=-3)) / self.temperature
        return Categorical.masked(values, branches_of(self.critic.actions).allowed(mask))

    def step(self, observation: Leaves, mask: Array | None, *_: object) -> tuple[Categorical, None]:
        by_value = self(observation, mask)
        return by_value if self.penalty else by_value.epsilon_greedy(self.epsilon), None

    def blank_memory(self, *batch: int) -> None:
        return None

    def to_env(self, action: Array) -> Leaves:
        return branches_of(self.critic.actions).to_env(action)


@final
class GreedyModel(AbstractModel):
    """A normaliser and a Q-network, which predicts in units of the rewards' root mean square."""

    normaliser: Normaliser
    actor: GreedyActor
    rewards: Moments

    family: ClassVar[str] = "dqn"
    state_critic: ClassVar[None] = None
    values_need_masks: ClassVar[bool] = True

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture,
        *,
        dueling: bool,
        epsilon: float,
        temperature: float,
        costs: int,
        key: PRNGKeyArray,
        **scaling: Any,
    ) -> "GreedyModel":
        """`scaling` are the arguments of `input_scaling`."""
        # The user's `actor_network` is the Q-network.
        as_critic = dataclasses.replace(architecture, critic_network=architecture.actor_network)
        critic, (key, cost_key) = partial(DiscreteCritic, spec, as_critic, dueling=dueling), jax.random.split(key)
        penalty = Penalty(critic(costs, key=cost_key), jnp.zeros(costs), Moments.empty((costs,))) if costs else None
        actor = GreedyActor(critic(key=key), penalty, epsilon, temperature)
        return GreedyModel(
            **basics(spec, architecture, **input_scaling(**scaling)), actor=actor, rewards=Moments.empty()
        )

    def details(self) -> dict[str, Any]:
        actor = self.actor
        return {
            "dueling": actor.critic.dueling,
            "epsilon": actor.epsilon,
            "temperature": actor.temperature,
            "costs": actor.penalty.cost_critic.outputs if actor.penalty else 0,
            "relative_goals": self.normaliser.difference is not None,
        }

    @staticmethod
    def from_details(
        spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any
    ) -> "GreedyModel":
        own = {name: details[name] for name in ("dueling", "epsilon", "temperature", "costs", "relative_goals")}
        return GreedyModel.make(spec, architecture, **own, **common)

    @property
    def critics(self) -> tuple[DiscreteCritic]:
        return (self.actor.critic,)

    def with_critics(self, critics: Any, state_critic: None = None) -> "GreedyModel":
        return dataclasses.replace(self, actor=dataclasses.replace(self.actor, critic=critics[0]))

    @property
    def has_values(self) -> bool:
        return True

    def value(self, observation: Leaves, mask: Array | None = None) -> Float[Array, "*batch"]:
        seen = self.normaliser(observation)
        return self.rewards.magnitude * self.actor.critic(seen, self.actor(seen, mask).mode())[..., 0]
