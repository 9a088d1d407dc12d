"""A network for each agent of a team, and the state-value critics that are made of them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.team import Group, team_of
from surefoot.maths.average import Average
from surefoot.maths.moments import Moments
from surefoot.networks.critic import Critic
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.layers import MLP
from surefoot.networks.network import Architecture, Inputs, Memory, Network
from surefoot.networks.sharing import SharedNetwork, Sharing

_SUMMARY_SIZE = 64


class TeamView(NamedTuple):
    """A team's normalised observation. Each group's leaves are shaped (*batch, agent, ...)."""

    groups: tuple[Leaves, ...]
    present: Bool[Array, "*batch agent"]
    state: Float[Array, "*batch entry"] | None = None


class TeamNetwork(eqx.Module):
    """A `Network` for each agent. Its outputs are by group. An absent agent's memory is blank."""

    groups: tuple[SharedNetwork, ...] = eqx.field(metadata=trees.stored_as(""))
    spec: EnvSpec = eqx.field(static=True)

    def blank_memory(self, *batch: int) -> Memory:
        gru = self.groups[0].network.gru
        return None if gru is None else jnp.zeros((*batch, len(self.spec.agents) * gru.size))

    def step(
        self, seen: TeamView, memory: Memory, first: Array | None = None, extra: Array | None = None
    ) -> tuple[tuple[Array, ...], Memory]:
        return self._each(Network.step, seen, memory, first, extra)

    def unroll(
        self, seen: TeamView, memory: Memory, first: Array | None, extra: Array | None = None
    ) -> tuple[tuple[Array, ...], Memory]:
        return self._each(Network.unroll, seen, memory, first, extra)

    def of_rows(self, inputs: Inputs, extra: Array | None = None) -> tuple[Array, ...]:
        """Like calling a `Network`."""
        seen: Any = inputs.observation
        if inputs.memory is None:
            return self.step(seen, None, extra=extra)[0]
        seen, first, extra = _swapped((seen, inputs.first, extra))
        return _swapped(self.unroll(seen, inputs.memory, first, extra)[0])

    def _each(
        self, method: Callable[..., Any], seen: TeamView, memory: Memory, first: Array | None, extra: Array | None
    ) -> tuple[tuple[Array, ...], Memory]:
        team, axis = team_of(self.spec), seen.present.ndim - 1
        memory = None if memory is None else memory.reshape(*memory.shape[:-1], len(team.agents), -1)
        outputs, memories = [], []
        for group, span, shared, leaves in zip(team.groups, team.spans, self.groups, seen.groups, strict=True):
            own_memory, own_extra = jax.tree.map(lambda part, span=span: part[..., span, :], (memory, extra))
            each = shared.for_each_agent(
                lambda network, leaves, memory, extra, there: method(
                    network, leaves, memory, first, extra=extra, keep=there
                ),
                (axis, -2, -2, -1),
                -2,
            )
            found = each(group.without_mask(leaves), own_memory, own_extra, seen.present[..., span])
            outputs.append(found[0])
            memories.append(found[1])
        if memory is None:
            return tuple(outputs), None
        joined = jnp.concatenate(memories, axis=-2)
        return tuple(outputs), joined.reshape(*joined.shape[:-2], -1)


class Summary(eqx.Module):
    """Features of the whole team, for all its critics: from the global state, or else from everyone's observation."""

    encoders: tuple[StandardEncoder | OwnEncoder, ...]
    layer: MLP

    def __init__(self, spec: EnvSpec, architecture: Architecture, state_size: int, *, key: PRNGKeyArray) -> None:
        groups = () if state_size else team_of(spec).groups
        layer_key, *keys = jax.random.split(key, 1 + len(groups))
        pairs = zip(groups, keys, strict=True)
        self.encoders = tuple(make_encoder(architecture.encoder, group.observations, key=own) for group, own in pairs)
        features = sum(group.size * feature_size(own) for group, own in zip(groups, self.encoders, strict=True))
        sizes = len(spec.agents) + state_size + features, _SUMMARY_SIZE
        self.layer = MLP(sizes, architecture.activation, key=layer_key)

    def __call__(self, spec: EnvSpec, seen: TeamView) -> Float[Array, "*batch feature"]:
        team, parts = team_of(spec), [seen.present.astype(float), *([] if seen.state is None else [seen.state])]
        for encode, group, span, leaves in zip(self.encoders, team.groups, team.spans, seen.groups, strict=False):
            features = jnp.where(seen.present[..., span, None], encode(group.without_mask(leaves)), 0.0)
            parts.append(features.reshape(*features.shape[:-2], -1))
        return self.layer(jnp.concatenate(parts, axis=-1))


class ValueNetwork(eqx.Module):
    """Each agent's value, from its own observation, whether it is present, and any summary. It acts as a `Network`."""

    agents: TeamNetwork = eqx.field(metadata=trees.stored_as(""))
    summary: Summary | None

    def blank_memory(self, *batch: int) -> Memory:
        return self.agents.blank_memory(*batch)

    def step(self, seen: TeamView, memory: Memory) -> tuple[Array, Memory]:
        outputs, memory = self.agents.step(seen, memory, extra=self._extra(seen))
        return jnp.concatenate(outputs, axis=-2), memory

    def unroll(self, seen: TeamView, memory: Memory, first: Array | None) -> tuple[Array, Memory]:
        outputs, memories = self.agents.unroll(seen, memory, first, self._extra(seen))
        return jnp.concatenate(outputs, axis=-2), memories

    def __call__(self, inputs: Inputs) -> Float[Array, "row *time agent 1"]:
        seen: Any = inputs.observation
        return jnp.concatenate(self.agents.of_rows(inputs, self._extra(seen)), axis=-2)

    def _extra(self, seen: TeamView) -> Array | None:
        parts = [seen.present[..., None].astype(float)] if seen.present.shape[-1] > 1 else []
        if self.summary:
            summary = self.summary(self.agents.spec, seen)[..., None, :]
            parts.append(jnp.broadcast_to(summary, (*seen.present.shape, _SUMMARY_SIZE)))
        return jnp.concatenate(parts, axis=-1) if parts else None


class TeamCritic(eqx.Module):
    """A `Critic` whose values have an axis of agents. Each group's are on a scale of their own."""

    network: ValueNetwork = eqx.field(metadata=trees.stored_as(""))
    targets: tuple[Moments, ...]

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture,
        *,
        sharing: Sharing,
        central: bool,
        state_size: int,
        key: PRNGKeyArray,
    ) -> "TeamCritic":
        groups, extra = team_of(spec).groups, (len(spec.agents) > 1) + central * _SUMMARY_SIZE

        def network(group: Group, keys: PRNGKeyArray) -> SharedNetwork:
            each = jax.vmap(lambda own: Critic.make(group.observations, architecture, extra_inputs=extra, key=own))
            return SharedNetwork.of(each(keys).network, sharing)

        agents = TeamNetwork(tuple(map(network, groups, keys_by_group(spec, key))), spec)
        summary = Summary(spec, architecture, state_size, key=jax.random.fold_in(key, 5)) if central else None
        return TeamCritic(ValueNetwork(agents, summary), tuple(Moments.empty() for _ in groups))

    @property
    def is_fitted(self) -> Bool[Array, " agent"]:
        return jnp.concatenate([jnp.full(span.stop - span.start, own.is_fitted) for own, span in self._groups()])

    def to_values(self, outputs: Float[Array, "*batch agent 1"]) -> Float[Array, "*batch agent"]:
        return jnp.concatenate([own.to_values(outputs[..., span, :]) for own, span in self._groups()], axis=-1)

    def to_outputs(self, values: Float[Array, "*batch agent"]) -> Float[Array, "*batch agent"]:
        return jnp.concatenate([own.to_outputs(values[..., span]) for own, span in self._groups()], axis=-1)

    def rescaled_for(self, targets: Float[Array, "*batch agent"], average: Average) -> "TeamCritic":
        each = [own.rescaled_for(targets[..., span], average.part(span)) for own, span in self._groups()]
        pairs = zip(self.network.agents.groups, each, strict=True)
        groups = tuple(dataclasses.replace(shared, network=own.network) for shared, own in pairs)
        network = eqx.tree_at(lambda old: old.agents.groups, self.network, groups)
        return TeamCritic(network, tuple(own.targets for own in each))

    def _groups(self) -> list[tuple[Critic, slice]]:
        agents = self.network.agents
        critics = (Critic(shared.network, own) for shared, own in zip(agents.groups, self.targets, strict=True))
        return list(zip(critics, team_of(agents.spec).spans, strict=True))


def keys_by_group(spec: EnvSpec, key: PRNGKeyArray) -> list[PRNGKeyArray]:
    """A key for each agent. The first has `key` itself, so that a team of one starts as a single agent does."""
    keys = jnp.concatenate([key[None], jax.random.split(jax.random.fold_in(key, 4), len(spec.agents) - 1)])
    return [keys[span] for span in team_of(spec).spans]


def _swapped(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.swapaxes(0, 1), tree)
