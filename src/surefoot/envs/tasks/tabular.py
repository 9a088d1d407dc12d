"""Random bandits and MDPs, the families of Duan et al. (2016)."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome
from surefoot.errors import SurefootError

Tables = dict[str, Array]


class Bandit(Env):
    """Each of `arms` arms has a mean between 0 and 1. An episode is one pull, and a trial is `pulls` of them.

    The reward is 0 or 1, or with `gaussian` the mean plus unit noise.
    """

    observation_space = spaces.Box(0.0, 1.0, (1,))
    max_episode_steps = 1
    means: Array

    def __init__(self, arms: int = 5, pulls: int = 10, gaussian: bool = False) -> None:
        _require_counts("Bandit", arms=arms, pulls=pulls)
        self.action_space, self.arms, self.trial_episodes, self.gaussian = spaces.Discrete(arms), arms, pulls, gaussian

    def sample_task(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (self.arms,), jnp.float32)

    def set_task(self, task: Array) -> None:
        self.means = task

    def describe_task(self, task: Array) -> Array:
        return task

    def reset(self, key: PRNGKeyArray) -> tuple[None, Array]:
        return None, jnp.zeros(1)

    def step(self, state: None, action: Array, key: PRNGKeyArray) -> tuple[None, Outcome]:
        mean = self.means[action]
        reward = mean + jax.random.normal(key) if self.gaussian else jax.random.bernoulli(key, mean)
        return None, Outcome(jnp.zeros(1), reward, terminated=True)


class TabularMDP(Env):
    """A random MDP, run for `steps` steps from state 0. A trial is `episodes` episodes.

    Each state and action has transition probabilities from a flat Dirichlet, and a mean reward from N(1, 1), to which
    unit noise is added.
    """

    tables: Tables

    def __init__(self, states: int = 10, actions: int = 5, steps: int = 10, episodes: int = 10) -> None:
        _require_counts("TabularMDP", states=states, actions=actions, steps=steps, episodes=episodes)
        self.observation_space, self.action_space = spaces.Discrete(states), spaces.Discrete(actions)
        self.shape, self.max_episode_steps, self.trial_episodes = (states, actions), steps, episodes

    def sample_task(self, key: PRNGKeyArray) -> Tables:
        odds_key, reward_key = jax.random.split(key)
        weights = jax.random.exponential(odds_key, (*self.shape, self.shape[0]), jnp.float32)
        return {
            "transitions": weights / weights.sum(axis=-1, keepdims=True),
            "rewards": 1 + jax.random.normal(reward_key, self.shape, jnp.float32),
        }

    def set_task(self, task: Tables) -> None:
        self.tables = task

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return (jnp.int32(0),) * 2

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        move_key, reward_key = jax.random.split(key)
        after = jax.random.categorical(move_key, jnp.log(self.tables["transitions"][state, action])).astype(jnp.int32)
        return after, Outcome(after, self.tables["rewards"][state, action] + jax.random.normal(reward_key))


def _require_counts(task: str, **counts: Any) -> None:
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, int) or count < 1:
            raise SurefootError(f"{task} needs a whole number of {name}, at least 1, not {count!r}.")
