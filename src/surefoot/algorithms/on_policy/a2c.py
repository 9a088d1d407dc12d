"""Advantage actor-critic."""

from functools import partial
from typing import Any, final

import jax
from jaxtyping import PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy, MaxGradientNorm, MinibatchSize
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout
from surefoot.maths.descent import Values
from surefoot.updates.optimisers import actor_optimiser
from surefoot.updates.policy_gradient import Learner, policy_gradient_step


@final
class A2C(AbstractOnPolicy):
    """Advantage actor-critic: one step for the actor and one for the critic, on each short batch.

    The synchronous form of Mnih et al. (2016), with n-step returns, and Adam in place of RMSProp.
    """

    batch_steps: words.BatchSteps = 256
    gae_lambda: words.GaeLambda = 1.0
    optimiser: words.ActorOptimiser = "adam"
    learning_rate: words.LearningRate = 7e-4
    critic_epochs: words.CriticEpochs = 1
    minibatch_size: MinibatchSize = None
    max_gradient_norm: MaxGradientNorm = 0.5

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> Learner:
        return self.make_learner(envs, actor_optimiser(self).init, key)

    def update(
        self, learner: Learner, rollout: Rollout, /, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        actor_key, critic_key = jax.random.split(key)
        batch = self.estimate_advantages(learner, rollout)
        optimiser = actor_optimiser(self, decay)
        step_actor = partial(policy_gradient_step, learner, batch, optimiser, self.entropy_weight, actor_key)
        return self.step_actor_and_critics(learner, batch, step_actor, decay, critic_key)
