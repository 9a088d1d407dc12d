"""Deep deterministic policy gradient."""

from typing import final

import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray, Scalar

from surefoot.algorithms.off_policy.base import Noise
from surefoot.algorithms.off_policy.deterministic import AbstractDeterministic
from surefoot.algorithms.off_policy.learner import Learner
from surefoot.experience.replay import Minibatch
from surefoot.maths.descent import Values
from surefoot.networks.q_model import BoundedActor, QModel, each_value


@final
class DDPG(AbstractDeterministic):
    """Deep deterministic policy gradient: the actor climbs one critic. It is simple, and prone to overestimate.

    Lillicrap et al. (2016).
    """

    @property
    def num_critics(self) -> int:
        return 1

    def init_own(self, model: QModel, key: PRNGKeyArray) -> None:
        return None

    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        targets = learner.targets
        assert targets.actor and targets.critics
        next_action = targets.actor(batch.successor).mode()
        next_value = each_value(targets.critics, batch.successor, next_action)[:, 0]
        fitted, values = learner.fit_critics(batch, next_value, next_action, decay * self.critic_learning_rate)

        def actor_loss(actor: BoundedActor) -> tuple[Scalar, Values]:
            action = actor(batch.observation).mode()
            q = each_value(fitted.model.critics, batch.observation, action)[:, 0]
            return jnp.mean(fitted.penalty(batch.observation, action) - q), {}

        improved, _ = fitted.fit_actor(actor_loss, decay * self.learning_rate)
        return improved.move_targets(actor=self.tau, critics=self.tau), values
