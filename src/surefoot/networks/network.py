"""The body that actors and critics share in form: encoder, hidden layers, optional memory, and a linear head."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.spaces import Space
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.layers import GRU, MLP, Activation, Dense

Memory = Float[Array, "*batch memory"] | None


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The form of a network, which a policy file records. A `memory_size` of 0 means no memory."""

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    memory_size: int = 0


class Inputs(eqx.Module):
    """Rows for a network: single steps, or with memory whole sequences, shaped (row, time), and their first memory."""

    observation: Leaves
    """Already normalised."""
    mask: Bool[Array, "row *time choice"] | None = None
    first: Bool[Array, "row time"] | None = None
    memory: Memory = None


class Network(eqx.Module):
    """With memory, the head reads the GRU beside the last hidden layer, so what needs no memory need not pass it."""

    encoder: StandardEncoder | OwnEncoder
    hidden: MLP = eqx.field(metadata=trees.stored_as(""))
    gru: GRU | None
    head: Dense

    def __init__(
        self,
        space: Space,
        form: Architecture,
        outputs: int,
        *,
        encoder: Any,
        head_gain: float,
        extra_inputs: int = 0,
        key: PRNGKeyArray,
    ) -> None:
        keys = jax.random.split(key, 4)
        self.encoder = make_encoder(encoder, space, key=keys[0])
        sizes = (feature_size(self.encoder) + extra_inputs, *form.hidden_sizes)
        self.hidden = MLP(sizes, form.activation, key=keys[1])
        self.gru = GRU(sizes[-1], form.memory_size, key=keys[2]) if form.memory_size else None
        self.head = Dense.make(sizes[-1] + form.memory_size, outputs, gain=head_gain, key=keys[3])

    def times(self, factor: Array) -> "Network":
        """The network whose outputs are `factor` times these."""
        return eqx.tree_at(lambda network: network.head, self, self.head.times(factor))

    def blank_memory(self, *batch: int) -> Memory:
        return None if self.gru is None else jnp.zeros((*batch, self.gru.size))

    def step(
        self, observation: Leaves, memory: Memory, first: Array | None = None, *, extra: Array | None = None
    ) -> tuple[Array, Memory]:
        """The output for one step, and the memory after it. The memory is wiped where an episode is `first`."""
        features = self.encoder(observation)
        features = self.hidden(features if extra is None else jnp.concatenate([features, extra], axis=-1))
        if self.gru is None:
            return self.head(features), None
        memory = self._remember(self.gru.from_input(features), memory, first)
        return self.head(jnp.concatenate([features, memory], axis=-1)), memory

    def unroll(self, observation: Leaves, memory: Memory, first: Array | None) -> tuple[Array, Memory]:
        """`step` along the leading axis: the outputs, and the memory after each step."""
        if self.gru is None:
            return self.step(observation, None)

        def advance(memory: Memory, step: tuple[Array, Array | None]) -> tuple[Memory, Array]:
            memory = self._remember(step[0], memory, step[1])
            return memory, memory

        features = self.hidden(self.encoder(observation))
        _, memories = jax.lax.scan(advance, memory, (self.gru.from_input(features), first))
        return self.head(jnp.concatenate([features, memories], axis=-1)), memories

    def __call__(self, inputs: Inputs) -> Float[Array, "row *time output"]:
        if self.gru is None:
            return self.step(inputs.observation, None)[0]
        observation, first = jax.tree.map(lambda array: array.swapaxes(0, 1), (inputs.observation, inputs.first))
        return self.unroll(observation, inputs.memory, first)[0].swapaxes(0, 1)

    def _remember(self, drive: Array, memory: Memory, first: Array | None) -> Array:
        assert self.gru is not None
        assert memory is not None
        return self.gru(drive, memory if first is None else jnp.where(first[..., None], 0.0, memory))
