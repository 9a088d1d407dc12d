"""Any task as a team of one agent."""

from collections.abc import Callable
from typing import Any

from jaxtyping import PRNGKeyArray, PyTree

from surefoot.envs.env import Env, Outcome

AGENT = "agent"


def team_of_one(task: Callable[..., Any], **kwargs: Any) -> Any:
    env = task(**kwargs)
    return _Compiled(env) if isinstance(env, Env) else _Parallel(env)


class _Compiled(Env):
    possible_agents = (AGENT,)

    def __init__(self, env: Env) -> None:
        self._env, self.max_episode_steps = env, env.max_episode_steps
        self.observation_space, self.action_space = {AGENT: env.observation_space}, {AGENT: env.action_space}

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        state, observation = self._env.reset(key)
        return state, {AGENT: observation}

    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        state, outcome = self._env.step(state, action[AGENT], key)
        return state, outcome._replace(observation={AGENT: outcome.observation})


class _Parallel:
    possible_agents = (AGENT,)

    def __init__(self, env: Any) -> None:
        self._env, self.agents = env, list[str]()

    def observation_space(self, agent: str) -> Any:
        return self._env.observation_space

    def action_space(self, agent: str) -> Any:
        return self._env.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        self.agents = [AGENT]
        return tuple({AGENT: part} for part in self._env.reset(seed=seed))

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        returned = self._env.step(actions[AGENT])
        self.agents = [] if returned[2] or returned[3] else [AGENT]
        return tuple({AGENT: part} for part in returned)
