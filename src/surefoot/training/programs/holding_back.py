"""Keeping the first updates from undoing an actor that has imitated a controller."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from surefoot import trees
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs

_EASING = 3
"""The actor takes this many times as long to reach its full steps as it stood still."""


def held_back(algorithm: Algorithm, envs: Envs, state: Any) -> tuple[Any, Metrics]:
    """The algorithm's step, in which at first only the critics learn. Then ever more of the actor's change is kept."""
    after, metrics = algorithm.step(envs, state)
    if not (still := algorithm.critic_warmup_steps(envs.spec)):
        return after, metrics
    steps = next(env for env in trees.find(state, EnvState) if env.name == "train").total_steps
    share = jnp.clip((steps - still) / (_EASING * still), 0, 1)

    def between(old: jax.Array, new: jax.Array) -> jax.Array:
        return jnp.where(share < 1, old + share * (new - old), new).astype(new.dtype)

    parts = algorithm.policy_parts
    return eqx.tree_at(parts, after, jax.tree.map(between, parts(state), parts(after))), metrics
