"""Small teams, and networks for them that cost no compiling to make."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.resolve import resolve

LENGTH, LEAVES_AT = 5, 3
NUMBER, CHOICE = (2, spaces.Box(-1, 1, (1,))), (3, spaces.Discrete(3))
TEAMS = {
    "one": {"a": (2, spaces.Box(-1, 1, (2,)))},
    "pair": {"b": NUMBER, "a": NUMBER},
    "unequal": {"c": NUMBER, "b": (3, spaces.Box(0, 4, (2,))), "a": NUMBER},
    "mixed": {"c": NUMBER, "b": CHOICE, "a": NUMBER},
}
"""Each agent's observation size and actions. The names are out of order, and a group's agents are not neighbours."""


class Errand(sf.Env):
    """The first agent leaves early. An agent sees its number and the time, and earns ten times one plus the other."""

    max_episode_steps = LENGTH

    def __init__(self, team="pair"):
        self.possible_agents = tuple(TEAMS[team])
        self.observation_space = {agent: spaces.Box(-99, 99, (size,)) for agent, (size, _) in TEAMS[team].items()}
        self.action_space = {agent: actions for agent, (_, actions) in TEAMS[team].items()}

    def reset(self, key):
        return jnp.zeros(()), self._seen(jnp.zeros(()))

    def step(self, time, action, key):
        time, agents = time + 1, self.possible_agents
        reward = {agent: 10 * i + time for i, agent in enumerate(agents)}
        terminated = {agent: (i == 0) & (time == LEAVES_AT) for i, agent in enumerate(agents)}
        info = {"team_reward": jnp.sum(action[agents[-1]])}
        return time, sf.Outcome(self._seen(time), reward, terminated, info=info)

    def _seen(self, time):
        return {
            agent: jnp.zeros(space.shape).at[:2].set(jnp.array([i, time]))
            for i, (agent, space) in enumerate(self.observation_space.items())
        }


@functools.cache
def source_of(team):
    return resolve(Errand(team), {})[1]


def spec_of(team):
    return source_of(team).spec


def shapes(make):
    return jax.eval_shape(make, jax.random.key(0))


def constant(like, value=0):
    return jax.tree.map(lambda leaf: np.full(leaf.shape, value, leaf.dtype), like)


def randomised(like, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: (0.5 * rng.normal(size=leaf.shape)).astype(leaf.dtype), like)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def over_keys(function, count):
    return jax.device_get(jax.jit(lambda: jax.vmap(function)(jax.random.split(jax.random.key(0), count)))())


def at(stack, index):
    return jax.tree.map(lambda part: np.asarray(part)[index], stack)
