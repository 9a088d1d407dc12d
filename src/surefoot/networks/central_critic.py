"""A centralised critic, which sees every agent."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import vector_space
from surefoot.envs.team import team_of
from surefoot.maths.bounded import Action
from surefoot.networks.actor import output_size
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.network import Architecture, Network
from surefoot.networks.team import ByGroup, of_members, split_action


class CentralCritic(eqx.Module):
    """Q(x, a), of all agents' observations, actions and presence flags. Absent agents' inputs are zeros."""

    encoders: tuple[StandardEncoder | OwnEncoder, ...]
    network: Network = eqx.field(metadata=trees.stored_as(""))
    spec: EnvSpec = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, architecture: Architecture, *, key: PRNGKeyArray) -> None:
        groups, self.spec = team_of(spec).groups, spec
        network_key, *keys = jax.random.split(key, 1 + len(groups))
        self.encoders = tuple(
            make_encoder(architecture.encoder, group.spec.observations, key=own)
            for group, own in zip(groups, keys, strict=True)
        )
        features = sum(group.size * feature_size(own) for group, own in zip(groups, self.encoders, strict=True))
        joined = vector_space(features + output_size(spec.actions) + len(spec.agents))
        after_encoders = dataclasses.replace(architecture, encoder=None)
        self.network = Network(joined, after_encoders, 1, is_critic=True, head_gain=0.1, key=network_key)

    def times(self, factor: Array) -> "CentralCritic":
        return eqx.tree_at(lambda critic: critic.network, self, self.network.times(factor))

    def __call__(self, observation: ByGroup, action: Action, present: Bool[Array, "row agent"]) -> Float[Array, " row"]:
        team, parts = team_of(self.spec), [present.astype(float)]
        actions = split_action(team, action)
        for group, encode, seen, own in zip(team.groups, self.encoders, observation, actions, strict=True):
            there = of_members(group, present).T[..., None]
            parts += [jnp.where(there, each, 0.0).reshape(len(own), -1) for each in (encode(seen).swapaxes(0, 1), own)]
        return self.network.step((jnp.concatenate(parts, axis=-1),), None)[0][:, 0]
