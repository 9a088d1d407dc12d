"""What CPO and the Lagrangian methods add to an on-policy update: a critic and advantages for each cost."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.envs.envs import Envs
from surefoot.experience.by_agent import for_each_agent, for_team_signals
from surefoot.experience.episode_cost import EpisodeCost
from surefoot.networks.network import Architecture
from surefoot.updates.critics import estimate
from surefoot.updates.policy_gradient import AdvantageBatch, CostCritic, Learner


class SafeLearner(Learner):
    episode_cost: EpisodeCost = eqx.field(kw_only=True, metadata=trees.stored_as("spending"))
    control: PyTree = eqx.field(kw_only=True)
    """What steers the policy towards its limits: CPO's margins, or the Lagrange multipliers."""


def with_costs(
    algorithm: AbstractOnPolicy,
    learner: Learner,
    envs: Envs,
    control: PyTree,
    key: PRNGKeyArray,
    *,
    critics: bool = True,
) -> SafeLearner:
    """The initial learner, with `control` and, if `critics` is set, a critic for each cost."""

    def cost_critic(index: int) -> CostCritic:
        if not algorithm.critic:
            return CostCritic(None, None)
        critic = learner.model.new_critic(Architecture.of(algorithm), jax.random.fold_in(key, 2 + index))
        return CostCritic(critic, algorithm.critic_fit.init(critic, envs.num_envs))

    count = envs.spec.num_costs
    cost_critics = tuple(map(cost_critic, range(count if critics else 0)))
    return SafeLearner(
        learner.model,
        learner.opt_state,
        learner.critic_state,
        cost_critics,
        episode_cost=EpisodeCost.unknown(count),
        control=control,
    )


def with_cost_advantages(
    algorithm: AbstractOnPolicy,
    learner: SafeLearner,
    batch: AdvantageBatch,
    gamma: float | None,
    gae_lambda: float | None,
) -> AdvantageBatch:
    """The batch with GAE advantages for each of the learner's cost critics. A γ or λ of None means the reward's."""
    rollout, samples, costs = batch.rollout, batch.samples, batch.rollout.transition.costs
    gamma = algorithm.discount if gamma is None else gamma
    gae_lambda = algorithm.advantage_lambda if gae_lambda is None else gae_lambda
    spec, read = learner.model.spec, learner.model.for_critic
    shared = for_team_signals(spec, rollout)
    found = [
        estimate(each.critic, each.state, read, shared, for_each_agent(spec, costs[..., i]), gamma, gae_lambda)
        for i, each in enumerate(learner.cost_critics)
    ]
    # Under a limit of 0 there is no slack, so the critic's errors would dominate a batch that had no cost.
    aims = algorithm.limits.aims(learner.episode_cost)
    counts = (aims != 0) | (learner.episode_cost.cost != 0) | (rollout.average(jnp.abs(costs)) > 0)
    advantages = samples.arrange([each.advantage for each in found])
    centred = tuple(counts[i] * (advantage - samples.average(advantage)) for i, advantage in enumerate(advantages))
    return batch._replace(estimates=(*batch.estimates, *found), cost_advantages=centred)
