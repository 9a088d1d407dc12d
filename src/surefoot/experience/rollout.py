"""Collecting rollouts from a batch of environments."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.batch import Batch, EnvState, Transition, View
from surefoot.maths.average import Average
from surefoot.networks.model import AbstractModel
from surefoot.networks.network import Memory

Chance = tuple[PyTree, PRNGKeyArray]
"""A step's randomness: noise for the action, and a key for the environment."""
Behaviour = Callable[[Any, PyTree, "Stream"], tuple[PyTree, Memory]]
"""(the actor's distribution, its noise, the stream) → the action to take, and what to remember."""


class Stream(eqx.Module):
    """What one rollout hands to the next: the environments' state, and the actor's hidden state."""

    env: EnvState
    memory: Memory

    @staticmethod
    def start(batch: Batch, model: AbstractModel, key: PRNGKeyArray) -> "Stream":
        return Stream(batch.reset(key), model.actor.blank_memory(batch.size))


class Rollout(eqx.Module):
    """Steps shaped (time, environment). Observations are raw; actions are as the actor sampled them."""

    view: View
    first: Bool[Array, "time env"]
    memory: Memory
    """The actor's hidden state before each step."""
    action: PyTree
    transition: Transition
    axis_name: str | None = eqx.field(static=True, default=None)
    """The axis over which this is one shard of a larger rollout. Every shard's update takes the same key."""

    @property
    def average(self) -> Average:
        return Average(self.transition.valid, self.axis_name)


def collect(
    batch: Batch,
    model: AbstractModel,
    stream: Stream,
    steps: int,
    key: PRNGKeyArray,
    *,
    finish_within: int = 0,
    behaviour: Behaviour | None = None,
) -> tuple[Stream, Rollout]:
    """Take `steps` steps in each environment, sampling from the model's actor unless there is another `behaviour`.

    With `finish_within`, each environment then finishes its episode, for up to that many more steps, and waits
    for the others. The rollout has room for all of those steps, and the ones not taken are not valid.
    """

    def decide(stream: Stream) -> tuple[Any, Memory]:
        view = stream.env.view
        return model.actor.step(model.normaliser(view.observation), view.mask, stream.memory, stream.env.first)

    def step(stream: Stream, chance: Chance, active: Array | None = None) -> tuple[Stream, Rollout]:
        (distribution, memory), (noise, env_key) = decide(stream), chance
        action, memory = (
            behaviour(distribution, noise, stream) if behaviour else (distribution.shape_noise(noise), memory)
        )
        env, transition = batch.step(stream.env, model.actor.to_env(action), env_key, active)
        return Stream(env, memory), Rollout(stream.env.view, stream.env.first, stream.memory, action, transition)

    def step_or_wait(stream: Stream, clock: tuple[Array, Chance]) -> tuple[Stream, Rollout]:
        time, chance = clock
        active = (time < steps) | ~stream.env.first
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, stream, chance, active)[1])
        after, taken = jax.lax.cond(active.any(), lambda: step(stream, chance, active), lambda: (stream, blank))
        return Stream(after.env, trees.select(active, after.memory, stream.memory)), taken

    # Drawing every step's noise at once is several times cheaper than drawing it inside the loop.
    action_keys, env_keys = jax.random.split(key, (2, steps + finish_within))
    chances = jax.vmap(jax.eval_shape(decide, stream)[0].noise)(action_keys), env_keys
    if finish_within:
        return jax.lax.scan(step_or_wait, stream, (jnp.arange(len(env_keys)), chances))
    return jax.lax.scan(step, stream, chances)


def collect_episodes(
    batch: Batch, model: AbstractModel, stream: Stream, episodes: int, length: int, key: PRNGKeyArray
) -> tuple[Stream, Rollout]:
    """Play `episodes` episodes in each environment. The rollout has `length` rows, and a column for each episode.

    A longer episode is cut, and its rest takes the next column.
    """

    def one_each(stream: Stream, key: PRNGKeyArray) -> tuple[Stream, Rollout]:
        return collect(batch, model, stream, 1, key, finish_within=length - 1)

    stream, rounds = jax.lax.scan(one_each, stream, jax.random.split(key, episodes))
    return stream, jax.tree.map(
        lambda array: array.swapaxes(0, 1).reshape(length, episodes * batch.size, *array.shape[3:]), rounds
    )
