"""Gumbel-softmax: discrete actions that a critic's gradient can pass through (Jang et al., 2017)."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot.maths.bounded import AbstractBounded, Action, Jittered
from surefoot.maths.distributions import FORBIDDEN

_LOGIT_PENALTY = 1e-3
_MOST_TRIED = 32
"""Each value of a discrete action costs a pass through the critic, so larger ones use the critic's gradient instead."""


def gumbel_softmax(logits: Float[Array, "*batch category"], uniform: Array, temperature: float = 1.0) -> Array:
    """softmax((z + g)/T), where g = −log(−log u). Its largest entry is a sample of softmax(z), at any temperature."""
    limits = jnp.finfo(uniform.dtype)
    gumbel = -jnp.log(-jnp.log(jnp.clip(uniform, limits.tiny, 1 - limits.eps)))
    return jax.nn.softmax((logits + gumbel) / temperature)


def straight_through(soft: Float[Array, "*batch category"]) -> Array:
    """One-hot in value, with the gradient of `soft`."""
    return _one_hot(soft) + (soft - jax.lax.stop_gradient(soft))


class Mixed(AbstractBounded):
    """Continuous entries as in `Jittered`, beside one-hot discrete ones. For those, `centre` holds the logits."""

    allowed: Bool[Array, "*batch entry"]
    """The action mask. It is true for every continuous entry."""
    discrete: tuple[tuple[int, int], ...] = eqx.field(static=True)
    """Where each discrete action's one-hot entries start and stop."""
    std: float = eqx.field(static=True)

    def mode(self) -> Action:
        return self._with_discrete(jnp.tanh(self.centre), lambda logits, _: _one_hot(logits))

    def shape_noise(self, noise: Action) -> Action:
        return self.choosing(Jittered(self.centre, self.std).shape_noise(noise), noise)

    def uniform(self, noise: Action) -> Action:
        return self._with_discrete(super().uniform(noise), lambda _, at: _one_hot(self._masked(noise, at)))

    def choosing(self, continuous: Action, noise: Action, temperature: float = 1.0) -> Action:
        def sample(logits: Array, at: slice) -> Array:
            return straight_through(gumbel_softmax(logits, jax.scipy.special.ndtr(noise[..., at]), temperature))

        return self._with_discrete(continuous, sample)

    def appraised(self, worth: Callable[[Action], Array], action: Action) -> Float[Array, " row"]:
        """`worth(action)`, where a discrete action's gradient is the Q-value of each value, not the critic's slope.

        A critic has seen only one-hot actions. Its slope at one of them need not point to a better one.
        """
        tried = [slice(start, stop) for start, stop in self.discrete if stop - start <= _MOST_TRIED]
        fixed, by_slope = jax.lax.stop_gradient(action), np.ones(action.shape[-1], bool)
        for at in tried:
            by_slope[at] = False
        total = worth(jnp.where(by_slope, action, fixed) if by_slope.any() else fixed)
        for at in tried:
            values = jnp.eye(at.stop - at.start)
            each = jax.vmap(lambda value, at=at: worth(fixed.at[:, at].set(value)), out_axes=1)(values)
            total += jnp.sum((action - fixed)[:, at] * jax.lax.stop_gradient(each), axis=-1)
        return total

    def regulariser(self) -> Float[Array, "*batch"]:
        """A penalty that keeps allowed logits from growing until no other action is ever tried."""
        logits, allowed = (
            jnp.concatenate([part[..., start:stop] for start, stop in self.discrete], axis=-1)
            for part in (self.centre, self.allowed)
        )
        return _LOGIT_PENALTY * jnp.sum(allowed * logits**2, axis=-1) / jnp.maximum(allowed.sum(axis=-1), 1)

    def _with_discrete(self, continuous: Action, choose: Callable[[Array, slice], Array]) -> Action:
        pieces, done = [], 0
        for start, stop in self.discrete:
            at = slice(start, stop)
            pieces += [continuous[..., done:start], choose(self._masked(self.centre, at), at)]
            done = stop
        return jnp.concatenate([*pieces, continuous[..., done:]], axis=-1)

    def _masked(self, scores: Action, at: slice) -> Array:
        return jnp.where(self.allowed[..., at], scores[..., at], FORBIDDEN)


def _one_hot(scores: Array) -> Array:
    return jax.nn.one_hot(scores.argmax(axis=-1), scores.shape[-1], dtype=scores.dtype)
