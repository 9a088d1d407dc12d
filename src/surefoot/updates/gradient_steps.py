"""The loop over minibatches that every off-policy algorithm runs."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from surefoot.maths.descent import Values

Learner = TypeVar("Learner")
TD_ERRORS = "td_errors"
"""The name under which an update reports each row's TD error, if its minibatch has importance weights."""
_TAKEN = " taken"
"""After the name of a value of a delayed step: whether that step was taken."""


def weighted_mean(batch: Any, losses: Float[Array, "row column"]) -> Float[Array, " column"]:
    """The mean over a minibatch's rows, by their importance weights if they have any."""
    return jnp.mean(losses if batch.weight is None else batch.weight[:, None] * losses, axis=0)


def td_errors(batch: Any, errors: Float[Array, " row"]) -> Values:
    """What an update adds to its values, so that the rows' priorities can follow."""
    return {} if batch.weight is None else {TD_ERRORS: errors}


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
    drawn: tuple[PyTree, Array],
    read: Callable[[Learner, PyTree], Any],
    count: int | Array,
    decay: ArrayLike,
) -> tuple[Learner, Values]:
    """The learner after `count` calls of `update(learner, minibatch, noise, decay)`, and the mean of their values.

    Drawing is cheaper in bulk. So `drawn` has the picks and the noise of at least that many steps, stacked, and
    `read(learner, picks)` makes one step's minibatch. The learner's `updates` already counts the step that it is in.
    Any `TD_ERRORS` are not averaged, but stacked.
    """

    @jax.jit
    def step(learner: Any, picks: PyTree, noise: Array) -> tuple[Learner, Values]:
        return update(dataclasses.replace(learner, updates=learner.updates + 1), read(learner, picks), noise, decay)

    def one(i: Array, carry: tuple[Learner, Values, Values]) -> tuple[Learner, Values, Values]:
        learner, values = step(carry[0], *jax.tree.map(lambda part: part[i], drawn))
        stacks = {name: stack.at[i].set(values.pop(name)) for name, stack in carry[2].items()}
        return learner, jax.tree.map(jnp.add, carry[1], values), stacks

    first = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[1:], part.dtype), drawn)
    zeros = jax.tree.map(jnp.zeros_like, step.eval_shape(learner, *first)[1])
    stacks = {TD_ERRORS: jnp.tile(zeros.pop(TD_ERRORS), (len(drawn[1]), 1))} if TD_ERRORS in zeros else {}
    learner, totals, stacks = jax.lax.fori_loop(0, count, one, (learner, zeros, stacks))
    return learner, {name: total / jnp.maximum(count, 1) for name, total in totals.items()} | stacks
