"""A multi-agent JAX environment as one joint environment, laid out as `envs/team.py` says."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from surefoot.envs.env import Env, Outcome, checked_step
from surefoot.envs.masks import allows_nothing, find_mask
from surefoot.envs.simulator import COST_KEY, Agent, EnvSpec
from surefoot.envs.team import AGENTS, ALLOWED, OUTCOMES_KEY, PRESENT, TEAM_REWARD_KEY, Team, agent_names, joint_spaces
from surefoot.errors import SurefootError


class CompiledJointEnv(Env):
    """An agent is present until it terminates or is truncated. The episode ends when none is left."""

    def __init__(self, env: Env) -> None:
        self._env, self.agents, self.max_episode_steps = env, agent_names(env.possible_agents), env.max_episode_steps
        self.observation_space, self.action_space = joint_spaces(
            self._spaces("observation_space"), self._spaces("action_space")
        )
        self._team = Team(EnvSpec.of(self.observation_space, self.action_space, agents=self.agents))

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        inner, observations = self._env.reset(key)
        everyone = jnp.ones(len(self.agents), bool)
        return self._joined(inner, observations, everyone, everyone)

    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        acted, (inner, outcome) = state[PRESENT], checked_step(self._env, state["inner"], action, key)
        rewards = jnp.where(acted, self._each(outcome.reward, "reward"), 0.0)
        terminated = acted & self._each(outcome.terminated, "terminated").astype(bool)
        present = acted & ~terminated & ~self._each(outcome.truncated, "truncated").astype(bool)
        state, observation = self._joined(inner, outcome.observation, acted, present)
        over, ended = ~present.any(), jnp.all(terminated == acted)
        if isinstance(outcome.info.get(TEAM_REWARD_KEY), Mapping):
            raise SurefootError(f"A team's info[{TEAM_REWARD_KEY!r}] must be one number, not a dict by agent.")
        info = {**outcome.info, OUTCOMES_KEY: jnp.stack([rewards, terminated])}
        if isinstance(costs := info.get(COST_KEY), Mapping):
            self._require_everyone(costs, "cost")
            each = jnp.stack([jnp.ravel(jnp.asarray(costs[agent], float)) for agent in self.agents])
            info[COST_KEY] = jnp.where(acted[:, None], each, 0.0).mean(axis=0)
        return state, Outcome(observation, info.get(TEAM_REWARD_KEY, rewards.mean()), ended, over & ~ended, info)

    def action_mask(self, state: PyTree) -> PyTree:
        return state["mask"]

    def hints(self, state: PyTree) -> Array:
        """The team's global state, which is empty if it has none. NaN and infinity are taken for padding."""
        parts = jax.tree.leaves(self._env.global_state(state["inner"]))
        flat = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, map(jnp.asarray, parts))], dtype=jnp.float32)
        return jnp.nan_to_num(flat, posinf=0, neginf=0)

    def _joined(
        self, inner: PyTree, observations: Any, acted: Bool[Array, " agent"], present: Bool[Array, " agent"]
    ) -> tuple[PyTree, PyTree]:
        team, given = self._team, self._env.action_mask(inner)
        self._require_everyone(observations, "observation")
        given = {} if given is None else given
        team.require_dict(given, "action mask")
        found = {agent: given.get(agent, find_mask(observations[agent], {})) for agent in team.discrete_agents}
        allowed = {agent: team.allowed(agent, mask, xp=jnp) for agent, mask in found.items()}
        # An agent that has left may have a mask that allows no action.
        for agent, own in allowed.items():
            allowed[agent] = own | (~present[self.agents.index(agent)] & allows_nothing(own, team.actions[agent], jnp))
        mask = team.flat_mask(allowed, jnp) if any(mask is not None for mask in found.values()) else None
        state = {"inner": inner, PRESENT: present, "mask": mask}
        seen = {agent: self._shown(agent, observations[agent], acted[i]) for i, agent in enumerate(self.agents)}
        return state, {AGENTS: seen, PRESENT: present, ALLOWED: allowed}

    def _shown(self, agent: Agent, observation: PyTree, acted: Bool[Array, ""]) -> PyTree:
        """After an agent's last step its observation is padding, which may be NaN, so a blank takes its place."""
        space, blank, parts = self._team.observations[agent], self._team.blank(agent), []
        for leaf, part, zeros in zip(space.leaves, space.split(observation), space.split(blank), strict=True):
            dtype = jax.dtypes.canonicalize_dtype(leaf.dtype) if leaf.is_float else leaf.narrow_dtype
            given = jnp.asarray(part).astype(dtype)
            if given.shape != leaf.shape:
                raise leaf.wrong_shape(f"observation of {agent}", given.shape)
            parts.append(jnp.where(acted, given, zeros.astype(given.dtype)))
        return space.join(parts)

    def _each(self, value: Any, name: str) -> Array:
        """A number for each agent, from a dict by agent or from one number for all."""
        if isinstance(value, Mapping):
            self._require_everyone(value, name)
        parts = [jnp.asarray(value[agent] if isinstance(value, Mapping) else value) for agent in self.agents]
        if any(part.size != 1 for part in parts):
            raise SurefootError(f"A team's {name} must be one number, or a dict with one number for each agent.")
        return jnp.stack([part.reshape(()) for part in parts]).astype(jnp.float32)

    def _require_everyone(self, given: Any, name: str) -> None:
        self._team.require_dict(given, name)
        if missing := [agent for agent in self.agents if agent not in given]:
            raise SurefootError(f"The team's {name} lacks {missing}. In JAX every agent has one, present or not.")

    def _spaces(self, name: str) -> dict[Agent, Any]:
        given = getattr(self._env, name, None)
        by_agent = getattr(given, "spaces", given)
        if not isinstance(by_agent, Mapping) or set(by_agent) != set(self.agents):
            raise SurefootError(
                f"{type(self._env).__name__} has possible_agents, so its {name} must be a Dict with a space for each "
                f"of {list(self.agents)}."
            )
        return {agent: by_agent[agent] for agent in self.agents}
