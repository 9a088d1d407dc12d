"""Twin delayed DDPG."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.off_policy.base import AbstractOffPolicy, Noise
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.replay import Minibatch
from surefoot.maths.bounded import Action
from surefoot.maths.descent import Optimiser, Values
from surefoot.networks.q_model import ActionStd, BoundedActor, each_value
from surefoot.updates.actualization import Actualization
from surefoot.updates.gradient_steps import delayed
from surefoot.updates.optimisers import actor_optimiser, critic_optimiser
from surefoot.updates.q_learning import Learner, Targets


class _Variant(NamedTuple):
    critics: int
    bootstrap: Callable[..., Array]
    """How the target critics are combined."""
    guides: int
    """The actor maximises the minimum of this many critics."""


_VARIANTS = {
    "standard": _Variant(2, jnp.min, 1),
    "max-target": _Variant(2, jnp.max, 1),
    "actor-on-minimum": _Variant(2, jnp.min, 2),
    "single-critic": _Variant(1, jnp.min, 1),
}


@final
class TD3(AbstractOffPolicy):
    """Twin delayed DDPG: two critics, target policy smoothing and delayed actor updates reduce overestimation.

    Fujimoto et al. (2018).
    """

    critic_optimiser: words.CriticOptimiser = "adam"
    critic_learning_rate: words.CriticLearningRate = 1e-3
    critic_hidden_sizes: words.CriticHiddenSizes = None
    critic_network: words.CriticNetwork = None
    noise: words.NoiseKind = "gaussian"
    noise_std: words.NoiseStd = 0.1
    noise_theta: words.NoiseTheta = 0.15
    explore_fraction: words.ExploreFraction = 1.0
    variant: words.TD3Variant = "standard"
    target_noise: words.TargetNoise = 0.2
    target_noise_clip: words.TargetNoiseClip = 0.5
    policy_delay: words.PolicyDelay = 2
    delay_targets: words.DelayTargets = True
    action_penalty: words.ActionPenalty = 0.0
    actualization_weight: words.ActualizationWeight = 0.0
    actualization_rate: words.ActualizationRate = 0.2
    actualization_scale: words.ActualizationScale = 10.0

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> Learner:
        (model_key, cost_key, extra_key), actualization = jax.random.split(key, 3), None
        model = self.make_model(spec, ActionStd(std=self.noise_std), model_key, critics=_VARIANTS[self.variant].critics)
        if self.actualization_weight:
            actualization = Actualization.make(model.spec, self.encoder, critic_optimiser(self), extra_key)
        targets = Targets(actor=model.actor, critics=model.critics)
        return self.make_learner(spec, model, targets, cost_key, actualization)

    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        targets, optimiser = learner.targets, critic_optimiser(self, decay)
        assert targets.actor and targets.critics
        next_action = targets.actor(batch.successor).smoothed(noise[0], self.target_noise, self.target_noise_clip)
        next_values = each_value(targets.critics, batch.successor, next_action)
        next_value = _VARIANTS[self.variant].bootstrap(next_values, axis=-1)
        learner, values = learner.fit_critics(batch, next_value, next_action, optimiser)
        if learner.extra_state:
            own, more = learner.extra_state.fit(batch, self.actualization_rate, self.actualization_scale, optimiser)
            learner, values = dataclasses.replace(learner, extra_state=own), values | more
        if not self.delay_targets:
            learner = learner.move_targets(critics=self.tau)
        improve = partial(self._improve_actor, batch, noise[1], actor_optimiser(self, decay))
        learner, found = delayed(improve, learner, self.policy_delay)
        return learner, values | found

    def _improve_actor(
        self, batch: Minibatch, noise: Action, optimiser: Optimiser, learner: Learner
    ) -> tuple[Learner, Values]:
        guides = learner.model.critics[: _VARIANTS[self.variant].guides]

        def loss(actor: BoundedActor) -> tuple[Scalar, Values]:
            distribution = actor(batch.observation)
            action = distribution.choosing(distribution.mode(), noise)
            worth = distribution.appraised(lambda one: each_value(guides, batch.observation, one).min(axis=-1), action)
            if self.action_penalty:
                worth -= self.action_penalty * jnp.mean(distribution.centre**2, axis=-1)
            if learner.extra_state:
                worth += self.actualization_weight * learner.extra_state.network(batch.observation, action)[:, 0]
            return jnp.mean(learner.penalty(batch.observation, action) + distribution.regulariser() - worth), {}

        improved, found = learner.fit_actor(loss, optimiser)
        return improved.move_targets(actor=self.tau, critics=self.tau if self.delay_targets else None), found
