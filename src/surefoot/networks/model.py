"""Everything that a policy file holds."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot import own_code
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.networks.actor import Actor
from surefoot.networks.critic import Critic
from surefoot.networks.encoders import batch_shape
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import Normaliser


class Model(eqx.Module):
    """A normaliser, an actor and perhaps a critic. `start_from` replaces the one that it finds in a state."""

    normaliser: Normaliser
    actor: Actor
    critic: Critic | None
    spec: EnvSpec = eqx.field(static=True)
    form: Architecture = eqx.field(static=True)
    encoder_name: str | None = eqx.field(static=True)
    """How the user's own encoder is named, if there is one."""

    @staticmethod
    def make(
        spec: EnvSpec,
        form: Architecture = Architecture(),  # noqa: B008 (frozen)
        *,
        encoder: Any = None,
        critic: bool = True,
        normalise_observations: bool = True,
        initial_std: float = 1.0,
        key: PRNGKeyArray,
    ) -> "Model":
        actor_key, critic_key = jax.random.split(key)
        return Model(
            Normaliser.make(spec.observations, enabled=normalise_observations),
            Actor(spec, form, encoder=encoder, initial_std=initial_std, key=actor_key),
            Critic.make(spec.observations, form, encoder=encoder, key=critic_key) if critic else None,
            EnvSpec(spec.observations, spec.actions, spec.masked),
            form,
            None if encoder is None else own_code.reference_to(encoder),
        )

    def value(self, observation: Leaves) -> Float[Array, "*batch"]:
        """The critic's estimate for raw observations, in reward units. With memory, as at an episode's start."""
        assert self.critic is not None
        network = self.critic.network
        batch = batch_shape(self.spec.observations, observation)
        outputs, _ = network.step(self.normaliser(observation), network.blank_memory(*batch))
        return self.critic.to_values(outputs)
