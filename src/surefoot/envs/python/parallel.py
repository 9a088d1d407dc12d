"""A PettingZoo environment as one Gymnasium environment, laid out as `envs/team.py` says."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot.envs.masks import MASK_KEY, allows_nothing, find_mask
from surefoot.envs.simulator import COST_KEY, Agent, EnvSpec, one_number
from surefoot.envs.team import ALLOWED, OUTCOMES_KEY, TEAM_REWARD_KEY, Team, agent_names, joint_spaces
from surefoot.errors import SurefootError

_MOST_STATE = 2**14


class JointEnv:
    """Its reward is the team reward, and its episode ends when no agent is left."""

    def __init__(self, env: Any) -> None:
        env = as_parallel(env)
        if not hasattr(env, "possible_agents"):
            raise SurefootError(
                f"{type(env).__name__} has no possible_agents, so there is no telling which agents need a policy. List "
                "every agent that can appear."
            )
        self.env, self.agents = env, agent_names(env.possible_agents)
        self.observation_space, self.action_space = joint_spaces(
            {agent: env.observation_space(agent) for agent in self.agents},
            {agent: env.action_space(agent) for agent in self.agents},
        )
        self._team = Team(EnvSpec.of(self.observation_space, self.action_space, agents=self.agents))
        self._acting: list[Agent] = []
        self._gone: set[Agent] = set()
        self._masked: bool | None = None
        self._has_mask: dict[Agent, bool] = {}
        self._has_team_reward: bool | None = None

    def reset(self, *, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = _dicts(self.env.reset(seed=seed), "reset", "observations", "infos")
        if not self.env.agents:
            raise SurefootError("The environment has no agents after reset. Set its `agents` to those that act first.")
        self._acting, self._gone = [], set()
        return self._joined(observations, infos)

    def step(self, action: Mapping[Agent, Any]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        acted = self._acting
        returned = self.env.step({agent: action[agent] for agent in acted})
        observations, rewards, ended, cut, infos = _dicts(
            returned, "step", "observations", "rewards", "terminations", "truncations", "infos"
        )
        self._team.require_dict(rewards, "reward")
        # An agent that has only just joined gets no reward, since it did not act.
        paid = [rewards.get(agent, 0.0) if agent in acted else 0.0 for agent in self.agents]
        terminated = [agent in acted and bool(ended.get(agent)) for agent in self.agents]
        outcomes = np.array([[one_number(reward, "reward") for reward in paid], terminated], float)
        # An environment may go on listing an agent that has ended.
        self._gone = {agent for agent in self.env.agents if agent in self._gone or ended.get(agent) or cut.get(agent)}
        for agent in acted:
            if observations.get(agent) is None and not ended.get(agent):
                raise _no_observation(agent)
        observation, info = self._joined(observations, infos)
        over, truncated = not self._acting, not all(ended.get(agent) for agent in acted)
        score = self._score(info.get(TEAM_REWARD_KEY), outcomes[0])
        return observation, score, over and not truncated, over and truncated, info | {OUTCOMES_KEY: outcomes}

    def hints(self) -> np.ndarray:
        """The team's global state. NaN and infinity are taken for an absent agent's padding."""
        return np.nan_to_num(np.asarray(self.env.state(), float).ravel(), posinf=0, neginf=0)

    def state_size(self) -> int:
        """The size of the global state; or 0 if there is none, or it is no small array of numbers, as a picture is."""
        try:
            size = self.hints().size
        except Exception:  # PettingZoo's base class raises, and so does the `state` of one that never meant it so.
            return 0
        return size if size <= _MOST_STATE else 0

    def _joined(self, observations: Mapping[Agent, Any], infos: Mapping[Any, Any]) -> tuple[Any, Any]:
        acted, self._acting = self._acting, [agent for agent in self.env.agents if agent not in self._gone]
        self._team.require_dict(dict.fromkeys(self._acting), "list of agents")
        # Any other agent's observation is padding, which may be NaN.
        seen = {agent: observations[agent] for agent in (*acted, *self._acting) if observations.get(agent) is not None}
        for agent in self._acting:
            if agent not in seen:
                raise _no_observation(agent)
        masks = {agent: self._mask(agent, seen[agent], infos) for agent in self._team.discrete_agents if agent in seen}
        joint = self._team.pack(seen, [agent in self._acting for agent in self.agents], masks)
        if self._masked is None:
            self._masked = any(self._has_mask.values())
        info = self._merged(infos, acted)
        return joint, info | {MASK_KEY: self._team.flat_mask(joint[ALLOWED])} if self._masked else info

    def _mask(self, agent: Agent, observation: Any, infos: Mapping[Any, Any]) -> Any:
        mask, team = find_mask(observation, infos.get(agent) or {}), self._team
        if agent not in self._acting:
            # A truncated agent bootstraps from its last observation, so its mask counts, if it allows any action.
            return None if allows_nothing(team.allowed(agent, mask), team.actions[agent]) else mask
        if self._has_mask.setdefault(agent, mask is not None) != (mask is not None):
            raise SurefootError(
                f"The environment gives {agent!r} an action mask with some observations and not with others. Put it in "
                "that agent's info from both reset and step, every time."
            )
        return mask

    def _merged(self, infos: Mapping[Any, Any], acted: list[Agent]) -> dict[str, Any]:
        """One info: the entries that belong to no agent, and the mean over agents of each scalar entry.

        Costs are averaged as rewards are: over all possible agents, with 0 for those that did not act or report one.
        """
        reported: dict[str, list[Any]] = {}
        for agent in self.agents:
            for key, value in (infos.get(agent) or {}).items():
                if isinstance(value, numbers.Real | np.bool_) or getattr(value, "shape", None) == ():
                    reported.setdefault(key, []).append(float(value))
        means = {key: sum(values) / len(values) for key, values in reported.items()}
        if costs := [cost for agent in acted if (cost := (infos.get(agent) or {}).get(COST_KEY)) is not None]:
            means[COST_KEY] = np.sum(costs, axis=0, dtype=float) / len(self.agents)
        return means | {key: value for key, value in infos.items() if key not in self.agents and key != MASK_KEY}

    def _score(self, team_reward: Any, rewards: np.ndarray) -> float:
        if self._has_team_reward is None:
            self._has_team_reward = team_reward is not None
        if self._has_team_reward != (team_reward is not None):
            raise SurefootError(
                f"The environment gives info[{TEAM_REWARD_KEY!r}] at some steps and not at others. Give it at every "
                "step, zeros included."
            )
        return float(rewards.mean()) if team_reward is None else one_number(team_reward, "reward")


def as_parallel(env: Any) -> Any:
    if not hasattr(env, "agent_iter"):
        return env
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise SurefootError(
            f"In {getattr(env, 'metadata', {}).get('name', type(env).__name__)} the agents take turns, and each move "
            "changes what the next agent sees, so it cannot be made parallel. Surefoot's teams act all at once. If "
            "yours changes only once every agent has moved, set metadata['is_parallelizable'] = True."
        )
    from pettingzoo.utils.conversions import aec_to_parallel

    return aec_to_parallel(env)


def _dicts(returned: Any, method: str, *names: str) -> Any:
    fits = isinstance(returned, tuple | list) and len(returned) == len(names)
    if not (fits and all(isinstance(part, Mapping) for part in returned)):
        raise SurefootError(
            f"A team environment's {method} must return ({', '.join(names)}), each a dict by agent, as in PettingZoo's "
            "parallel API."
        )
    return returned


def _no_observation(agent: Agent) -> SurefootError:
    return SurefootError(f"The environment gave no observation for {agent!r}. Give one until that agent terminates.")
