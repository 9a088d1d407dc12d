"""A team's model for on-policy methods: decentralised actors, and a critic for each agent (Yu et al., 2022).

Its parts stand in for those of one agent's `Model`. Whatever they give has one more axis, with the agents group after
group; and its memory is every agent's, side by side.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import vector_space
from surefoot.envs.team import Group, team_of
from surefoot.maths.average import Average
from surefoot.maths.distributions import Joint
from surefoot.networks.actor import distribution_of, in_env_units, output_size
from surefoot.networks.model import AbstractModel, basics
from surefoot.networks.network import Architecture, Inputs, Memory, Network
from surefoot.networks.normaliser import Normaliser
from surefoot.networks.sharing import SharedNetwork, Sharing
from surefoot.networks.team import TeamNormaliser, by_agent, presence
from surefoot.networks.team_critic import TeamCritic, TeamNetwork, TeamView, keys_by_group


class TeamReader(eqx.Module):
    """The normaliser. For a critic, an observation may have the team's global state as one more leaf."""

    agents: TeamNormaliser = eqx.field(metadata=trees.stored_as(""))
    state: Normaliser | None

    @property
    def enabled(self) -> bool:
        return any(own.enabled for own in trees.find(self, Normaliser))

    def __call__(self, observation: Leaves) -> TeamView:
        team = team_of(self.agents.spec)
        present = presence(team, observation)[..., team.order]
        groups = jax.tree.map(lambda part: jnp.moveaxis(part, 0, present.ndim - 1), self.agents(observation))
        return TeamView(groups, present)

    def with_state(self, observation: Leaves) -> TeamView:
        return self(observation)._replace(state=self.state(observation[-1:])[0] if self.state else None)

    def including(self, observation: Leaves, average: Average) -> "TeamReader":
        state = self.state and self.state.including(observation[-1:], average)
        return TeamReader(self.agents.including(observation, average), state)

    def primed(self, later: "TeamReader") -> "TeamReader":
        others = iter(trees.find(later, Normaliser))
        return trees.replace(self, Normaliser, lambda own: own.primed(next(others)))


class DecentralisedActor(eqx.Module):
    """An `Actor` for each agent, which reads that agent's observation alone."""

    network: TeamNetwork = eqx.field(metadata=trees.stored_as(""))
    log_stds: tuple[Float[Array, "#agent number"] | None, ...]

    def __call__(self, inputs: Inputs) -> Joint:
        seen: Any = inputs.observation
        return self._distribution(self.network.of_rows(inputs), seen)

    def step(self, seen: TeamView, mask: Any, memory: Memory, first: Array | None = None) -> tuple[Joint, Memory]:
        """As in `Actor`. The action masks are in what is seen."""
        outputs, memory = self.network.step(seen, memory, first)
        return self._distribution(outputs, seen), memory

    def blank_memory(self, *batch: int) -> Memory:
        return self.network.blank_memory(*batch)

    def to_env(self, action: tuple[Leaves, ...]) -> Leaves:
        team = team_of(self.network.spec)
        pairs = zip(team.groups, action, strict=True)
        stacks = [tuple(map(in_env_units, group.spec.actions.leaves, own)) for group, own in pairs]
        return by_agent(team, stacks, axis=action[0][0].ndim - 2)

    def _distribution(self, outputs: tuple[Array, ...], seen: TeamView) -> Joint:
        def one(group: Group, own: Array, log_std: Array | None, leaves: Leaves) -> Joint:
            return distribution_of(group.spec.actions, own, log_std, leaves[-1] != 0 if group.is_masked else None)

        groups = team_of(self.network.spec).groups
        return Joint(tuple(map(one, groups, outputs, self.log_stds, seen.groups)), by_agent=True)


@final
class OnPolicyTeamModel(AbstractModel):
    normaliser: TeamReader
    actor: DecentralisedActor
    critic: TeamCritic | None
    central: bool = eqx.field(static=True)
    sharing: Sharing = eqx.field(static=True)

    family: ClassVar[str] = "on-policy team"

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture,
        *,
        sharing: Sharing,
        central: bool,
        state_size: int,
        critic: bool,
        normalise_observations: bool,
        initial_std: float = 1.0,
        key: PRNGKeyArray,
    ) -> "OnPolicyTeamModel":
        """A `central` critic reads a global state of `state_size`; or, if that is 0, every agent's observation."""
        (actor_key, critic_key), groups = jax.random.split(key), team_of(spec.for_policy()).groups
        common = basics(spec, architecture, normalise_observations=False, critic=critic)
        central = central and critic and (state_size > 0 or len(spec.agents) > 1)

        def normaliser(own: EnvSpec) -> Normaliser:
            return basics(own, architecture, normalise_observations=normalise_observations)["normaliser"]

        def network(group: Group, keys: PRNGKeyArray) -> SharedNetwork:
            shape = group.observations, architecture, output_size(group.spec.actions)
            return SharedNetwork.of(jax.vmap(lambda own: Network(*shape, head_gain=0.01, key=own))(keys), sharing)

        def log_std(group: Group) -> Array | None:
            numbers = sum(leaf.size for leaf in group.spec.actions.leaves if not leaf.is_discrete)
            shape = 1 if sharing == "full" else group.size, numbers
            return jnp.full(shape, math.log(initial_std), float) if numbers else None

        state = normaliser(EnvSpec(vector_space(state_size), spec.actions)) if central and state_size else None
        agents = TeamNormaliser(tuple(normaliser(group.spec) for group in groups), common["spec"])
        networks = tuple(map(network, groups, keys_by_group(common["spec"], actor_key)))
        actor = DecentralisedActor(TeamNetwork(networks, common["spec"]), tuple(map(log_std, groups)))
        common["normaliser"] = TeamReader(agents, state)
        model = OnPolicyTeamModel(**common, actor=actor, critic=None, central=central, sharing=sharing)
        return dataclasses.replace(model, critic=model.new_critic(architecture, critic_key)) if critic else model

    @property
    def state_size(self) -> int:
        return self.normaliser.state.leaves[0].size if self.normaliser.state else 0

    def new_critic(self, architecture: Architecture, key: PRNGKeyArray) -> TeamCritic:
        kind: dict[str, Any] = {"sharing": self.sharing, "central": self.central, "state_size": self.state_size}
        return TeamCritic.make(self.spec, architecture, **kind, key=key)

    def for_critic(self, observation: Leaves) -> TeamView:
        return self.normaliser.with_state(observation)

    def details(self) -> dict[str, Any]:
        critic = {"critic": self.critic is not None, "central": self.central, "state_size": self.state_size}
        return critic | {"sharing": self.sharing}

    @staticmethod
    def from_details(
        spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any
    ) -> "OnPolicyTeamModel":
        own = {name: details[name] for name in ("critic", "central", "state_size", "sharing")}
        return OnPolicyTeamModel.make(spec, architecture, **own, **common)

    @property
    def flat_memory_size(self) -> int:
        return len(self.spec.agents) * self.architecture.memory_size
