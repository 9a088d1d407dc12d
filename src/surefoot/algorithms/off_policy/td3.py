"""Twin delayed DDPG."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, Scalar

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

    variant: Annotated[
        Literal["standard", "max-target", "actor-on-minimum", "single-critic"], About("How the critics are used.")
    ] = "standard"
    target_noise: Annotated[float, About("The spread of the noise that smooths a target's action.", at_least=0)] = 0.2
    target_noise_clip: Annotated[float, About("The most that this noise may be.", at_least=0)] = 0.5
    policy_delay: Annotated[int, About("Critic steps for each of the actor's.", at_least=1, at_most=10**6)] = 2
    delay_targets: Annotated[bool, About("Move the critics' targets only when the actor moves.")] = True
    actualization_weight: Annotated[
        float, About("How far the actor also climbs a prediction of its whole episode's return. 0 is off.", at_least=0)
    ] = 0.0
    actualization_rate: Annotated[
        float, About("With actualization, the share of the real return in its target.", above=0, at_most=1)
    ] = 0.2
    actualization_scale: Annotated[float, About("With actualization, the factor on the return.", above=0)] = 10.0

    @property
    def num_critics(self) -> int:
        return _VARIANTS[self.variant].critics

    def init_own(self, model: QModel, key: PRNGKeyArray) -> Actualization | None:
        return Actualization.make(model.spec, self.encoder, key) if self.actualization_weight else None

    def smoothed(self, action: Action, noise: Action) -> Action:
        jitter = jnp.clip(self.target_noise * noise, -self.target_noise_clip, self.target_noise_clip)
        return jnp.clip(action + jitter, -1, 1)

    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        targets, rate = learner.targets, decay * self.critic_learning_rate
        assert targets.actor and targets.critics
        next_action = self.smoothed(targets.actor(batch.successor).mode(), noise[0])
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
        return jax.lax.cond(due, partial(self._improve_actor, batch, decay), lambda same: same, learner), values

    def _improve_actor(self, batch: Minibatch, decay: ArrayLike, learner: Learner) -> Learner:
        guides = learner.model.critics[: _VARIANTS[self.variant].guides]

        def loss(actor: BoundedActor) -> tuple[Scalar, Values]:
            action = actor(batch.observation).mode()
            worth = each_value(guides, batch.observation, action).min(axis=-1)
            if learner.own:
                worth += self.actualization_weight * learner.own.network(batch.observation, action)[:, 0]
            return jnp.mean(learner.penalty(batch.observation, action) - worth), {}

        improved, _ = learner.fit_actor(loss, decay * self.learning_rate)
        return improved.move_targets(actor=self.tau, critics=self.tau if self.delay_targets else None)
