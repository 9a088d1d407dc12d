"""A task that cannot be solved without memory."""

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome
from surefoot.errors import SurefootError

State = dict[str, Array]


class Recall(Env):
    """One of `cues` cues is shown at the first step. Repeating it `delay` steps later earns 1 and ends the episode.

    The observation is the cue, one-hot and zero after the first step, then a flag that asks for the answer. Without
    memory the best mean return is 1 / `cues`.
    """

    def __init__(self, cues: int = 4, delay: int = 5) -> None:
        if cues < 2 or delay < 1:
            raise SurefootError(f"Recall needs at least 2 cues and a delay of at least 1, not {cues} and {delay}.")
        self.observation_space = spaces.Box(0.0, 1.0, (cues + 1,))
        self.action_space = spaces.Discrete(cues)
        self.max_episode_steps = delay + 1
        self.cues, self.delay = cues, delay

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        state = {"cue": jax.random.randint(key, (), 0, self.cues), "time": jnp.int32(0)}
        return state, self._observe(state)

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> tuple[State, Outcome]:
        asked = state["time"] == self.delay
        right = asked & (action == state["cue"])
        state = {**state, "time": state["time"] + 1}
        return state, Outcome(self._observe(state), right, terminated=asked, info={"is_success": right})

    def _observe(self, state: State) -> Array:
        shown = jax.nn.one_hot(state["cue"], self.cues) * (state["time"] == 0)
        return jnp.append(shown, state["time"] == self.delay)
