"""The policy that evolution searches over. It can load the weights of other single-agent policies."""

from collections.abc import Mapping
from typing import Any, ClassVar, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.maths.distributions import Joint
from surefoot.networks.actor import distribution_of, in_env_units, output_size
from surefoot.networks.model import AbstractModel, basics
from surefoot.networks.network import Architecture, Memory, Network


class PlainActor(eqx.Module):
    """A softmax for discrete actions. Continuous actions are deterministic, and clipped to their bounds."""

    network: Network = eqx.field(metadata=trees.stored_as(""))
    squashed: Bool[Array, ""]
    """Whether continuous actions go through tanh first, as in an off-policy actor that this one started from."""
    actions: Space = eqx.field(static=True)

    def step(self, observation: Leaves, mask: Array | None, memory: Memory, *_: Any) -> tuple[Joint, Memory]:
        outputs, memory = self.network.step(observation, memory)
        outputs = jnp.where(self.squashed, jnp.tanh(outputs), outputs)
        return distribution_of(self.actions, outputs, jnp.full(self.actions.size, -jnp.inf), mask), memory

    def blank_memory(self, *batch: int) -> Memory:
        return self.network.blank_memory(*batch)

    def to_env(self, action: Leaves) -> Leaves:
        return tuple(map(in_env_units, self.actions.leaves, action))


@final
class EvolvedModel(AbstractModel):
    """A normaliser and an actor. With no hidden layers the actor is linear, and starts at zero."""

    actor: PlainActor

    family: ClassVar[str] = "evolved"

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture,
        *,
        normalise_observations: bool,
        relative_goals: bool = False,
        key: PRNGKeyArray,
    ) -> "EvolvedModel":
        gain = 0.01 if architecture.hidden_sizes else 0.0
        network = Network(spec.observations, architecture, output_size(spec.actions), head_gain=gain, key=key)
        return EvolvedModel(
            **basics(spec, architecture, normalise_observations=normalise_observations, relative_goals=relative_goals),
            actor=PlainActor(network, jnp.array(False), spec.actions),
        )

    def details(self) -> dict[str, Any]:
        return {"relative_goals": self.normaliser.difference is not None}

    @staticmethod
    def from_details(
        spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any
    ) -> "EvolvedModel":
        return EvolvedModel.make(spec, architecture, relative_goals=details["relative_goals"], **common)

    def adopting(self, arrays: dict[str, np.ndarray], family: str) -> dict[str, np.ndarray] | None:
        """The greedy policy in another family's arrays, without its critic or standard deviation."""
        if family == "belief":
            return None
        kept = {name: array for name, array in arrays.items() if name.startswith(("actor.", "normaliser."))}
        kept.pop("actor.log_std", None)
        if family == "off-policy":
            for name in kept.keys() & {"actor.head.weight", "actor.head.bias"}:
                kept[name] = kept[name][..., : self.spec.actions.size]
        return {"actor.squashed": np.array(family == "off-policy"), **kept}

    def with_weights(self, flat: Array) -> "EvolvedModel":
        return eqx.tree_at(lambda model: model.actor.network, self, ravel_pytree(self.actor.network)[1](flat))

    @property
    def weights(self) -> Array:
        """The network's weights, as one vector."""
        return ravel_pytree(self.actor.network)[0]
