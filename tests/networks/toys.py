import equinox as eqx
import jax
import jax.numpy as jnp
from gymnasium import spaces

from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture

VECTOR = spaces.Box(-10.0, 10.0, (3,))


def model_for(observations=VECTOR, actions=VECTOR, *, masked=False, memory=0, encoder=None, **options):
    """A small model with every weight away from its tidy start, so that outputs depend on inputs."""
    spec = EnvSpec(Space.of(observations, "observation"), Space.of(actions, "action"), masked)

    def make(key):
        model = Model.make(spec, Architecture((8,), "tanh", memory, encoder=encoder), key=key, **options)
        networks = jax.tree.map(
            lambda x: x + 0.3 * jnp.sin(jnp.arange(x.size) + 1.0).reshape(x.shape), networks_of(model)
        )
        return eqx.tree_at(networks_of, model, networks)

    return jax.jit(make)(jax.random.key(0))


def networks_of(model):
    return model.actor.network, model.critic.network


class Lidar(eqx.Module):
    """A user's own encoder, for a Dict observation."""

    layer: eqx.nn.MLP

    def __init__(self, observation_space, *, key):
        self.layer = eqx.nn.MLP(observation_space["rays"].shape[0] + 2, 5, 6, 1, key=key)

    def __call__(self, observation):
        return self.layer(jnp.concatenate([observation["rays"], observation["gear"]]))
