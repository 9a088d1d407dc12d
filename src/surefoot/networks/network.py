"""What actors and critics are made of: encoder, hidden layers, optional memory, and a linear head."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot import own_code, trees
from surefoot.envs.batch import Leaves
from surefoot.envs.spaces import Space
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.layers import GRU, MLP, Activation, Dense
from surefoot.networks.own import OwnNetwork, Rescaling
from surefoot.settings import part_from

Memory = Float[Array, "*batch memory"] | None


OWN_NETWORKS = ("encoder", "actor_network", "critic_network")
"""The parts of an architecture that are the user's own code. A file holds only their names."""


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The shape of a model's networks. The fields are the settings of the same names; a `memory_size` of 0 is none."""

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    memory_size: int = 0
    critic_hidden_sizes: tuple[int, ...] | None = None
    encoder: Any = None
    actor_network: Any = None
    critic_network: Any = None
    goal_distances: bool = False
    skip_connection: bool = False

    @staticmethod
    def of(settings: Any, **given: Any) -> "Architecture":
        memory_size = settings.memory_size if getattr(settings, "recurrent", False) else 0
        return part_from(settings, Architecture, memory_size=memory_size, **given)

    @property
    def own_networks(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OWN_NETWORKS if getattr(self, name) is not None}

    def recorded(self, *, critic: bool) -> "Architecture":
        """The architecture that a model stores: names in place of the user's code, and no unused critic settings."""
        names: dict[str, Any] = {
            name: own if isinstance(own, str) else own_code.name_of(own) for name, own in self.own_networks.items()
        }
        named = dataclasses.replace(self, **names)
        return named if critic else dataclasses.replace(named, critic_hidden_sizes=None, critic_network=None)


class Inputs(eqx.Module):
    """Rows for a network: single steps, or with memory whole sequences, shaped (row, time), and their first memory."""

    observation: Leaves
    """The observation, already normalised."""
    mask: Bool[Array, "row *time choice"] | None = None
    first: Bool[Array, "row time"] | None = None
    memory: Memory = None


class Network(eqx.Module):
    """An encoder, an MLP and a head. If recurrent, the head reads both the GRU and the last hidden layer.

    With a skip connection, an actor's head also reads the encoder's output. The user's `own` network takes
    the place of the hidden layers and the head.
    """

    encoder: StandardEncoder | OwnEncoder
    hidden: MLP = eqx.field(metadata=trees.stored_as(""))
    gru: GRU | None
    own: OwnNetwork | None
    head: Any
    skip_connection: bool = eqx.field(static=True)

    def __init__(
        self,
        space: Space,
        architecture: Architecture,
        outputs: int,
        *,
        is_critic: bool = False,
        head_gain: float,
        extra_inputs: int = 0,
        key: PRNGKeyArray,
    ) -> None:
        keys, memory_size = jax.random.split(key, 4), architecture.memory_size
        setting, hidden_sizes = "actor_network", architecture.hidden_sizes
        if is_critic:
            setting = "critic_network"
            hidden_sizes = (
                hidden_sizes if architecture.critic_hidden_sizes is None else architecture.critic_hidden_sizes
            )
        own = getattr(architecture, setting)
        distances = architecture.goal_distances and own is None
        self.encoder = make_encoder(architecture.encoder, space, goal_distances=distances, key=keys[0])
        sizes = (feature_size(self.encoder) + extra_inputs, *(hidden_sizes if own is None else ()))
        self.hidden = MLP(sizes, architecture.activation, key=keys[1])
        self.skip_connection = architecture.skip_connection and not is_critic
        width = sizes[-1] + (sizes[0] if self.skip_connection else 0)
        self.gru = GRU(width, memory_size, key=keys[2]) if memory_size else None
        if own is None:
            self.own, self.head = None, Dense.make(width + memory_size, outputs, gain=head_gain, key=keys[3])
        else:
            self.own = OwnNetwork(own, setting, width + memory_size, outputs, key=keys[3])
            self.head = Rescaling(jnp.ones(outputs), jnp.zeros(outputs)) if is_critic else eqx.nn.Identity()

    def times(self, factor: Array) -> "Network":
        """The network whose outputs are `factor` times these."""
        return eqx.tree_at(lambda network: network.head, self, jax.tree.map(lambda part: factor * part, self.head))

    def blank_memory(self, *batch: int) -> Memory:
        return None if self.gru is None else jnp.zeros((*batch, self.gru.size))

    def step(
        self,
        observation: Leaves,
        memory: Memory,
        first: Array | None = None,
        *,
        extra: Array | None = None,
        keep: Array | None = None,
    ) -> tuple[Array, Memory]:
        """The output for one step, and the next hidden state.

        The hidden state is reset before the step where `first` is true, and stays blank wherever `keep` is false.
        """
        features = self._features(observation, extra)
        if self.gru is None:
            return self._outputs(features), None
        memory = self._remember(self.gru.from_input(features), memory, first, keep)
        return self._outputs(jnp.concatenate([features, memory], axis=-1)), memory

    def unroll(
        self,
        observation: Leaves,
        memory: Memory,
        first: Array | None,
        *,
        extra: Array | None = None,
        keep: Array | None = None,
    ) -> tuple[Array, Memory]:
        """`step` along the leading axis: the outputs, and the memory after each step."""
        if self.gru is None:
            return self.step(observation, None, extra=extra)

        def advance(memory: Memory, step: tuple[Any, ...]) -> tuple[Memory, Array]:
            memory = self._remember(step[0], memory, *step[1:])
            return memory, memory

        features = self._features(observation, extra)
        _, memories = jax.lax.scan(advance, memory, (self.gru.from_input(features), first, keep))
        return self._outputs(jnp.concatenate([features, memories], axis=-1)), memories

    def __call__(self, inputs: Inputs) -> Float[Array, "row *time output"]:
        if self.gru is None:
            return self.step(inputs.observation, None)[0]
        observation, first = jax.tree.map(lambda array: array.swapaxes(0, 1), (inputs.observation, inputs.first))
        return self.unroll(observation, inputs.memory, first)[0].swapaxes(0, 1)

    def _features(self, observation: Leaves, extra: Array | None) -> Array:
        encoded = self.encoder(observation)
        inputs = encoded if extra is None else jnp.concatenate([encoded, extra], axis=-1)
        return jnp.concatenate([self.hidden(inputs), inputs], axis=-1) if self.skip_connection else self.hidden(inputs)

    def _outputs(self, features: Array) -> Array:
        return self.head(features if self.own is None else self.own(features))

    def _remember(self, drive: Array, memory: Memory, first: Array | None, keep: Array | None) -> Array:
        assert self.gru is not None
        assert memory is not None
        after = self.gru(drive, memory if first is None else jnp.where(first[..., None], 0.0, memory))
        return after if keep is None else jnp.where(keep[..., None], after, 0.0)
