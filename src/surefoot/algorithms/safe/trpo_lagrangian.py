"""TRPO with a Lagrange multiplier for each cost."""

from functools import partial
from typing import Any, final

import jax
from jaxtyping import PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy, LongGamma, TeamReward
from surefoot.algorithms.on_policy.trpo import TRPO
from surefoot.algorithms.safe.costs import SafeLearner
from surefoot.algorithms.safe.lagrangian import Lagrangian, objective_terms
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout
from surefoot.maths.descent import Values
from surefoot.settings import part_from
from surefoot.updates.multipliers import MultiplierSetting, PIDMultiplier
from surefoot.updates.step_rules import StepRuleSetting, TrustRegion


@final
class TRPOLagrangian(AbstractOnPolicy):
    """TRPO with a Lagrange multiplier for each cost. It meets its limits late in training, not throughout.

    Ray et al. (2019), with the PID multiplier of Stooke et al. (2020) by default.
    """

    cost_limit: words.CostLimit = 25.0
    headroom: words.Headroom = None
    verdict_episodes: words.VerdictEpisodes = None
    cost_gamma: words.CostGamma = None
    cost_gae_lambda: words.CostGaeLambda = None
    multiplier: MultiplierSetting = PIDMultiplier()
    penalty: words.Penalty = "objective"

    reward: TeamReward = "team"
    gamma: LongGamma = None  # type: ignore[assignment]
    gae_lambda: words.GaeLambda = 0.97
    batch_steps: words.BatchSteps = 4096
    initial_std: words.InitialStd = 0.6
    schedule: words.ScheduleDecay = "linear"
    max_kl: words.MaxKl = 0.02
    cg_steps: words.CgSteps = 10
    cg_damping: words.CgDamping = 0.1
    fisher_fraction: words.FisherFraction = 1.0
    step_rule: StepRuleSetting = TrustRegion()

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> SafeLearner:
        learner = part_from(self, TRPO).init_learner(envs, key)
        return part_from(self, Lagrangian, algorithm=self).init_learner(learner, envs, key)

    def update(
        self, learner: SafeLearner, rollout: Rollout, /, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[SafeLearner, Values]:
        actor_key, critic_key = jax.random.split(key)
        lagrangian, trpo = part_from(self, Lagrangian, algorithm=self), part_from(self, TRPO)
        learner, multipliers = lagrangian.step_multipliers(learner, rollout)
        learner, batch = lagrangian.estimate_advantages(learner, rollout)
        reward, penalty = objective_terms(learner.control, batch)
        step_actor = partial(trpo.step_actor, learner, batch.samples, reward - penalty, decay, actor_key)
        learner, values = self.step_actor_and_critics(learner, batch, step_actor, decay, critic_key)
        return learner, values | multipliers
