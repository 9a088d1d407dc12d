"""Control variates for the policy gradient (Cheng et al., 2019). Whatever Q̂ is, they add no bias.

Arrays are shaped (time, environment). With z = ∇log π(a|s), a step's estimate is z·G + (u − z·Q̂) − z·C − (D − D̄).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.distributions import Gaussian, Joint
from surefoot.maths.returns import discounted_sums

Action = tuple[Array, ...]
Steps = Float[Array, "time env"]
Critic = Callable[[Action], Steps]
"""An action for each step → Q̂ of each."""


class Parts(NamedTuple):
    """The terms that add up to the gradient estimate, which points uphill. All but the first have mean zero."""

    monte_carlo: Vector
    """z·G."""
    action: Vector
    """u − z·Q̂."""
    trajectory: Vector
    """−z·C."""
    look_ahead: Vector
    """D̄ − D."""

    @property
    def total(self) -> Vector:
        return self.monte_carlo + self.action + self.trajectory + self.look_ahead


class Expected(NamedTuple):
    """Q̂ at the action taken, and its expectation under the policy."""

    taken: Steps
    mean: Steps
    """V̄."""
    slope: Joint
    """u = E[z·Q̂], in the distribution's own parameters."""


def of_state(distribution: Joint, value: Steps) -> Expected:
    """The expectation of a Q̂ that ignores the action."""
    return Expected(value, value, jax.tree.map(jnp.zeros_like, distribution))


def exact(distribution: Joint, action: Action, critic: Critic, every: Action) -> Expected:
    """The exact expectation, by summing over `every` action, which are stacked."""

    def at_every_step(one: Action) -> Action:
        return jax.tree.map(lambda part, like: jnp.broadcast_to(part, like.shape), one, action)

    values = jax.lax.map(lambda one: critic(at_every_step(one)), every)

    def mean(distribution: Joint) -> Steps:
        return jnp.sum(jax.vmap(lambda one: jnp.exp(distribution.log_prob(at_every_step(one))))(every) * values, axis=0)

    return Expected(critic(action), mean(distribution), jax.grad(lambda given: mean(given).sum())(distribution))


def sampled(distribution: Joint, action: Action, critic: Critic, count: int, key: PRNGKeyArray) -> Expected:
    """The expectation from `count` fresh actions. Inside u, each has the mean of the others as its baseline."""
    fresh = jax.vmap(distribution.sample)(jax.random.split(key, count))
    values = jax.lax.map(critic, fresh)
    weights = (values - values.mean(axis=0)) / (count - 1)
    slope = jax.grad(lambda given: jnp.sum(jax.vmap(given.log_prob)(fresh) * weights))(distribution)
    return Expected(critic(action), values.mean(axis=0), slope)


def quadratic(
    distribution: Joint, action: Action, c: Steps, b: Float[Array, "... n"], a: Float[Array, "... n n"]
) -> Expected:
    """The closed-form expectation, for Gaussian actions and Q̂ = c + bᵀδ + ½·δᵀAδ, where δ = action − mean."""
    joined = as_one_gaussian(distribution)
    delta = jnp.concatenate(action, axis=-1) - joined.mean
    taken = c + jnp.sum(delta * (b + 0.5 * jnp.matvec(a, delta)), axis=-1)
    by_log_std = jnp.diagonal(a, axis1=-2, axis2=-1) * jnp.exp(2 * joined.log_std)
    (slope,) = jax.linear_transpose(as_one_gaussian, distribution)(Gaussian(b, by_log_std))
    return Expected(taken, c + 0.5 * by_log_std.sum(axis=-1), slope)


def as_one_gaussian(distribution: Joint) -> Gaussian:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *distribution.parts)


def later_advantages(advantage: Steps, last: Bool[Array, "time env"], decay: float, window: int | None) -> Steps:
    """C_t = Σ decayᵏ·advantage_{t+k}, from k = 1 to the episode's `last` step, and for k below `window`."""
    carried = jnp.where(last, 0.0, decay).at[-1].set(0.0)
    if window is None or window >= len(advantage):
        return carried * jnp.roll(discounted_sums(advantage, carried), -1, axis=0)
    zeros = jnp.zeros_like(advantage)
    return jax.lax.fori_loop(1, window, lambda _, later: carried * jnp.roll(advantage + later, -1, axis=0), zeros)


def gradient_parts(
    distribution: Joint,
    pull: Callable[[Joint], Vector],
    action: Action,
    weight: Steps,
    returns: Steps,
    expected: Expected,
    later: Steps | None = None,
) -> Parts:
    """Each part, summed over the steps by `weight`. `pull` takes the distribution's parameters back to the actor's."""

    def scores(factor: Steps) -> Joint:
        factor = jnp.where(weight > 0, weight * factor, 0)
        return jax.grad(lambda given: jnp.sum(given.log_prob(action) * factor))(distribution)

    def weighted(part: Array) -> Array:
        own = weight.reshape(weight.shape + (1,) * (part.ndim - weight.ndim))
        return jnp.where(own > 0, own * part, 0)

    monte_carlo = pull(scores(returns))
    by_action = pull(jax.tree.map(lambda u, zq: weighted(u) - zq, expected.slope, scores(expected.taken)))
    zeros = jnp.zeros_like(monte_carlo)
    return Parts(monte_carlo, by_action, zeros if later is None else -pull(scores(later)), zeros)
