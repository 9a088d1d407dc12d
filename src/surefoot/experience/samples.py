"""A rollout laid out for learning."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot.envs.batch import Leaves
from surefoot.experience.rollout import Rollout
from surefoot.maths.average import Average
from surefoot.networks.network import Inputs, Memory

Tree = TypeVar("Tree")


class Samples(eqx.Module):
    """Independent rows: single steps, or for a recurrent network whole sequences from one environment.

    Minibatches and Fisher subsamples pick rows, so they never break a sequence. In a team, `valid` and whatever else
    has a number for each step has one for each agent, along a last axis.
    """

    inputs: Inputs
    action: Leaves
    valid: Bool[Array, " row *time"]
    length: int | None = eqx.field(static=True)
    axis_name: str | None = eqx.field(static=True)
    weight: Float[Array, " row *time"] | None = None
    """How much each step counts in a mean, where they do not all count alike."""

    @staticmethod
    def of(rollout: Rollout, normaliser: Callable[[Leaves], Any], sequence_length: int = 32) -> "Samples":
        length = None if rollout.memory is None else min(sequence_length, len(rollout.first))
        first = None if length is None else rollout.first
        steps = normaliser(rollout.view.observation), rollout.view.mask, first, rollout.action, rollout.transition.valid
        observation, mask, first, action, valid = _arrange(steps, length)
        samples = Samples(Inputs(observation, mask, first), action, valid, length, rollout.axis_name)
        return samples.remembering(rollout.memory)

    @property
    def counts(self) -> Array:
        return self.valid if self.weight is None else self.weight

    def entries(self, steps: int | None) -> int | None:
        """How many entries of `valid` that many steps have."""
        return steps and steps * self.valid.size // (len(self.valid) * (self.length or 1))

    @property
    def average(self) -> Average:
        return Average(self.counts, self.axis_name)

    def arrange(self, steps: Tree) -> Tree:
        """Arrays shaped (time, environment, ...), laid out like these samples."""
        return _arrange(steps, self.length)

    def remembering(self, memories: Memory) -> Self:
        """These samples with initial hidden states from `memories`, which is shaped (time, environment, size)."""
        if memories is None:
            return self
        first_memory = self.arrange(memories)[:, 0]
        return dataclasses.replace(self, inputs=dataclasses.replace(self.inputs, memory=first_memory))


def _arrange(steps: Tree, length: int | None) -> Tree:
    def one(array: Array) -> Array:
        time, num_envs, *rest = array.shape
        if length is None:
            return array.reshape(time * num_envs, *rest)
        # Zeros pad the last sequence, which marks its spare steps as not valid.
        padded = jnp.pad(array, [(0, -time % length)] + [(0, 0)] * (array.ndim - 1))
        count = len(padded) // length
        return padded.reshape(count, length, num_envs, *rest).swapaxes(1, 2).reshape(count * num_envs, length, *rest)

    return jax.tree.map(one, steps)
