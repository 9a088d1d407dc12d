"""The smallest task on which sparse rewards defeat ordinary methods (Andrychowicz et al., 2017)."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome
from surefoot.errors import SurefootError

Observation = dict[str, Array]


class BitFlip(Env):
    """Flip one of `bits` bits a step until they equal a goal, within `bits` steps. The reward is −1 until they do.

    The bits start at zero, or with `random_start` at random. The goal is any other pattern.
    """

    def __init__(self, bits: int = 16, random_start: bool = False) -> None:
        if isinstance(bits, bool) or not isinstance(bits, int) or bits < 1:
            raise SurefootError(f"BitFlip needs a whole number of bits, at least 1, not {bits!r}.")
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.Box(0.0, 1.0, (bits,)) for key in keys})
        self.action_space = spaces.Discrete(bits)
        self.max_episode_steps, self.bits, self.random_start = bits, bits, random_start

    def reset(self, key: PRNGKeyArray) -> tuple[Observation, Observation]:
        def draw(attempt: Any) -> Array:
            return jax.random.bernoulli(jax.random.fold_in(key, attempt), shape=(self.bits,))

        _, wrong = jax.lax.while_loop(lambda at: ~at[1].any(), lambda at: (at[0] + 1, draw(at[0])), (2, draw(1)))
        start = draw(0) & self.random_start
        return (self._observe(start, start ^ wrong),) * 2

    def step(self, state: Observation, action: Array, key: PRNGKeyArray) -> tuple[Observation, Outcome]:
        bits, goal = state["achieved_goal"] ^ (jnp.arange(self.bits) == action), state["desired_goal"]
        there, state = self.compute_terminated(bits, goal, {}), self._observe(bits, goal)
        return state, Outcome(state, self.compute_reward(bits, goal, {}), there, info={"is_success": there})

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return jnp.all(achieved_goal == desired_goal)

    @staticmethod
    def _observe(bits: Array, goal: Array) -> Observation:
        return {"observation": bits, "achieved_goal": bits, "desired_goal": goal}
