"""A team of agents as one joint environment, so that single-agent stepping, checking and storage serve it too.

Its action is a dict by agent. Its observation holds each agent's under `agents`, who acts next under `present`, and, if
any action is discrete, each agent's action mask under `allowed`. An absent agent's entries mean nothing.
"""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.envs.masks import find_mask, flatten_mask, mask_size
from surefoot.envs.simulator import Agent, EnvSpec
from surefoot.envs.spaces import Space
from surefoot.errors import SurefootError, nearest

AGENTS, ALLOWED, PRESENT = "agents", "allowed", "present"
TEAM_REWARD_KEY = "team_reward"
OUTCOMES_KEY = "surefoot.agents"
"""The info key of a joint step's per-agent rewards and terminations, in the order of `spec.agents`."""


def joint_spaces(observations: Mapping[Any, Any], actions: Mapping[Any, Any]) -> tuple[Any, Any]:
    """A team's Gymnasium spaces, from those of its agents."""
    from gymnasium import spaces

    parts: dict[str, Any] = {AGENTS: spaces.Dict(dict(observations)), PRESENT: spaces.MultiBinary(len(actions))}
    sizes = {agent: mask_size(Space.of(space, f"{agent} action")) for agent, space in actions.items()}
    masks: dict[Any, Any] = {agent: spaces.MultiBinary(size) for agent, size in sizes.items() if size}
    if masks:
        parts[ALLOWED] = spaces.Dict(masks)
    return spaces.Dict(parts), spaces.Dict(dict(actions))


def agent_names(possible_agents: Sequence[Any]) -> tuple[Agent, ...]:
    """The agents' names as plain strings or ints, which a policy file can hold."""
    names = tuple(name.item() if isinstance(name, np.generic) else name for name in possible_agents)
    if not names or len(set(map(str, names))) < len(names) or {type(name) for name in names} not in ({str}, {int}):
        raise SurefootError(
            f"possible_agents is {list(names)!r}. List each agent once, with every name a string or every name an int."
        )
    return names


@dataclasses.dataclass(frozen=True)
class Group:
    """Agents with the same spaces, which one network can serve."""

    slots: tuple[int, ...]
    """The members' indices in `spec.agents`."""
    spec: EnvSpec
    """One member's spec. With discrete actions, the last leaf of its observation is its action mask."""
    observation_leaves: tuple[tuple[int, ...], ...]
    """For each member, the indices of its leaves in the joint observation."""
    action_leaves: tuple[tuple[int, ...], ...]

    @property
    def size(self) -> int:
        return len(self.slots)

    @property
    def is_masked(self) -> bool:
        return mask_size(self.spec.actions) > 0

    @property
    def observations(self) -> Space:
        """A member's own observation space, without its mask."""
        return self.spec.observations.part(0) if self.is_masked else self.spec.observations

    def without_mask(self, observation: tuple[Any, ...]) -> tuple[Any, ...]:
        return observation[:-1] if self.is_masked else observation


class Team:
    """Converts between dicts by agent and a team's joint observation."""

    def __init__(self, spec: EnvSpec) -> None:
        self.agents, self._joint = spec.agents, spec
        self.observations = {agent: spec.observations.part(AGENTS, agent) for agent in self.agents}
        self.actions = {agent: spec.actions.part(agent) for agent in self.agents}
        self.discrete_agents = [agent for agent in sorted(self.agents, key=str) if mask_size(self.actions[agent])]
        """The agents with discrete actions, in the order of the team's flat mask."""
        self.present_leaf = _leaves_under(spec.observations, PRESENT)[0]
        self.groups = self._grouped()
        self.order = np.concatenate([group.slots for group in self.groups])
        """The agents' indices, group after group."""
        edges = itertools.accumulate((group.size for group in self.groups), initial=0)
        self.spans = [slice(*pair) for pair in itertools.pairwise(edges)]
        """Where each group is in that order."""

    def pack(
        self, observations: Mapping[Agent, Any], present: Any, masks: Mapping[Agent, Any], batch: tuple[int, ...] = ()
    ) -> dict[str, Any]:
        """The joint observation. An agent with no observation gets a blank one, and with no mask may do anything."""
        seen = {one: observations[one] if one in observations else self.blank(one, batch) for one in self.agents}
        allowed = {agent: self.allowed(agent, masks.get(agent), batch) for agent in self.discrete_agents}
        return {AGENTS: seen, PRESENT: present} | ({ALLOWED: allowed} if allowed else {})

    def blank(self, agent: Agent, batch: tuple[int, ...] = ()) -> Any:
        """The value nearest zero, which stands for an absent agent's observation."""
        space = self.observations[agent]
        zeros = [np.clip(np.zeros((*batch, *leaf.shape), leaf.dtype), leaf.low, leaf.high) for leaf in space.leaves]
        return space.join(zeros)

    def allowed(self, agent: Agent, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Any:
        """An agent's flat mask."""
        actions = self.actions[agent]
        return xp.ones((*batch, mask_size(actions)), bool) if mask is None else flatten_mask(mask, actions, batch, xp)

    def flat_mask(self, allowed: Mapping[Agent, Any], xp: Any = np) -> Any:
        return xp.concatenate([allowed[agent] for agent in self.discrete_agents], axis=-1)

    def read(self, observations: Any, masks: Any) -> tuple[dict[str, Any], bool]:
        """The joint observation from a user's dicts by present agent, and whether any mask came with them."""
        self.require_dict(observations, "observation")
        if masks is not None:
            self.require_dict(masks, "action_mask")
        given = {agent: (masks or {}).get(agent) for agent in observations}
        found = {agent: find_mask(observations[agent], {}) if mask is None else mask for agent, mask in given.items()}
        agent, first = next(iter(observations.items()))
        space = self.observations[agent]
        try:
            shape = np.shape(space.split(first)[0])
        except ValueError:
            shape = ()  # It is ragged, which is reported when it is read as an array.
        batch = shape[:1] if len(shape) > len(space.leaves[0].shape) else ()
        present = np.broadcast_to([agent in observations for agent in self.agents], (*batch, len(self.agents)))
        return self.pack(observations, present, found, batch), any(mask is not None for mask in found.values())

    def require_dict(self, given: Any, what: str) -> None:
        """Refuse anything but a dict by agent."""
        if not isinstance(given, Mapping):
            raise SurefootError(
                f"A team's {what} is a dict by agent, with keys among {list(self.agents)}, but this is a "
                f"{type(given).__name__}."
            )
        for name in given:
            if name not in self.actions:
                advice = nearest(str(name), map(str, self.agents))
                raise SurefootError(f"The team's {what} has {name!r}, which is not one of its agents. {advice}")

    def _grouped(self) -> tuple[Group, ...]:
        members: dict[EnvSpec, list[int]] = {}
        for slot, agent in enumerate(self.agents):
            members.setdefault(EnvSpec(self._with_mask(agent), self.actions[agent]), []).append(slot)
        return tuple(self._group(spec, slots) for spec, slots in members.items())

    def _group(self, spec: EnvSpec, slots: list[int]) -> Group:
        joint, agents = self._joint.observations, [self.agents[slot] for slot in slots]
        seen = tuple(_leaves_under(joint, AGENTS, agent) + _leaves_under(joint, ALLOWED, agent) for agent in agents)
        return Group(tuple(slots), spec, seen, tuple(_leaves_under(self._joint.actions, agent) for agent in agents))

    def _with_mask(self, agent: Agent) -> Space:
        own = self.observations[agent]
        return Space.pair(own, self._joint.observations.part(ALLOWED, agent)) if agent in self.discrete_agents else own


team_of = functools.lru_cache(maxsize=32)(Team)


def _leaves_under(space: Space, *path: Agent) -> tuple[int, ...]:
    return tuple(i for i, leaf in enumerate(space.leaves) if leaf.path[: len(path)] == path)
