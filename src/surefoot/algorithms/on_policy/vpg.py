"""Vanilla policy gradient."""

from functools import partial
from typing import Annotated, Any, final

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.assisted.driver import AssistedDriver, GradientBatch
from surefoot.algorithms.assisted.estimators import Estimator
from surefoot.algorithms.assisted.settings import ESTIMATOR, ModelAssistance
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.algorithms.on_policy.driver import Driver, RolloutDriver
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout
from surefoot.maths.average import TINY
from surefoot.maths.descent import Values
from surefoot.updates.optimisers import actor_optimiser
from surefoot.updates.policy_gradient import Learner, policy_gradient_step


@final
class VPG(AbstractOnPolicy, including=ModelAssistance):
    """Vanilla policy gradient: one step for each large batch, against a well-fitted baseline.

    With `gae_lambda=1` it is REINFORCE with a baseline (Williams, 1992), and with `critic=False`, without one.
    """

    gae_lambda: words.GaeLambda = 0.97
    optimiser: words.ActorOptimiser = "adam"
    learning_rate: words.LearningRate = 3e-3
    estimator: Annotated[Estimator | None, ESTIMATOR] = None

    @property
    def driver(self) -> Driver:
        return AssistedDriver(self, self.follow_estimate) if self.estimator else RolloutDriver(self)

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

    def follow_estimate(
        self, learner: Learner, batch: GradientBatch, /, *, decay: Any, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        """The optimiser's step, on an estimator's gradient."""
        # That gradient is in reward units, and an optimiser's constants suit one of standardised advantages.
        unit = jnp.sqrt(batch.reading.rollout.average(batch.reading.found.advantage**2)) + TINY
        actor = learner.model.actor
        downhill = ravel_pytree(actor)[1](-batch.gradient / unit)
        stepped = actor_optimiser(self, decay).apply(downhill, actor, learner.opt_state)
        entropy = batch.samples.average(actor(batch.samples.inputs).entropy())
        return batch.after_warmup(learner, *stepped), {
            "gradient_norm": jnp.linalg.norm(batch.gradient),
            "entropy": entropy,
        }
