"""Twin delayed DDPG."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.off_policy.actualization import Actualization
from surefoot.algorithms.off_policy.base import Noise
from surefoot.algorithms.off_policy.deterministic import AbstractDeterministic
from surefoot.algorithms.off_policy.learner import Learner
from surefoot.experience.replay import Minibatch
from surefoot.maths.bounded import Action
from surefoot.maths.descent import Values
from surefoot.networks.q_model import BoundedActor, QModel, each_value
from surefoot.settings import About


class _Variant(NamedTuple):
    critics: int
    bootstrap: Callable[..., Array]
    """How the target critics are combined."""
    guides: int
    """The actor climbs the least of this many critics."""


_VARIANTS = {
    "standard": _Variant(2, jnp.min, 1),
    "max-target": _Variant(2, jnp.max, 1),
    "actor-on-minimum": _Variant(2, jnp.min, 2),
    "single-critic": _Variant(1, jnp.min, 1),
}


@final
class TD3(AbstractDeterministic):
    """Twin delayed DDPG: two critics, a smoothed target and a slower actor keep the values from running high.

    Fujimoto et al. (2018).
    """

    variant: words.TD3Variant = "standard"
    target_noise: words.TargetNoise = 0.2
    target_noise_clip: words.TargetNoiseClip = 0.5
    policy_delay: words.PolicyDelay = 2
    delay_targets: Annotated[bool, About("Move the critics' targets only when the actor moves.")] = True
    action_penalty: words.ActionPenalty = 0.0
    actualization_weight: words.ActualizationWeight = 0.0
    actualization_rate: Annotated[
        float, About("With actualization, the share of the real return in its target.", above=0, at_most=1)
    ] = 0.2
    actualization_scale: Annotated[float, About("With actualization, the factor on the return.", above=0)] = 10.0

    @property
    def num_critics(self) -> int:
        return _VARIANTS[self.variant].critics

    def init_own(self, model: QModel, key: PRNGKeyArray) -> Actualization | None:
        return Actualization.make(model.spec, self.encoder, key) if self.actualization_weight else None

    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        targets, rate = learner.targets, decay * self.critic_learning_rate
        assert targets.actor and targets.critics
        next_action = targets.actor(batch.successor).smoothed(noise[0], self.target_noise, self.target_noise_clip)
        next_values = each_value(targets.critics, batch.successor, next_action)
        next_value = _VARIANTS[self.variant].bootstrap(next_values, axis=-1)
        learner, values = learner.fit_critics(batch, next_value, next_action, rate)
        if learner.own:
            own, its_values = learner.own.fit(batch, self.actualization_rate, self.actualization_scale, rate)
            learner, values = dataclasses.replace(learner, own=own), values | its_values
        if not self.delay_targets:
            learner = learner.move_targets(critics=self.tau)
        # The optimiser is skipped, not given a zero gradient, which its momentum would turn into a step.
        due = learner.updates % self.policy_delay == 0
        return jax.lax.cond(
            due, partial(self._improve_actor, batch, noise[1], decay), lambda same: same, learner
        ), values

    def _improve_actor(self, batch: Minibatch, noise: Action, decay: ArrayLike, learner: Learner) -> Learner:
        guides = learner.model.critics[: _VARIANTS[self.variant].guides]

        def loss(actor: BoundedActor) -> tuple[Scalar, Values]:
            distribution = actor(batch.observation)
            action = distribution.choosing(distribution.mode(), noise)
            worth = distribution.appraised(lambda one: each_value(guides, batch.observation, one).min(axis=-1), action)
            if self.action_penalty:
                worth -= self.action_penalty * jnp.mean(distribution.centre**2, axis=-1)
            if learner.own:
                worth += self.actualization_weight * learner.own.network(batch.observation, action)[:, 0]
            return jnp.mean(learner.penalty(batch.observation, action) + distribution.regulariser() - worth), {}

        improved, _ = learner.fit_actor(loss, decay * self.learning_rate)
        return improved.move_targets(actor=self.tau, critics=self.tau if self.delay_targets else None)
