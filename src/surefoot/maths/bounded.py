"""Distributions over actions that lie between −1 and 1. A sample is a differentiable function of its noise."""

import abc
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Action = Float[Array, "*batch entry"]


class AbstractBounded(eqx.Module):
    """The mode is tanh(`centre`)."""

    centre: Action

    def mode(self) -> Action:
        return jnp.tanh(self.centre)

    def noise(self, key: PRNGKeyArray) -> Action:
        return jax.random.normal(key, self.centre.shape, self.centre.dtype)

    def sample(self, key: PRNGKeyArray) -> Action:
        return self.shape_noise(self.noise(key))

    def uniform(self, noise: Action) -> Action:
        """A uniformly distributed action, from standard normal `noise`."""
        return jax.scipy.special.erf(noise / math.sqrt(2))

    def smoothed(self, noise: Action, std: float, most: float) -> Action:
        """TD3's target action: the mode, with clipped noise."""
        return self.choosing(jnp.clip(self.mode() + jnp.clip(std * noise, -most, most), -1, 1), noise)

    def choosing(self, continuous: Action, noise: Action, temperature: float = 1.0) -> Action:
        """`continuous`, with a differentiable sample in place of any discrete entries."""
        return continuous

    def appraised(self, worth: Callable[[Action], Array], action: Action) -> Float[Array, " row"]:
        """`worth(action)` for rows from `choosing`, with the gradient that an actor should follow."""
        return worth(action)

    def regulariser(self) -> Float[Array, "*batch"]:
        """The penalty that a deterministic actor's loss adds."""
        return jnp.zeros(self.centre.shape[:-1])

    @abc.abstractmethod
    def shape_noise(self, noise: Action) -> Action:
        """The sample that standard normal `noise` stands for."""


class Squashed(AbstractBounded):
    """The tanh of a Gaussian."""

    log_std: Action

    def shape_noise(self, noise: Action) -> Action:
        return jnp.tanh(self._unsquashed(noise))

    def log_prob(self, noise: Action) -> Float[Array, "*batch"]:
        """The log-probability of the sample from `noise`. Inverting the action would fail where tanh saturates."""
        u = self._unsquashed(noise)
        log_slope = 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))  # log(1 − tanh²u)
        return jnp.sum(-0.5 * (noise**2 + math.log(2 * math.pi)) - self.log_std - log_slope, axis=-1)

    def _unsquashed(self, noise: Action) -> Action:
        return self.centre + jnp.exp(self.log_std) * noise


class Jittered(AbstractBounded):
    """A deterministic action plus Gaussian noise, clipped."""

    std: float = eqx.field(static=True)

    def shape_noise(self, noise: Action) -> Action:
        return jnp.clip(self.mode() + self.std * noise, -1, 1)
