"""A team's policy: for each group of agents with the same spaces, a normaliser and a multi-headed actor."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.team import Group, Team, team_of
from surefoot.maths.average import Average
from surefoot.maths.bounded import AbstractBounded, Action
from surefoot.networks.actor import output_size
from surefoot.networks.model import AbstractModel, basics
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import RANGE_SHARE, Normaliser
from surefoot.networks.q_model import ActionStd, BoundedActor
from surefoot.networks.sharing import Sharing, shared

ByGroup = tuple[Leaves, ...]
"""Each group's observations, with the leading axes (agent, *batch)."""


def members_of(group: Group, observation: Leaves) -> Leaves:
    """A group's part of the joint observation."""
    return tuple(jnp.stack([observation[i] for i in same]) for same in zip(*group.observation_leaves, strict=True))


def presence(team: Team, observation: Leaves) -> Bool[Array, "*batch agent"]:
    return observation[team.present_leaf] != 0


def of_members(group: Group, by_agent: Array) -> Array:
    """From (*batch, agent) for the team to (agent, *batch) for a group."""
    return jnp.moveaxis(by_agent[..., np.array(group.slots)], -1, 0)


def split_action(team: Team, action: Action) -> list[Action]:
    """A team's flat action, or noise for it, as (*batch, agent, entry) for each group."""
    sizes = [group.size * output_size(group.spec.actions) for group in team.groups]
    parts = jnp.split(action, list(itertools.accumulate(sizes[:-1])), axis=-1)
    return [part.reshape(*part.shape[:-1], group.size, -1) for group, part in zip(team.groups, parts, strict=True)]


def by_agent(team: Team, stacks: Sequence[Leaves], axis: int) -> Leaves:
    """The leaves of a joint action, from each group's, in which `axis` runs over its members."""
    leaves = dict[int, Array]()
    for group, own in zip(team.groups, stacks, strict=True):
        for places, stacked in zip(zip(*group.action_leaves, strict=True), own, strict=True):
            leaves |= zip(places, jnp.unstack(stacked, axis=axis), strict=True)
    return tuple(leaves[place] for place in range(len(leaves)))


class TeamNormaliser(eqx.Module):
    """One normaliser per group, so that an input means the same for every agent that shares a network."""

    groups: tuple[Normaliser, ...] = eqx.field(metadata=trees.stored_as(""))
    spec: EnvSpec = eqx.field(static=True)

    @property
    def enabled(self) -> bool:
        return any(own.enabled for own in self.groups)

    def __call__(self, observation: Leaves) -> ByGroup:
        pairs = zip(self.groups, team_of(self.spec).groups, strict=True)
        return tuple(own(members_of(group, observation)) for own, group in pairs)

    def including(self, observation: Leaves, average: Average) -> "TeamNormaliser":
        team = team_of(self.spec)
        acted = presence(team, observation) & (average.weight > 0)[..., None]
        moved = (
            own.including(members_of(group, observation), Average(of_members(group, acted), average.axis_name))
            for own, group in zip(self.groups, team.groups, strict=True)
        )
        return TeamNormaliser(tuple(moved), self.spec)


class TeamDistribution(eqx.Module):
    """Each group's action distribution, shaped (*batch, agent, entry). An action concatenates all their entries."""

    groups: tuple[AbstractBounded, ...]
    spec: EnvSpec = eqx.field(static=True)

    def mode(self) -> Action:
        return _joined([own.mode() for own in self.groups])

    def noise(self, key: PRNGKeyArray) -> Action:
        return _joined([own.noise(jax.random.fold_in(key, i)) for i, own in enumerate(self.groups)])

    def sample(self, key: PRNGKeyArray) -> Action:
        return self.shape_noise(self.noise(key))

    def shape_noise(self, noise: Action) -> Action:
        return self.each(lambda own, part: own.shape_noise(part), noise)

    def uniform(self, noise: Action) -> Action:
        return self.each(lambda own, part: own.uniform(part), noise)

    def each(self, act: Callable[[AbstractBounded, Action], Action], noise: Action) -> Action:
        """The action that `act` makes of each group's distribution and its part of the noise."""
        return _joined(list(map(act, self.groups, split_action(team_of(self.spec), noise))))


class TeamActor(eqx.Module):
    """Each agent acts on its own observation alone."""

    groups: tuple[BoundedActor, ...] = eqx.field(metadata=trees.stored_as(""))
    spec: EnvSpec = eqx.field(static=True)

    def __call__(self, observation: ByGroup, mask: None = None) -> TeamDistribution:
        def one(actor: BoundedActor, seen: Leaves) -> AbstractBounded:
            agents = len(seen[0])
            rows = actor(tuple(part.reshape(-1, *part.shape[2:]) for part in seen))
            return jax.tree.map(lambda part: part.reshape(agents, -1, part.shape[-1]).swapaxes(0, 1), rows)

        return TeamDistribution(tuple(map(one, self.groups, observation)), self.spec)

    def step(self, observation: ByGroup, *_: Any) -> tuple[TeamDistribution, None]:
        """Like `Actor.step`. Action masks are in the observation, and there is no hidden state."""
        return self(observation), None

    def blank_memory(self, *batch: int) -> None:
        return None

    def to_env(self, action: Action) -> Leaves:
        team = team_of(self.spec)
        stacks = [actor.to_env(part) for actor, part in zip(self.groups, split_action(team, action), strict=True)]
        return by_agent(team, stacks, axis=action.ndim - 1)


@final
class TeamModel(AbstractModel):
    """A team's normaliser and actors. Its critics are left out, as they are of no use outside training."""

    normaliser: TeamNormaliser
    actor: TeamActor
    sharing: Sharing = eqx.field(static=True)

    family: ClassVar[str] = "team"

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture,
        std: ActionStd,
        sharing: Sharing,
        *,
        normalise_observations: bool = True,
        head_gain: float = 0.01,
        key: PRNGKeyArray,
    ) -> "TeamModel":
        def actor(group: Group, key: PRNGKeyArray) -> BoundedActor:
            each = jax.vmap(lambda own: BoundedActor(group.spec, architecture, std, head_gain=head_gain, key=own))
            return shared(each(jax.random.split(key, group.size)), sharing)

        common = basics(spec, architecture, normalise_observations=False)
        spec, groups = common["spec"], team_of(common["spec"]).groups
        by_group = (
            basics(group.spec, architecture, normalise_observations=normalise_observations, range_share=RANGE_SHARE)
            for group in groups
        )
        common["normaliser"] = TeamNormaliser(tuple(own["normaliser"] for own in by_group), spec)
        actors = tuple(map(actor, groups, jax.random.split(key, len(groups))))
        return TeamModel(**common, actor=TeamActor(actors, spec), sharing=sharing)

    def details(self) -> dict[str, Any]:
        return {"spread": dataclasses.asdict(self.actor.groups[0].action_std), "sharing": self.sharing}

    @staticmethod
    def from_details(
        spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any
    ) -> "TeamModel":
        return TeamModel.make(spec, architecture, ActionStd.from_json(details["spread"]), details["sharing"], **common)


def _joined(parts: list[Action]) -> Action:
    return jnp.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)
