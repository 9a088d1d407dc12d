"""The compiled counterparts of `toys`."""

import jax
import jax.numpy as jnp

import surefoot as sf
from tests.envs import toys


class Counter(sf.Env):
    """Like `toys.Counter`, except that an episode draws its number, since a pure reset cannot count."""

    observation_space = toys.Counter.observation_space
    action_space = toys.Counter.action_space

    def __init__(self, length=2, ending="terminated", masked=False):
        self.length, self.terminates, self.masked = length, ending != "truncated", masked
        self.max_episode_steps = None if ending == "terminated" else length

    def reset(self, key):
        state = 10 * jax.random.randint(key, (), 0, 100_000)
        return state, state[None]

    def step(self, state, action, key):
        state += 1
        end = state % 10 == self.length
        info = {"cost": 0.5, "is_success": end, "t": state % 10}
        return state, sf.Outcome(state[None], 1.0, end & self.terminates, info=info)

    def action_mask(self, state):
        return (jnp.arange(3) == state % 10 % 3) & (state % 10 < self.length) if self.masked else None
