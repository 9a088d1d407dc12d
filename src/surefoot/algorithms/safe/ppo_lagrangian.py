"""PPO with a Lagrange multiplier for each cost."""

from functools import partial
from typing import Annotated, Any, final

import jax
from jaxtyping import PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy, LongGamma, MaxGradientNorm, TeamReward
from surefoot.algorithms.on_policy.ppo import PPO
from surefoot.algorithms.safe.costs import SafeLearner
from surefoot.algorithms.safe.lagrangian import Lagrangian, objective_terms
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout
from surefoot.maths.descent import Values
from surefoot.settings import About, part_from
from surefoot.updates.multipliers import MultiplierSetting, PIDMultiplier


@final
class PPOLagrangian(AbstractOnPolicy):
    """PPO with a Lagrange multiplier for each cost. It meets its limits late in training, not throughout.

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
    initial_std: words.InitialStd = 0.6
    objective: words.ProximalObjective = "clipped"
    clip: words.Clip = 0.2
    max_kl: words.TargetKl = None
    early_stop: words.EarlyStop = None
    epochs: words.Epochs = 10
    optimiser: words.ActorOptimiser = "adam"
    learning_rate: words.LearningRate = 3e-4
    schedule: words.ScheduleDecay = "linear"
    max_gradient_norm: MaxGradientNorm = 0.5
    clip_costs: Annotated[
        bool,
        About("Clip the mixed advantage, and not the reward's surrogate alone."),
        words.WITH_CLIPPING,
        words.WITH_COST_ADVANTAGES,
    ] = True

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> SafeLearner:
        learner = part_from(self, PPO).init_learner(envs, key)
        return part_from(self, Lagrangian, algorithm=self).init_learner(learner, envs, key)

    def update(
        self, learner: SafeLearner, rollout: Rollout, /, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[SafeLearner, Values]:
        actor_key, critic_key = jax.random.split(key)
        lagrangian, ppo = part_from(self, Lagrangian, algorithm=self), part_from(self, PPO)
        learner, multipliers = lagrangian.step_multipliers(learner, rollout)
        learner, batch = lagrangian.estimate_advantages(learner, rollout)
        reward, penalty = objective_terms(learner.control, batch)
        clipped, unclipped = (reward - penalty, None) if self.clip_costs else (reward, -penalty)
        step_actor = partial(ppo.step_actor, learner, batch.samples, clipped, decay, actor_key, unclipped)
        learner, values = self.step_actor_and_critics(learner, batch, step_actor, decay, critic_key)
        return learner, values | multipliers
