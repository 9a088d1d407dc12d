"""An environment with episodes of uneven length, and models for it."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.compiled_source import CompiledSource
from surefoot.envs.envs import Envs

COPIES = 4
ACTIONS = {
    "gaussian": spaces.Box(-0.5, 0.5, (2,)),
    "categorical": spaces.Discrete(3),
    "mixed": spaces.Tuple((spaces.MultiDiscrete([2, 3]), spaces.Box(-1.0, 1.0, (1,)), spaces.MultiBinary(1))),
    "masked": spaces.Discrete(3),
}


class Walk(sf.Env):
    """It shows (time, length), pays 1 and costs 0.25 a step, and ends at a length of 2 to 6, or is cut at 5."""

    observation_space = spaces.Box(0.0, 9.0, (2,))
    max_episode_steps = 5

    def __init__(self, kind):
        self.kind, self.action_space = kind, ACTIONS[kind]

    def reset(self, key):
        state = jnp.array([0, 2 + jax.random.bits(key, (), jnp.uint8) % 5], jnp.float32)
        return state, state

    def step(self, state, action, key):
        state = state.at[0].add(1)
        arrived = state[0] == state[1]
        info = {"cost": 0.25, "is_success": arrived, "sent": jnp.ravel(jax.tree.leaves(action)[0])[0]}
        return state, sf.Outcome(state, 1.0, terminated=arrived, info=info)

    def action_mask(self, state):
        return jnp.arange(3) != state[0] % 3 if self.kind == "masked" else None


@functools.cache
def walk(kind="gaussian"):
    return Envs(CompiledSource(Walk(kind), ("sent",)), COPIES)


def scrambled(tree, seed=0):
    """The same tree with random weights: a fresh head is so near zero that it would hide mistakes."""
    rng = np.random.default_rng(seed)

    def one(path, leaf):
        name = jax.tree_util.keystr(path)
        if re.search(r"\.rewards\.|largest_reward|\.extents|range_share", name):  # Units stay neutral.
            value = 255 if name.endswith("highest") else 0 if name.endswith(("mean", "lowest", "range_share")) else 1
            return np.full(leaf.shape, value, leaf.dtype)
        return rng.normal(0, 0.5, leaf.shape).astype(leaf.dtype)

    return jax.tree.map_with_path(one, tree)
