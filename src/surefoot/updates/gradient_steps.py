"""The loop over minibatches that every off-policy algorithm runs."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from surefoot.maths.descent import Values

Learner = TypeVar("Learner")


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
