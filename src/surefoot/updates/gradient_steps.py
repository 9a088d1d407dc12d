"""The loop over minibatches that every off-policy algorithm runs."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from surefoot.maths.descent import Values

Learner = TypeVar("Learner")
_TAKEN = " taken"
"""After the name of a value of a delayed step: whether that step was taken."""


def delayed(step: Callable[[Any], tuple[Learner, Values]], learner: Any, delay: int) -> tuple[Learner, Values]:
    """Take `step` on every `delay`-th update. It is skipped, not given a zero gradient, which momentum would move."""
    if delay == 1:
        return step(learner)
    due, step = learner.updates % delay == 0, jax.jit(step)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, learner)[1])
    learner, values = jax.lax.cond(due, step, lambda same: (same, zeros), learner)
    return learner, values | {name + _TAKEN: due.astype(float) for name in values}


def logged(means: Values, waiting: Array) -> tuple[Values, Values]:
    """From what `gradient_steps` gave: each value's mean over the steps that had it, and whether there were none."""
    shares = {name: means.get(name + _TAKEN, 1.0) for name in means if not name.endswith(_TAKEN)}
    values = {name: means[name] / jnp.where(share == 0, 1, share) for name, share in shares.items()}
    return values, {name: waiting | (share == 0) for name, share in shares.items()}


def gradient_steps(
    update: Callable[[Learner, Any, Array, ArrayLike], tuple[Learner, Values]],
    learner: Learner,
    draw: Callable[[Any], tuple[PyTree, Array]],
    read: Callable[[Learner, PyTree], Any],
    count: int | Array,
    decay: ArrayLike,
) -> tuple[Learner, Values]:
    """The learner after `count` calls of `update(learner, minibatch, noise, decay)`, and the mean of their values.

    Drawing is cheaper in bulk. So `draw(turn)` gives the picks and the noise of several steps, stacked, and
    `read(learner, picks)` makes one step's minibatch. The learner's `updates` already counts the step that it is in.
    """

    @jax.jit
    def step(learner: Any, picks: PyTree, noise: Array) -> tuple[Learner, Values]:
        return update(dataclasses.replace(learner, updates=learner.updates + 1), read(learner, picks), noise, decay)

    def several(turn: Array, carry: tuple[Learner, Values]) -> tuple[Learner, Values]:
        drawn = draw(turn)

        def one(i: Array, carry: tuple[Learner, Values]) -> tuple[Learner, Values]:
            learner, values = step(carry[0], *jax.tree.map(lambda part: part[i], drawn))
            return learner, jax.tree.map(jnp.add, carry[1], values)

        return jax.lax.fori_loop(0, jnp.minimum(at_once, count - turn * at_once), one, carry)

    like = jax.eval_shape(draw, 0)
    at_once, first = len(like[1]), jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[1:], part.dtype), like)
    zeros = jax.tree.map(jnp.zeros_like, step.eval_shape(learner, *first)[1])
    learner, totals = jax.lax.fori_loop(0, -(-count // at_once), several, (learner, zeros))
    return learner, {name: total / jnp.maximum(count, 1) for name, total in totals.items()}
