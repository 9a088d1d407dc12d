"""What every constrained on-policy algorithm does around its own way of trading reward against cost."""

import abc
import dataclasses
from typing import Annotated, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy, Learner, OnPolicyState
from surefoot.algorithms.on_policy.critics import CriticState, Estimate, estimate
from surefoot.algorithms.safe.limits import AbstractLimited, by_cost
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.experience.score import per_cost
from surefoot.experience.spending import Spending
from surefoot.experience.verdict import check_limits
from surefoot.maths.descent import Values
from surefoot.networks.actor import Actor
from surefoot.networks.critic import Critic
from surefoot.networks.policy import Policy
from surefoot.settings import About


class CostCritic(eqx.Module):
    critic: Critic | None = eqx.field(metadata=trees.stored_as(""))
    state: CriticState | None = eqx.field(metadata=trees.stored_as(""))


class SafeLearner(Learner):
    """A learner, with a critic for each cost and whatever steers it towards its limits."""

    cost_critics: tuple[CostCritic, ...]
    spending: Spending
    control: PyTree


class Advantages(NamedTuple):
    reward: Float[Array, " row *time"]
    """Standardised."""
    costs: tuple[Float[Array, " row *time"], ...]
    """Centred but not rescaled: their size must stay in the units of the limits."""


class AbstractConstrained(AbstractOnPolicy, AbstractLimited):
    """An on-policy algorithm with limits. It supplies `steer`, once a batch, and `improve_within`."""

    cost_limit: words.CostLimit = 25.0
    cost_gamma: Annotated[
        float | None,
        About("The costs' discount; none means gamma. It is not read with penalty=reward.", at_least=0, at_most=1),
    ] = None
    cost_gae_lambda: Annotated[
        float | None,
        About(
            "gae_lambda for the costs; none means the same. It is not read with penalty=reward, or without a critic.",
            at_least=0,
            at_most=1,
        ),
    ] = None

    @abc.abstractmethod
    def init_control(self) -> PyTree:
        """The first state of whatever `steer` adjusts."""

    @abc.abstractmethod
    def steer(self, control: PyTree, spending: Spending) -> PyTree:
        """Respond to a new estimate of the episode costs."""

    @abc.abstractmethod
    def improve_within(
        self, learner: SafeLearner, samples: Samples, advantages: Advantages, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        """A better actor and its optimiser's state. `learner` has this batch's spending and control already."""

    def having_seen(self, control: PyTree, rollout: Rollout, samples: Samples, advantages: Advantages) -> PyTree:
        return control

    def reward_to_learn(self, control: PyTree, rollout: Rollout) -> Float[Array, "time copy"]:
        return rollout.transition.reward

    @property
    def learns_costs(self) -> bool:
        """Whether each cost gets advantages of its own."""
        return True

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> SafeLearner:
        check_limits(self.limits.costs, envs.spec.num_costs)
        learner, count = super().init_learner(envs, key), envs.spec.num_costs
        model, critics = learner.model, []
        for i in range(count if self.learns_costs else 0):
            if not self.critic:
                critics.append(CostCritic(None, None))
                continue
            own_key = jax.random.fold_in(key, 2 + i)
            critic = Critic.make(envs.spec.observations, model.form, encoder=self.encoder, key=own_key)
            critics.append(CostCritic(critic, self.critic_fit.init(critic, envs.num_envs)))
        spending = Spending.unknown(count)
        return SafeLearner(
            model, learner.actor_optimiser, learner.critic_state, tuple(critics), spending, self.init_control()
        )

    def update(
        self, learner: Learner, rollout: Rollout, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[SafeLearner, Values]:
        assert isinstance(learner, SafeLearner)
        actor_key, critic_key = jax.random.split(key)
        model, spending = learner.model, learner.spending.after(rollout)
        control = trees.select(spending.known, self.steer(learner.control, spending), learner.control)
        steered = dataclasses.replace(learner, spending=spending, control=control)

        samples = Samples.of(rollout, model.normaliser, self.sequence_length)
        critics = CostCritic(model.critic, learner.critic_state), *learner.cost_critics
        found = self._estimates(critics, steered, rollout)
        reward, *costs = samples.arrange([each.advantage for each in found])
        average, aims = samples.average, self.aims(spending)
        # Under a limit of 0 there is no slack, so the critic's errors would rule a batch that in truth cost nothing.
        counts = (aims != 0) | (spending.cost != 0) | (rollout.average(jnp.abs(rollout.transition.costs)) > 0)
        centred = (counts[i] * (cost - average(cost)) for i, cost in enumerate(costs))
        advantages = Advantages(average.standardise(reward), tuple(centred))
        control = self.having_seen(control, rollout, samples, advantages)
        steered = dataclasses.replace(steered, control=control)

        (actor, optimiser, values), (own, *fits) = self.both(
            lambda: self.improve_within(steered, samples, advantages, decay, actor_key),
            lambda: [
                self.critic_fit(each.critic, each.state, samples, its_own, decay, critic_key)
                for each, its_own in zip(critics, found, strict=True)
            ],
        )
        critic, critic_state, critic_values = own
        for name, (_, _, cost_values) in zip(per_cost("cost", len(fits)), fits, strict=True):
            critic_values |= {f"{name}_{column}": value for column, value in cost_values.items()}
        normaliser = model.normaliser.including(rollout.view.observation, rollout.average)
        model = dataclasses.replace(model, normaliser=normaliser, actor=actor, critic=critic)
        cost_critics = tuple(CostCritic(*fit[:2]) for fit in fits)
        return SafeLearner(
            model, optimiser, critic_state, cost_critics, spending, control
        ), values | critic_values | by_cost(aim=aims)

    def policy(self, state: OnPolicyState) -> Policy:
        return Policy(state.learner.model, deterministic=False, cost_limits=self.limits.costs)

    def default_num_envs(self, spec: EnvSpec) -> int:
        """Few enough that episodes finish in every batch: an old estimate of the cost makes training overshoot."""
        return max(1, min(16, self.batch_steps // (spec.max_episode_steps or 1)))

    def _estimates(self, critics: tuple[CostCritic, ...], learner: SafeLearner, rollout: Rollout) -> list[Estimate]:
        """For the reward, and then for each cost that has advantages of its own."""
        gamma = self.gamma if self.cost_gamma is None else self.cost_gamma
        gae_lambda = self.advantage_lambda if self.cost_gae_lambda is None or not self.critic else self.cost_gae_lambda
        signals = [(self.reward_to_learn(learner.control, rollout), self.gamma, self.advantage_lambda)]
        signals += [(rollout.transition.costs[..., i], gamma, gae_lambda) for i in range(len(critics) - 1)]
        pairs = zip(critics, signals, strict=True)
        return [estimate(each.critic, each.state, learner.model.normaliser, rollout, *signal) for each, signal in pairs]
