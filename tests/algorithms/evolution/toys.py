"""Tasks on which a search's result is known."""

import jax.numpy as jnp
from gymnasium import spaces

import surefoot as sf


class Half(sf.Env):
    """One step, which pays −(a − 0.5)²."""

    observation_space = spaces.Box(-1.0, 1.0, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        return state, sf.Outcome(state, -((action[0] - 0.5) ** 2), terminated=True)


def train(algorithm, env, **options):
    return sf.train(algorithm, env, **{"eval_episodes": 0, "progress": False, **options})
