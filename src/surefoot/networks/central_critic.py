"""A critic that sees the whole team."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.team import team_of
from surefoot.maths.bounded import Action
from surefoot.networks.actor import output_size
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.layers import MLP, Dense
from surefoot.networks.network import Architecture
from surefoot.networks.team import ByGroup, of_members, split_action


class CentralCritic(eqx.Module):
    """Q(x, a), of every observation and action, and of who is present. Those of absent agents count as zeros."""

    encoders: tuple[StandardEncoder | OwnEncoder, ...]
    hidden: MLP = eqx.field(metadata=trees.stored_as(""))
    head: Dense
    spec: EnvSpec = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, form: Architecture, *, encoder: Any, key: PRNGKeyArray) -> None:
        groups, self.spec = team_of(spec).groups, spec
        hidden_key, head_key, *keys = jax.random.split(key, 2 + len(groups))
        self.encoders = tuple(
            make_encoder(encoder, group.spec.observations, key=own) for group, own in zip(groups, keys, strict=True)
        )
        features = sum(group.size * feature_size(own) for group, own in zip(groups, self.encoders, strict=True))
        sizes = (features + output_size(spec.actions) + len(spec.agents), *form.hidden_sizes)
        self.hidden = MLP(sizes, form.activation, key=hidden_key)
        self.head = Dense.make(sizes[-1], 1, gain=0.1, key=head_key)

    def times(self, factor: Array) -> "CentralCritic":
        return eqx.tree_at(lambda critic: critic.head, self, self.head.times(factor))

    def __call__(self, observation: ByGroup, action: Action, present: Bool[Array, "row agent"]) -> Float[Array, " row"]:
        team, parts = team_of(self.spec), [present.astype(float)]
        for group, encode, seen, own in zip(
            team.groups, self.encoders, observation, split_action(team, action), strict=True
        ):
            there = of_members(group, present)
            parts += list(jnp.where(there[..., None], encode(seen), 0.0))
            parts.append(jnp.where(there.T[..., None], own, 0.0).reshape(len(own), -1))
        return self.head(self.hidden(jnp.concatenate(parts, axis=-1)))[:, 0]
