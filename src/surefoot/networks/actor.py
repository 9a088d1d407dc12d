"""A stochastic actor for any action space."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import NO_BOUND, Leaf, Space
from surefoot.maths.distributions import Categorical, Gaussian, Joint
from surefoot.networks.network import Architecture, Inputs, Memory, Network


class Actor(eqx.Module):
    """Categorical for discrete actions, and Gaussian with a state-independent standard deviation for continuous ones.

    Its samples are indices from zero, and continuous values scaled so that the bounds are ±1. Log-probabilities are of
    those samples; `to_env` converts them to the action that the environment gets.
    """

    network: Network = eqx.field(metadata=trees.stored_as(""))
    log_std: Float[Array, " number"] | None
    actions: Space = eqx.field(static=True)
    bounded_mean: bool = eqx.field(static=True)
    """Whether a tanh keeps the Gaussian's mean inside the bounds, where an entry has both."""

    def __init__(
        self,
        spec: EnvSpec,
        architecture: Architecture,
        *,
        initial_std: float = 1.0,
        bounded_mean: bool = False,
        key: PRNGKeyArray,
    ) -> None:
        numbers = sum(leaf.size for leaf in spec.actions.leaves if not leaf.is_discrete)
        outputs = output_size(spec.actions)
        # A small head starts the policy near uniform, or near the middle of its bounds, in every state.
        self.network = Network(spec.observations, architecture, outputs, head_gain=0.01, key=key)
        self.log_std = jnp.full(numbers, math.log(initial_std), float) if numbers else None
        self.actions = spec.actions
        self.bounded_mean = bounded_mean and any(
            not leaf.is_discrete and leaf.bounded.any() for leaf in spec.actions.leaves
        )

    def __call__(self, inputs: Inputs) -> Joint:
        return self._distribution(self.network(inputs), inputs.mask)

    def step(
        self, observation: Leaves, mask: Array | None, memory: Memory, first: Array | None = None
    ) -> tuple[Joint, Memory]:
        """The distribution for one normalised observation per environment, and the next hidden state."""
        outputs, memory = self.network.step(observation, memory, first)
        return self._distribution(outputs, mask), memory

    def blank_memory(self, *batch: int) -> Memory:
        return self.network.blank_memory(*batch)

    def to_env(self, action: Leaves) -> Leaves:
        """A sample in the environment's own units and shapes, inside its bounds."""
        return tuple(map(in_env_units, self.actions.leaves, action))

    def with_log_std_within(self, least: float | None = None, most: float | None = None) -> "Actor":
        if self.log_std is None:
            return self
        return eqx.tree_at(lambda actor: actor.log_std, self, jnp.clip(self.log_std, least, most))

    def _distribution(self, outputs: Array, mask: Array | None) -> Joint:
        return distribution_of(self.actions, outputs, self.log_std, mask, bounded_mean=self.bounded_mean)


def output_size(actions: Space) -> int:
    """One output for each continuous dimension, and one logit for each value of each discrete one."""
    return sum(int(leaf.nvec.sum()) if leaf.is_discrete else leaf.size for leaf in actions.leaves)


def distribution_of(
    actions: Space,
    outputs: Float[Array, "*batch output"],
    log_std: Array | None,
    mask: Array | None,
    *,
    bounded_mean: bool = False,
) -> Joint:
    parts: list[Any] = []
    numbers = choices = 0
    for leaf in actions.leaves:
        width = int(leaf.nvec.sum()) if leaf.is_discrete else leaf.size
        own = outputs[..., numbers + choices : numbers + choices + width]
        if leaf.is_discrete:
            parts.append(_categorical(leaf, own, None if mask is None else mask[..., choices : choices + width]))
            choices += width
        else:
            assert log_std is not None
            if bounded_mean:
                own = jnp.where(leaf.bounded.ravel(), jnp.tanh(own), own)
            parts.append(Gaussian(own, jnp.broadcast_to(log_std[..., numbers : numbers + width], own.shape)))
            numbers += width
    return Joint(tuple(parts))


def _categorical(
    leaf: Leaf, logits: Float[Array, "*batch flat"], mask: Bool[Array, "*batch flat"] | None
) -> Categorical:
    """A row of logits for each entry. Entries with fewer values than the widest are padded with masked ones."""
    widest = int(leaf.nvec.max())
    real = np.arange(widest) < leaf.nvec[:, None]
    if real.all():
        logits = logits.reshape(*logits.shape[:-1], leaf.size, widest)
        return Categorical(logits) if mask is None else Categorical.masked(logits, mask.reshape(logits.shape))
    position = np.cumsum(real).reshape(real.shape) - 1
    return Categorical.masked(logits[..., position], jnp.asarray(real) if mask is None else mask[..., position] & real)


def in_env_units(leaf: Leaf, flat: Array) -> Array:
    """One leaf of an action in the environment's units, from zero-based indices or continuous values within ±1."""
    sample = flat.reshape(*flat.shape[:-1], *leaf.shape)
    if leaf.is_discrete:
        return (sample + leaf.low.astype(np.int32) if leaf.low.any() else sample).astype(jnp.int32)
    low, high, centre, radius = (jnp.asarray(part, float) for part in _scale(leaf))
    return jnp.clip(centre + radius * sample, low, high).astype(jnp.float32)


def flat_action(actions: Space, action: Sequence[Any], xp: Any = np) -> Any:
    """A batch of actions in the environment's units, as one vector each: one-hot, or with the bounds at ±1."""
    parts = []
    for leaf, part in zip(actions.leaves, action, strict=True):
        if leaf.is_discrete:
            entries = (part - leaf.low).reshape(len(part), -1)
            parts += [entries[:, i, None] == np.arange(count) for i, count in enumerate(leaf.nvec)]
        else:
            *_, centre, radius = _scale(leaf)
            parts.append(((part - centre) / np.where(radius > 0, radius, 1)).reshape(len(part), -1))
    return xp.concatenate(parts, axis=1, dtype=np.float32)


def as_sample(actions: Space, flat: Float[Array, "*batch entry"]) -> Leaves:
    """A flat action, in the form in which an `Actor` samples."""
    parts, start = [], 0
    for leaf in actions.leaves:
        edges = list(itertools.accumulate(leaf.nvec.tolist() if leaf.is_discrete else [leaf.size], initial=start))
        pieces, start = [flat[..., begin:end] for begin, end in itertools.pairwise(edges)], edges[-1]
        parts.append(jnp.stack([own.argmax(axis=-1) for own in pieces], axis=-1) if leaf.is_discrete else pieces[0])
    return tuple(parts)


def _scale(leaf: Leaf) -> tuple[np.ndarray, ...]:
    """A continuous leaf's bounds, and the centre and radius that ±1 stands for."""
    low, high = (np.clip(bound.astype(np.float64), -NO_BOUND, NO_BOUND) for bound in (leaf.low, leaf.high))
    centre = np.where(leaf.bounded, (low + high) / 2, np.clip(0, low, high))
    return low, high, centre, np.where(leaf.bounded, (high - low) / 2, 1)
