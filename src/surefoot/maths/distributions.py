"""Action distributions. Each covers several independent entries, and sums over them."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

_LOG_TWO_PI = math.log(2 * math.pi)
# Finite, so that a mask which allows nothing gives a uniform distribution instead of NaN.
FORBIDDEN = -1e9


class Gaussian(eqx.Module):
    """A diagonal Gaussian."""

    mean: Float[Array, "*batch entry"]
    log_std: Float[Array, "*batch entry"]

    def noise(self, key: PRNGKeyArray) -> Float[Array, "*batch entry"]:
        return jax.random.normal(key, self.mean.shape, self.mean.dtype)

    def shape_noise(self, noise: Float[Array, "*batch entry"]) -> Float[Array, "*batch entry"]:
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> Float[Array, "*batch entry"]:
        return self.mean

    def log_prob(self, action: Float[Array, "*batch entry"]) -> Float[Array, "*batch"]:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return jnp.sum(-0.5 * (z**2 + _LOG_TWO_PI) - self.log_std, axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return jnp.sum(self.log_std + 0.5 * (1 + _LOG_TWO_PI), axis=-1)

    def kl(self, other: "Gaussian") -> Float[Array, "*batch"]:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return jnp.sum(0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio, axis=-1)

    def fisher_product(self, tangent: "Gaussian") -> "Gaussian":
        """M·u, where M = diag(1/σ², 2) is the Fisher matrix in (mean, log σ)."""
        return Gaussian(tangent.mean * jnp.exp(-2 * self.log_std), 2 * tangent.log_std)


class Categorical(eqx.Module):
    """An independent categorical distribution for each entry."""

    logits: Float[Array, "*batch entry category"]

    @staticmethod
    def masked(
        logits: Float[Array, "*batch entry category"], allowed: Bool[Array, "*#batch entry category"]
    ) -> "Categorical":
        return Categorical(jnp.where(allowed, logits, FORBIDDEN))

    def noise(self, key: PRNGKeyArray) -> Float[Array, "*batch entry category"]:
        return jax.random.gumbel(key, self.logits.shape, self.logits.dtype)

    def shape_noise(self, noise: Float[Array, "*batch entry category"]) -> Int[Array, "*batch entry"]:
        return jnp.argmax(self.logits + noise, axis=-1)

    def sample(self, key: PRNGKeyArray) -> Int[Array, "*batch entry"]:
        return self.shape_noise(self.noise(key))

    def mode(self) -> Int[Array, "*batch entry"]:
        return jnp.argmax(self.logits, axis=-1)

    @property
    def allowed(self) -> Bool[Array, "*batch entry category"]:
        return self.logits > FORBIDDEN

    def uniform(self, noise: Float[Array, "*batch entry category"]) -> Int[Array, "*batch entry"]:
        """Any allowed action, with equal chances."""
        return jnp.argmax(jnp.where(self.allowed, noise, FORBIDDEN), axis=-1)

    def epsilon_greedy(self, epsilon: float) -> "Categorical":
        """Each entry takes its mode; or, with the chance `epsilon`, any allowed value."""
        is_mode, allowed = self.mode()[..., None] == jnp.arange(self.logits.shape[-1]), self.allowed.astype(float)
        chances = (1 - epsilon) * is_mode + epsilon / jnp.maximum(allowed.sum(axis=-1, keepdims=True), 1)
        # No chance is quite 0, so that what is allowed stays known.
        return Categorical.masked(jnp.log(chances + 1e-30), self.allowed)

    def log_prob(self, action: Int[Array, "*batch entry"]) -> Float[Array, "*batch"]:
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.sum(jnp.where(chosen, jax.nn.log_softmax(self.logits), 0.0), axis=(-2, -1))

    def entropy(self) -> Float[Array, "*batch"]:
        log_p = jax.nn.log_softmax(self.logits)
        return -jnp.sum(jnp.exp(log_p) * log_p, axis=(-2, -1))

    def log_barrier(self) -> Float[Array, "*batch"]:
        """Each entry's mean log-probability over its allowed actions. Unlike the entropy, it falls without limit as one
        of them dies out (Agarwal et al., 2021)."""
        total = jnp.where(self.allowed, jax.nn.log_softmax(self.logits), 0.0).sum(axis=-1)
        return jnp.sum(total / jnp.maximum(self.allowed.sum(axis=-1), 1), axis=-1)

    def most_entropy(self) -> Float[Array, "*batch entry"]:
        """Each entry's entropy, if it were uniform over its allowed values."""
        return jnp.log(jnp.maximum(self.allowed.sum(axis=-1), 1))

    def kl(self, other: "Categorical") -> Float[Array, "*batch"]:
        """KL(self ‖ other)."""
        log_p, log_q = jax.nn.log_softmax(self.logits), jax.nn.log_softmax(other.logits)
        return jnp.sum(jnp.exp(log_p) * (log_p - log_q), axis=(-2, -1))

    def fisher_product(self, tangent: "Categorical") -> "Categorical":
        """M·u = p⊙u − p·(p·u), where M is the Fisher matrix in the logits."""
        p, u = jax.nn.softmax(self.logits), tangent.logits
        return Categorical(p * (u - jnp.sum(p * u, axis=-1, keepdims=True)))


class Joint(eqx.Module):
    """Independent distributions, one for each part of an action.

    If `by_agent`, each part is a group of agents, along its last batch axis. Log-probabilities, entropies and KL
    divergences are then each agent's own, side by side, and are not summed.
    """

    parts: tuple[Any, ...]
    by_agent: bool = eqx.field(static=True, default=False)

    def sample(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        return self.shape_noise(self.noise(key))

    def noise(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        """A sample's randomness. It depends on shapes alone, so a whole rollout's can be drawn in advance."""
        keys = [key] if len(self.parts) == 1 else jax.random.split(key, len(self.parts))
        return tuple(part.noise(own_key) for part, own_key in zip(self.parts, keys, strict=True))

    def shape_noise(self, noise: tuple[Array, ...]) -> tuple[Array, ...]:
        """The sample that `noise` stands for."""
        return tuple(part.shape_noise(own) for part, own in zip(self.parts, noise, strict=True))

    def mode(self) -> tuple[Array, ...]:
        return tuple(part.mode() for part in self.parts)

    def log_prob(self, action: tuple[Array, ...]) -> Float[Array, "*batch"]:
        return self._joined([part.log_prob(taken) for part, taken in zip(self.parts, action, strict=True)])

    def entropy(self) -> Float[Array, "*batch"]:
        return self._joined([part.entropy() for part in self.parts])

    def log_barrier(self) -> Float[Array, "*batch"]:
        """The sum of the discrete parts' log barriers."""
        return _add([part.log_barrier() for part in self.parts if isinstance(part, Categorical)] or [jnp.zeros(())])

    def kl(self, other: "Joint") -> Float[Array, "*batch"]:
        """KL(self ‖ other)."""
        return self._joined([mine.kl(theirs) for mine, theirs in zip(self.parts, other.parts, strict=True)])

    def fisher_product(self, tangent: "Joint") -> "Joint":
        parts = tuple(part.fisher_product(u) for part, u in zip(self.parts, tangent.parts, strict=True))
        return Joint(parts, self.by_agent)

    def _joined(self, terms: list[Array]) -> Array:
        return jnp.concatenate(terms, axis=-1) if self.by_agent else _add(terms)


def _add(terms: list[Array]) -> Array:
    return sum(terms[1:], start=terms[0])
