"""Constrained policy optimisation."""

import dataclasses
from functools import partial
from typing import Annotated, Any, final

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy, LongGamma, TeamReward
from surefoot.algorithms.safe.costs import SafeLearner, with_cost_advantages, with_costs
from surefoot.envs.envs import Envs
from surefoot.experience.episode_cost import EpisodeCost
from surefoot.experience.rollout import Rollout
from surefoot.maths.conjugate_gradient import Vector, conjugate_gradient
from surefoot.maths.constrained import PerCost, constrained_search, constrained_step
from surefoot.maths.descent import Values
from surefoot.maths.fisher import damped
from surefoot.settings import About
from surefoot.updates.limits import by_cost
from surefoot.updates.policy_gradient import ActorStep, AdvantageBatch
from surefoot.updates.step_rules import Shrink, Tries
from surefoot.updates.surrogate import Surrogate


@final
class CPO(AbstractOnPolicy):
    """Constrained policy optimisation: each step is the best that the trust region and the cost limits allow.

    Achiam et al. (2017). It stays near its limits throughout training, and has no multiplier to tune.
    """

    cost_limit: words.CostLimit = 25.0
    headroom: words.Headroom = None
    verdict_episodes: words.VerdictEpisodes = None
    cost_gamma: words.CostGamma = None
    cost_gae_lambda: words.CostGaeLambda = None
    reward: TeamReward = "team"
    gamma: LongGamma = None  # type: ignore[assignment]
    batch_steps: words.BatchSteps = 4096
    initial_std: words.InitialStd = 0.6
    schedule: words.ScheduleDecay = "linear"
    max_kl: words.MaxKl = 0.02
    cg_steps: words.CgSteps = 10
    cg_damping: words.CgDamping = 0.1
    fisher_fraction: words.FisherFraction = 1.0
    shrink: Shrink = 0.8
    tries: Tries = 10
    margin_rate: Annotated[
        float, About("How fast a margin grows under lasting violations, to tighten the limit. 0 is off.", at_least=0)
    ] = 0.03
    cost_tolerance: Annotated[
        float, About("How far past its slack the line search lets an episode's cost rise.", at_least=0)
    ] = 0.0

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> SafeLearner:
        margins = jnp.zeros(len(self.limits.costs))
        return with_costs(self, self.make_learner(envs, lambda _: None, key), envs, margins, key)

    def update(
        self, learner: SafeLearner, rollout: Rollout, /, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[SafeLearner, Values]:
        actor_key, critic_key = jax.random.split(key)
        episode_cost = learner.episode_cost.after(rollout)  # J_C(π)
        margins = jnp.where(episode_cost.known, self.margins_after(learner.control, episode_cost), learner.control)
        learner = dataclasses.replace(learner, episode_cost=episode_cost, control=margins)
        batch = self.estimate_advantages(learner, rollout)
        batch = with_cost_advantages(self, learner, batch, self.cost_gamma, self.cost_gae_lambda)
        step_actor = partial(self.step_actor, learner, batch, decay, actor_key)
        return self.step_actor_and_critics(learner, batch, step_actor, decay, critic_key)

    def policy_parts(self, state: Any) -> tuple[Any, ...]:
        return *super().policy_parts(state), state.learner.control

    def margins_after(self, margins: PerCost, episode_cost: EpisodeCost) -> PerCost:
        # No cost is below an aim of 0, so there a margin could never shrink again.
        aims = self.limits.aims(episode_cost)
        return jnp.maximum(0.0, margins + self.margin_rate * (episode_cost.cost - aims)) * (aims != 0)

    def step_actor(self, learner: SafeLearner, batch: AdvantageBatch, decay: Any, key: PRNGKeyArray) -> ActorStep:
        """Maximise gᵀx, subject to c + bᵀx ≤ 0 for each cost and ½·xᵀFx ≤ δ (equation 11); then backtrack."""
        surrogate, episode_cost = Surrogate(learner.model.actor, batch.samples), learner.episode_cost
        aims, max_kl = self.limits.aims(episode_cost), decay * self.max_kl
        # The surrogates are means per step and the limits are sums per episode, so the gap c is shared over the steps.
        # In a team each agent's step counts, since the changes that the agents make to the cost add up.
        length = episode_cost.length * jnp.maximum(
            batch.samples.average.count / jnp.maximum(batch.rollout.average.count, 1), 1
        )
        gap = (episode_cost.cost - aims + learner.control) / length
        gap = jnp.where((episode_cost.cost == 0) & (aims >= 0), jnp.minimum(gap, 0), gap)  # No margin can ask for less.
        gap *= jnp.sqrt(decay)  # The whole step shrinks, so the last policy does not rest on one noisy estimate.

        gradient = surrogate.gradient(batch.advantage, self.entropy_weight)
        gradients = jnp.stack([gradient, *map(surrogate.gradient, batch.cost_advantages)])
        product = damped(surrogate.fisher_product(self.fisher_fraction, jax.random.split(key)[0]), self.cg_damping)
        solved = jax.lax.map(lambda target: conjugate_gradient(product, target, steps=self.cg_steps), gradients)
        reward, costs = jax.tree.map(lambda rows: rows[0], solved), jax.tree.map(lambda rows: rows[1:], solved)
        proposal = constrained_step(reward, costs, gap, max_kl)

        def measure(params: Vector) -> tuple[Scalar, Scalar, PerCost]:
            new = surrogate.distribution(params)
            gain = surrogate.gain_share(new, batch.advantage, self.entropy_weight)
            rise = jnp.stack([surrogate.gain_share(new, cost) for cost in batch.cost_advantages])
            return surrogate.average.total(gain), surrogate.kl(new), surrogate.average.total(rise)

        tolerance = self.cost_tolerance / length
        search = constrained_search(
            surrogate.params, proposal, measure, gap, max_kl, tolerance=tolerance, shrink=self.shrink, tries=self.tries
        )
        gain, kl, rise = search.measured
        values = {
            "case": proposal.case,
            "unreachable": proposal.unreachable,
            "accepted": search.accepted,
            "backtracks": search.backtracks,
            "gain": gain,
            "kl": kl,
            "kl_multiplier": proposal.kl_multiplier,
            "q": proposal.q,
            "entropy": surrogate.average(surrogate.old.entropy()),
            "gradient_norm": jnp.linalg.norm(gradient),
            "cg_residual": solved.residual.max(),
        }
        values |= by_cost(
            multiplier=proposal.cost_multipliers,
            aim=aims,
            margin=learner.control,
            gap=gap,
            r=proposal.r,
            s=proposal.s,
            A=proposal.spare_gain,
            B=proposal.spare_kl,
            expected_cost_rise=rise * length,
        )
        return surrogate.unflatten(search.params), None, values
