"""How far an actor is from given actions. Those are flat, as `flat_action` makes them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot.envs.spaces import Leaf, Space
from surefoot.maths.bounded import AbstractBounded, Squashed
from surefoot.maths.distributions import Categorical, Gaussian, Joint
from surefoot.networks.actor import as_sample
from surefoot.networks.branches import branches_of

EXPLORATION_STD = 0.2
"""How widely an actor that has imitated a controller samples around it, where the bounds are ±1."""
_OTHER_ACTIONS = 0.03
"""The chance that it leaves to the discrete actions that the controller did not take."""
_FARTHEST = 0.995
"""A tanh reaches its bounds only where its gradient has vanished."""


def imitation_loss(distribution: Any, flat: Float[Array, "*batch entry"], actions: Space) -> Float[Array, "*batch"]:
    """Least where the distribution's mode is the action, and it still explores a little."""
    if isinstance(distribution, AbstractBounded):
        loss = jnp.sum((distribution.mode() - jnp.clip(flat, -_FARTHEST, _FARTHEST)) ** 2, axis=-1)
        if isinstance(distribution, Squashed):
            loss += 0.01 * jnp.sum((distribution.log_std - math.log(EXPLORATION_STD)) ** 2, axis=-1)
        return loss
    if isinstance(distribution, Categorical):
        return _cross_entropy(distribution, branches_of(actions).of_flat(flat))
    assert isinstance(distribution, Joint)
    losses = map(_of_part, distribution.parts, actions.leaves, as_sample(actions, flat))
    return sum(losses, start=jnp.zeros(flat.shape[:-1]))


def _of_part(part: Gaussian | Categorical, leaf: Leaf, taken: Array) -> Array:
    if isinstance(part, Categorical):
        return _cross_entropy(part, taken)
    # Where the action is at a bound, any mean beyond that bound gives it too.
    is_met = leaf.bounded.ravel() & (jnp.abs(taken) >= 1) & (part.mean * taken > 1)
    return jnp.sum(jnp.where(is_met, 0.0, part.mean - taken) ** 2, axis=-1)


def _cross_entropy(choice: Categorical, taken: Array) -> Array:
    return -(1 - _OTHER_ACTIONS) * choice.log_prob(taken) - _OTHER_ACTIONS * choice.log_barrier()


def advantage_weights(advantage: Array, inverse_temperature: float, most: float = 100.0) -> Array:
    """min(exp(β·A), `most`). It is the exponent that is capped, so nothing overflows."""
    return jnp.exp(jnp.minimum(inverse_temperature * jax.lax.stop_gradient(advantage), math.log(most)))


def expectile_loss(error: Array, expectile: float) -> Array:
    """Least at that expectile of the targets, where `error` is a target less the prediction."""
    return jnp.where(error > 0, expectile, 1 - expectile) * error**2
