"""A learned dynamics model, fitted to a run's real transitions and used as a simulator."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.compiled import CompiledEnvs
from surefoot.envs.env import Env, Outcome
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.ring import Ring
from surefoot.experience.rollout import Rollout
from surefoot.maths.average import Average
from surefoot.maths.descent import Optimiser, Values, adam_init
from surefoot.networks.actor import Actor
from surefoot.networks.dynamics import Dynamics, Moves, model_inputs

_STARTS, _MINIBATCH, _RATE, _FARTHEST = 256, 128, 1e-3, 1e12
Known = Callable[[Any, Any, Any], tuple[Any, Any]]
"""(observation, action, next observation) → (reward, terminated)."""


class LearnedWorld(eqx.Module):
    """The dynamics model, a buffer of transitions to fit it to, and real initial observations to reset it to."""

    dynamics: Dynamics
    opt_state: PyTree = eqx.field(metadata=trees.stored_as("moments"))
    moves: Ring
    starts: Ring

    @staticmethod
    def make(spec: EnvSpec, hidden_sizes: tuple[int, ...], capacity: int, key: PRNGKeyArray) -> "LearnedWorld":
        dynamics = Dynamics.make(spec, hidden_sizes, key)
        move = jax.eval_shape(dynamics, dynamics.inputs.mean[None])
        moves, starts = Ring.empty(move, capacity), Ring.empty(move.change, _STARTS)
        return LearnedWorld(dynamics, adam_init(dynamics.nets), moves, starts)

    def fitted(
        self, rollout: Rollout, actor: Actor, updates: int, key: PRNGKeyArray, only: dict[str, Any] | None = None
    ) -> tuple["LearnedWorld", Values]:
        """Add a real rollout to the buffer, then fit the model on `updates` minibatches from the buffer.

        `only` gives each network's own number of them.
        """
        taken, shape = rollout.transition, rollout.first.shape
        before, after = (seen[0].reshape(*shape, -1) for seen in (rollout.view.observation, taken.successor))
        inputs = model_inputs(before, actor.actions, actor.to_env(rollout.action))
        steps = Moves(inputs, after - before, taken.reward, taken.terminated), before, taken.valid, rollout.first
        new, before, valid, first = trees.flat(steps)
        moves, dynamics = self.moves.adding(new, valid), self.dynamics.including(new, Average(valid))

        minibatches, counts = moves.sample((updates, _MINIBATCH), key), only or dict.fromkeys(dynamics.nets, updates)

        def learn(i: Array, carry: tuple[PyTree, PyTree, Values]) -> tuple[PyTree, PyTree, Values]:
            loss = partial(dynamics.loss, jax.tree.map(lambda part: part[i], minibatches))
            nets, opt_state, values = Optimiser(_RATE).step(loss, *carry[:2])
            nets = {name: trees.select(i < counts[name], net, carry[0][name]) for name, net in nets.items()}
            return nets, opt_state, jax.tree.map(jnp.add, carry[2], values)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(dynamics.loss, new, dynamics.nets)[1])
        most = jnp.array(list(counts.values())).max()
        nets, opt_state, totals = jax.lax.fori_loop(0, most, learn, (dynamics.nets, self.opt_state, zeros))
        dynamics, starts = dataclasses.replace(dynamics, nets=nets), self.starts.adding(before, valid & first)
        return LearnedWorld(dynamics, opt_state, moves, starts), {name: total / most for name, total in totals.items()}

    @property
    def for_playing(self) -> dict[str, Any]:
        """The parts that a `simulator` reads."""
        return {"dynamics": self.dynamics, "starts": self.starts}

    def simulator(self, spec: EnvSpec, size: int, known: Known | None) -> CompiledEnvs:
        bare = EnvSpec(spec.observations, spec.actions, max_episode_steps=spec.max_episode_steps)
        return CompiledEnvs(_LearnedEnv(self.dynamics, self.starts, bare, known), bare, size)


class _LearnedEnv(Env):
    def __init__(self, dynamics: Dynamics, starts: Ring, spec: EnvSpec, known: Known | None) -> None:
        self._dynamics, self._starts, self._spec, self._known = dynamics, starts, spec, known

    def reset(self, key: PRNGKeyArray) -> tuple[Array, PyTree]:
        state = self._starts.sample((), key)
        return state, self._observe(state)

    def step(self, state: Array, action: PyTree, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        actions = self._spec.actions
        _, change, reward, terminated = self._dynamics(model_inputs(state, actions, tuple(actions.split(action))))
        after = (state + change).astype(state.dtype)
        if self._known is not None:
            reward, terminated = self._known(self._observe(state), action, self._observe(after))
        # A prediction that diverges ends the episode at the previous state.
        sound = jnp.all(jnp.abs(after) < _FARTHEST) & jnp.isfinite(reward)
        after, reward = trees.select(sound, (after, reward), (state, jnp.zeros_like(reward)))
        return after, Outcome(self._observe(after), reward, terminated | ~sound)

    def state_of(self, observation: PyTree) -> Float[Array, " entry"]:
        return self._spec.observations.split(observation)[0].ravel()

    def _observe(self, state: Array) -> PyTree:
        space = self._spec.observations
        return space.join([state.reshape(space.leaves[0].shape)])
