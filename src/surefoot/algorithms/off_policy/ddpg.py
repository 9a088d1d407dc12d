"""Deep deterministic policy gradient."""

from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.off_policy.base import AbstractOffPolicy, Noise
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.replay import Minibatch
from surefoot.maths.descent import Values
from surefoot.networks.q_model import ActionStd, BoundedActor, each_value
from surefoot.updates.optimisers import actor_optimiser, critic_optimiser
from surefoot.updates.q_learning import Learner, Targets


@final
class DDPG(AbstractOffPolicy):
    """Deep deterministic policy gradient: the actor maximises one critic. It is simple, and prone to overestimate.

    Lillicrap et al. (2016).
    """

    critic_optimiser: words.CriticOptimiser = "adam"
    critic_learning_rate: words.CriticLearningRate = 1e-3
    critic_hidden_sizes: words.CriticHiddenSizes = None
    critic_network: words.CriticNetwork = None
    noise: words.NoiseKind = "gaussian"
    noise_std: words.NoiseStd = 0.1
    noise_theta: words.NoiseTheta = 0.15
    explore_fraction: words.ExploreFraction = 1.0

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> Learner:
        model_key, cost_key = jax.random.split(key)
        model = self.make_model(spec, ActionStd(std=self.noise_std), model_key, critics=1)
        return self.make_learner(spec, model, Targets(actor=model.actor, critics=model.critics), cost_key)

    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        targets = learner.targets
        assert targets.actor and targets.critics
        next_action = targets.actor(batch.successor).mode()
        next_value = each_value(targets.critics, batch.successor, next_action)[:, 0]
        fitted, values = learner.fit_critics(batch, next_value, next_action, critic_optimiser(self, decay))

        def actor_loss(actor: BoundedActor) -> tuple[Scalar, Values]:
            action = actor(batch.observation).mode()
            q = each_value(fitted.model.critics, batch.observation, action)[:, 0]
            return jnp.mean(fitted.penalty(batch.observation, action) - q), {}

        improved, found = fitted.fit_actor(actor_loss, actor_optimiser(self, decay))
        return improved.move_targets(actor=self.tau, critics=self.tau), values | found
