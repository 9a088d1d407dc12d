"""Any task as a team of one agent, and a task for an unequal team."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot.envs.env import Env, Outcome

AGENT = "agent"


def team_of_one(task: Callable[..., Any], **kwargs: Any) -> Any:
    env = task(**kwargs)
    return _Compiled(env) if isinstance(env, Env) else _Parallel(env)


class Crew(Env):
    """Each agent sees a cue of its own, ±1, and is paid for answering it.

    Two pilots steer to half of their cues for two steps. A scout, who leaves after one, picks 0 for −1 and 2 for +1.
    Its other choice, 1, is never allowed, and would stop the run.
    """

    possible_agents = ("left", "scout", "right")
    max_episode_steps = 2

    def __init__(self) -> None:
        number = spaces.Box(-1.0, 1.0, (1,))
        self.observation_space = dict.fromkeys(self.possible_agents, number)
        self.action_space = {"left": number, "scout": spaces.Discrete(3), "right": number}

    def reset(self, key: PRNGKeyArray) -> tuple[Array, PyTree]:
        cues = jax.random.rademacher(key, (3, 1), float)
        return cues, dict(zip(self.possible_agents, cues, strict=True))

    def step(self, state: Array, action: PyTree, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        cues = dict(zip(self.possible_agents, state, strict=True))
        rewards = {name: 1 - jnp.sum((action[name] - cues[name] / 2) ** 2) for name in ("left", "right")}
        rewards["scout"] = jnp.where(action["scout"] == 1, jnp.nan, action["scout"] == 1 + cues["scout"][0])
        return state, Outcome(cues, rewards, {name: name == "scout" for name in cues}, info={"cost": 0.0})

    def action_mask(self, state: Array) -> PyTree:
        return {"scout": jnp.array([True, False, True])}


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
