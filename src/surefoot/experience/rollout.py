"""Collecting rollouts from a batch of environments."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.batch import Batch, EnvState, Leaves, Recording, Transition, View
from surefoot.envs.simulator import EnvSpec
from surefoot.maths.average import Average
from surefoot.networks.model import AbstractModel
from surefoot.networks.network import Memory


class Behaviour(Protocol):
    """A way to act other than by sampling. It is given what an actor without memory returns when it is called."""

    def blank_memory(self, spec: EnvSpec, size: int) -> PyTree: ...

    def randomness(self, distribution: Any, key: PRNGKeyArray, /) -> PyTree:
        """One step's noise, which may depend only on the distribution's shapes."""

    def __call__(
        self, distribution: Any, noise: PyTree, first: Array, memory: Any, steps: Array, /
    ) -> tuple[PyTree, Any]:
        """The action to take, and what to remember.

        `first` says which episodes have just begun, and `steps` counts those of the whole batch so far, for each.
        """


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

    def decide(view: View, first: Array, memory: Memory) -> tuple[Any, Memory]:
        seen = model.normaliser(view.observation)
        return (model.actor(seen, view.mask), memory) if behaviour else model.actor.step(seen, view.mask, memory, first)

    def act(view: View, first: Array, memory: Memory, cue: tuple[PyTree, Array]) -> tuple[Leaves, Memory, PyTree]:
        (distribution, after), (noise, so_far) = decide(view, first, memory), cue
        if behaviour:
            action, after = behaviour(distribution, noise, first, memory, so_far)
        else:
            action = distribution.shape_noise(noise)
        return model.actor.to_env(action), after, action

    def live(stream: Stream, given: tuple[Any, PRNGKeyArray], active: Array | None) -> _Taken:
        sent, memory, action = act(stream.env.view, stream.env.first, stream.memory, given[0])
        return action, memory, *batch.step(stream.env, sent, given[1], active)

    def replayed(stream: Stream, now: Recording, active: Array | None) -> _Taken:
        action = now.notes
        if active is not None:  # What a waiting environment's rows hold depends on which others shared its process.
            action = trees.select(active, action, jax.tree.map(jnp.zeros_like, action))
        reported = stream.env.inner, now.view, now.result
        return action, now.memory, *batch.after(stream.env, model.actor.to_env(action), active, *reported)

    # Drawing every step's noise at once is several times cheaper than drawing it inside the loop.
    action_keys, env_keys = jax.random.split(key, (2, steps + finish_within))
    like, _ = jax.eval_shape(decide, stream.env.view, stream.env.first, stream.memory)
    noise = jax.vmap(partial(behaviour.randomness, like) if behaviour else like.noise)(action_keys)
    times = jnp.arange(len(env_keys))
    cues = noise, jnp.repeat(stream.env.total_steps + batch.size * times[:, None], batch.size, axis=1)
    due = times < steps if finish_within else None
    if (recording := batch.adapter.record(stream.env, act, stream.memory, cues, steps)) is None:
        return _scan(live, stream, (cues, env_keys), due)
    stream = eqx.tree_at(lambda old: old.env.inner, stream, recording.inner)
    return _scan(replayed, stream, recording._replace(inner=None), due)


_Taken = tuple[PyTree, Memory, EnvState, Transition]
"""A step's action, and the memory, the environments' state and the transition that follow."""


def _scan(
    take: Callable[[Stream, Any, Array | None], _Taken], stream: Stream, inputs: PyTree, due: Array | None
) -> tuple[Stream, Rollout]:
    """Take a step for each row of `inputs`. At a time that is not `due`, only episodes under way go on."""

    def step(stream: Stream, given: Any, active: Array | None = None) -> tuple[Stream, Rollout]:
        action, memory, env, transition = take(stream, given, active)
        return Stream(env, memory), Rollout(stream.env.view, stream.env.first, stream.memory, action, transition)

    def step_or_wait(stream: Stream, now: tuple[Array, Any]) -> tuple[Stream, Rollout]:
        active, given = now[0] | ~stream.env.first, now[1]
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, stream, given, active)[1])
        after, taken = jax.lax.cond(active.any(), lambda: step(stream, given, active), lambda: (stream, blank))
        return Stream(after.env, trees.select(active, after.memory, stream.memory)), taken

    return jax.lax.scan(step, stream, inputs) if due is None else jax.lax.scan(step_or_wait, stream, (due, inputs))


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
