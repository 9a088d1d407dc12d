"""Vanilla policy gradient."""

from typing import final

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import PRNGKeyArray, PyTree

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.assisted.base import AbstractAssisted, Lesson
from surefoot.algorithms.on_policy.gradient import AbstractPolicyGradient
from surefoot.maths.average import TINY
from surefoot.maths.descent import Values, adam_update
from surefoot.networks.actor import Actor


@final
class VPG(AbstractPolicyGradient, AbstractAssisted):
    """Vanilla policy gradient: one step for each large batch, against a well-fitted baseline.

    With `gae_lambda=1` it is REINFORCE with a baseline (Williams, 1992), and with `critic=False`, without one.
    """

    gae_lambda: words.GaeLambda = 0.97

    def ascend(
        self, actor: Actor, optimiser: PyTree, lesson: Lesson, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        # An estimator's gradient is in reward units, and Adam's constants suit one of standardised advantages.
        unit = jnp.sqrt(lesson.reading.rollout.average(lesson.reading.found.advantage**2)) + TINY
        downhill, rate = ravel_pytree(actor)[1](-lesson.gradient / unit), self.learning_rate * lesson.decay
        entropy = lesson.samples.average(actor(lesson.samples.inputs).entropy())
        values = {"gradient_norm": optax.tree.norm(lesson.gradient), "entropy": entropy}
        return *adam_update(downhill, actor, optimiser, rate, self.max_gradient_norm), values
