"""Trust region policy optimisation."""

from functools import partial
from typing import Any, final

import jax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy, LongGamma
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.maths.descent import Values
from surefoot.settings import part_from
from surefoot.updates.policy_gradient import ActorStep, Learner
from surefoot.updates.step_rules import StepRuleSetting, TrustRegion
from surefoot.updates.surrogate import Surrogate, TrustRegionSettings


@final
class TRPO(AbstractOnPolicy):
    """Trust region policy optimisation: a natural step that is checked before it is kept.

    Schulman et al. (2015). Each update raises mean(ρ·A) while the mean KL from the old policy stays within `max_kl`.
    """

    gamma: LongGamma = None  # type: ignore[assignment]
    gae_lambda: words.GaeLambda = 0.97
    batch_steps: words.BatchSteps = 4096
    max_kl: words.MaxKl = 0.01
    cg_steps: words.CgSteps = 10
    cg_damping: words.CgDamping = 0.1
    fisher_fraction: words.FisherFraction = 1.0
    step_rule: StepRuleSetting = TrustRegion()

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> Learner:
        return self.make_learner(envs, lambda actor: self.step_rule.init(ravel_pytree(actor)[0]), key)

    def update(
        self, learner: Learner, rollout: Rollout, /, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        actor_key, critic_key = jax.random.split(key)
        batch = self.estimate_advantages(learner, rollout)
        step_actor = partial(self.step_actor, learner, batch.samples, batch.advantage, decay, actor_key)
        return self.step_actor_and_critics(learner, batch, step_actor, decay, critic_key)

    def step_actor(
        self, learner: Learner, samples: Samples, advantage: Array, decay: Any, key: PRNGKeyArray
    ) -> ActorStep:
        fisher_key, rule_key = jax.random.split(key)
        # Equation 14: maximise L(θ) = mean(π_θ/π_old·A), subject to mean KL(π_old ‖ π_θ) ≤ δ.
        surrogate = Surrogate(learner.model.actor, samples)
        # Appendix C: near θ_old, L is gᵀx and the KL is ½·xᵀFx, where F is the Fisher matrix.
        problem = surrogate.problem(advantage, part_from(self, TrustRegionSettings), decay, fisher_key)
        # The default rule solves Fx = g by conjugate gradient, scales x to a KL of δ, and backtracks until L has risen.
        return surrogate.follow(self.step_rule, learner.opt_state, problem, rule_key)
