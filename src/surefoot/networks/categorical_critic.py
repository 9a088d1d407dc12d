"""A critic that predicts the distribution of the return, through batch-normalised residual blocks with bounded weights.

It is the critic of FlashSAC (arXiv 2604.04539).
"""

import dataclasses
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.maths.bounded import Action
from surefoot.networks.actor import output_size
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.layers import Dense, initial_weight
from surefoot.networks.network import Architecture

ATOMS = 101
_WIDENING, _MOMENTUM = 4, 0.01


class ResidualSize(NamedTuple):
    width: int
    blocks: int


class Statistics(NamedTuple):
    mean: Float[Array, " feature"]
    variance: Float[Array, " feature"]


class BatchNorm(eqx.Module):
    """`running` is what it normalises by outside training. No gradient reaches it."""

    scale: Float[Array, " feature"]
    shift: Float[Array, " feature"]
    running: Statistics

    @staticmethod
    def make(size: int) -> "BatchNorm":
        return BatchNorm(jnp.ones(size), jnp.zeros(size), Statistics(jnp.zeros(size), jnp.ones(size)))

    def __call__(self, x: Float[Array, "*batch feature"], *, training: bool) -> tuple[Array, Statistics]:
        used = Statistics(x.mean(axis=0), x.var(axis=0)) if training else self.running
        return (x - used.mean) * (self.scale * jax.lax.rsqrt(used.variance + 1e-5)) + self.shift, used

    def having_seen(self, batch: Statistics) -> "BatchNorm":
        running = jax.tree.map(lambda old, new: old + _MOMENTUM * (new - old), self.running, batch)
        return dataclasses.replace(self, running=running)

    def projected(self) -> "BatchNorm":
        """With its scale and shift, as one vector, as long as they were at the start."""
        factor = jax.lax.rsqrt(jnp.mean(self.scale**2 + self.shift**2))
        return BatchNorm(factor * self.scale, factor * self.shift, self.running)


class CategoricalCritic(eqx.Module):
    """Q(observation, action) as the mean of a distribution over `atoms`, which run from −`bound` to `bound`.

    A norm comes before the first matrix, and after each of a block's two.
    """

    encoder: StandardEncoder | OwnEncoder
    matrices: tuple[Float[Array, "in out"], ...]
    norms: tuple[BatchNorm, ...]
    gain: Float[Array, " width"]
    head: Dense
    bound: Scalar

    def __init__(self, spec: EnvSpec, architecture: Architecture, size: ResidualSize, *, key: PRNGKeyArray) -> None:
        encoder_key, head_key, *keys = jax.random.split(key, 3 + 2 * size.blocks)
        self.encoder = make_encoder(architecture.encoder, spec.observations, key=encoder_key)
        inputs = feature_size(self.encoder) + output_size(spec.actions)
        sizes = [inputs, size.width, *[_WIDENING * size.width, size.width] * size.blocks]
        self.matrices = tuple(initial_weight((sizes[i], sizes[i + 1]), 1.0, own) for i, own in enumerate(keys))
        self.norms = tuple(map(BatchNorm.make, [inputs, *sizes[2:]]))
        self.gain, self.head = jnp.ones(size.width), Dense.make(size.width, ATOMS, key=head_key)
        self.bound = jnp.ones(())

    @property
    def size(self) -> ResidualSize:
        return ResidualSize(self.gain.shape[-1], len(self.matrices) // 2)

    @property
    def atoms(self) -> Float[Array, " atom"]:
        return jax.lax.stop_gradient(self.bound) * jnp.linspace(-1, 1, ATOMS)

    def __call__(self, observation: Leaves, action: Action) -> Float[Array, "*batch 1"]:
        """The mean, by the running statistics. A batch's own would cancel any change that is common to its actions."""
        logits = self.head(self.features(observation, action, training=False)[0])
        return (jax.nn.softmax(logits) * self.atoms).sum(axis=-1, keepdims=True)

    def features(self, observation: Leaves, action: Action, *, training: bool) -> tuple[Array, list[Statistics]]:
        """What the head reads, and the statistics that each norm used. In `training` they are the rows' own."""
        used: list[Statistics] = []

        def normalised(x: Array) -> Array:
            x, statistics = self.norms[len(used)](x, training=training)
            used.append(statistics)
            return x

        x = normalised(jnp.concatenate([self.encoder(observation), action], axis=-1)) @ self.matrices[0]
        for widen, narrow in zip(self.matrices[1::2], self.matrices[2::2], strict=True):
            x += jax.nn.relu(normalised(jax.nn.relu(normalised(x @ widen)) @ narrow))
        return self.gain * x * jax.lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + 1e-6), used

    def after_step(self, before: Self, seen: list[Statistics]) -> Self:
        """With its weights projected back to their lengths, and whatever an optimiser should not move from `before`."""
        norms = (
            dataclasses.replace(norm, running=old.running).having_seen(batch).projected()
            for norm, old, batch in zip(self.norms, before.norms, seen, strict=True)
        )
        gain, head = self.gain * jax.lax.rsqrt(jnp.mean(self.gain**2)), Dense(_unit(self.head.weight), self.head.bias)
        parts = tuple(map(_unit, self.matrices)), tuple(norms), gain, head, before.bound
        return eqx.tree_at(lambda old: (old.matrices, old.norms, old.gain, old.head, old.bound), self, parts)

    def with_bound(self, bound: Array) -> Self:
        return eqx.tree_at(lambda old: old.bound, self, bound)

    def times(self, factor: Array) -> Self:
        """The critic whose values are `factor` times these."""
        return self.with_bound(factor * self.bound)


def _unit(weight: Float[Array, "in out"]) -> Array:
    """With the weights into each output at length 1."""
    return weight * jax.lax.rsqrt(jnp.sum(weight**2, axis=0))
