"""The one batched interface that every algorithm is written against."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.faults import Faults
from surefoot.envs.masks import allows_nothing
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.statistics import Statistics

Leaves = tuple[Array, ...]
"""A batched observation or action: one array for each leaf of its space."""


class View(eqx.Module):
    """What the policy receives from each environment to choose its next action."""

    observation: Leaves
    mask: Bool[Array, "env action"] | None
    hints: Float[Array, "env hint"] | None = None
    """In a task family, the privileged task information, as `TaskSpec` lays it out; or else any state."""


class Episode(eqx.Module):
    """Each environment's totals over its episode so far."""

    reward: Float[Array, " env"]
    length: Int[Array, " env"]
    costs: Float[Array, "env cost"]
    agent_rewards: Float[Array, "env agent"] | None = None


class Agents(eqx.Module):
    """Per-agent rewards and terminations of a multi-agent step. An agent that did not act has zeros."""

    reward: Float[Array, "*batch agent"]
    terminated: Bool[Array, "*batch agent"]


class Result(NamedTuple):
    """What an adapter reports of one step."""

    successor: Leaves
    reward: Float[Array, " env"]
    costs: Float[Array, "env cost"]
    extras: Float[Array, "env extra"]
    terminated: Bool[Array, " env"]
    truncated: Bool[Array, " env"]
    valid: Bool[Array, " env"]
    agents: Float[Array, "env 2 agent"]
    game: Float[Array, "env 2"] | None = None
    final_mask: Bool[Array, "env action"] | None = None
    final_hints: Float[Array, "env hint"] | None = None


class Transition(eqx.Module):
    """One step of all environments. One that is not `valid` is no transition: it has no reward, and cuts traces."""

    successor: Leaves
    """The true next observation, from before any reset."""
    reward: Float[Array, "*time env"]
    costs: Float[Array, "*time env cost"]
    extras: Float[Array, "*time env extra"]
    """The values of `spec.extras`, with NaN for those that the step did not report."""
    terminated: Bool[Array, "*time env"]
    truncated: Bool[Array, "*time env"]
    valid: Bool[Array, "*time env"]
    episode: Episode
    """The episode's totals up to and including this step."""
    agents: Agents | None = None
    """Per-agent results in a multi-agent environment, where `reward` is the team reward."""
    game: Float[Array, "*time env 2"] | None = None
    """Where a Python environment's episode ended, the return and length that it reported, as in `Records`."""
    successor_mask: Bool[Array, "*time env action"] | None = None
    """The successor's action mask, for a single agent. An agent of a team has its mask in its observation."""
    successor_hints: Float[Array, "*time env hint"] | None = None
    """A team's global state at the successor, where that was asked for."""
    successor_if_cut: Leaves | None = None
    """For a team's critics: the successor, with the agents that were only truncated still present in it."""

    @property
    def finished(self) -> Bool[Array, "*time env"]:
        """Whether an episode ended with this step."""
        return self.valid & (self.terminated | self.truncated)


_LAP = 2**30


class EnvState(eqx.Module):
    """The state of a batch. The training loop finds these in an algorithm's state, to check them and to resume."""

    inner: PyTree
    view: View = eqx.field(metadata=trees.stored_as(""))
    episode: Episode
    excess: Episode
    """The rounding error in those totals, which the next step subtracts (Kahan summation)."""
    steps: Int[Array, " env"]
    laps: Int[Array, " env"]
    """Each environment has taken `laps`·2³⁰ + `steps` steps in the whole run, which could overflow one int32."""
    faults: Faults
    statistics: Statistics
    name: str = eqx.field(static=True)

    @property
    def first(self) -> Bool[Array, " env"]:
        """Whether each observation is the first of its episode."""
        return self.episode.length == 0

    @property
    def total_steps(self) -> Float[Array, ""]:
        return self.steps.sum(dtype=float) + _LAP * self.laps.sum(dtype=float)

    def carried(self) -> "EnvState":
        return dataclasses.replace(self, steps=self.steps % _LAP, laps=self.laps + self.steps // _LAP)


Actor = Callable[[View, Bool[Array, " env"], PyTree, PyTree], tuple[Leaves, PyTree, PyTree]]
"""(view, first, memory, cue) → the action in the environment's units, the next memory, and notes on the choice."""


class Recording(NamedTuple):
    """A rollout that was played elsewhere. All but `inner` is shaped (time, environment), and is after each step."""

    inner: PyTree
    view: View
    result: Result
    memory: PyTree
    notes: PyTree


class Adapter(Protocol):
    """An adapter that gives one kind of environment the batch's autoreset convention."""

    def reset(
        self, inner: PyTree | None, chosen: Array, key: PRNGKeyArray, tasks: Array | None = None
    ) -> tuple[PyTree, View]:
        """Reset the chosen environments; the view of the others is not read. `inner` is None on the first call."""

    def step(
        self, inner: PyTree, action: Leaves, active: Array | None, healthy: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, View, Result]:
        """Step the active environments (None means all). Once a batch is not `healthy`, stepping is optional."""

    def record(self, state: EnvState, actor: Actor, memory: PyTree, cues: PyTree, steps: int) -> Recording | None:
        """Play a rollout where the environments live; or return None, if it is to be taken a `step` at a time.

        `cues` are shaped (time, environment). After `steps`, an environment only finishes its episode.
        """
        return None


@dataclasses.dataclass(frozen=True)
class Batch:
    """A vectorised environment that steps inside compiled code and resets automatically."""

    name: str
    spec: EnvSpec
    size: int
    adapter: Adapter

    def reset(self, key: PRNGKeyArray) -> EnvState:
        """Reset every environment."""
        inner, view = self.adapter.reset(None, jnp.ones(self.size, bool), key)
        steps = jnp.zeros(self.size, jnp.int32)
        faults = Faults.none(self.size).after(self.spec, steps, observation=view.observation, mask=view.mask)
        none = self._no_episode()
        return EnvState(inner, view, none, none, steps, steps, faults, Statistics.empty(self.size), self.name)

    def restart(
        self, state: EnvState, chosen: Bool[Array, " env"], key: PRNGKeyArray, tasks: Int[Array, " env"] | None = None
    ) -> EnvState:
        """Abandon the chosen environments' episodes and start new ones, from one `key` or a key for each.

        In a task family, each keeps the task whose number is in `tasks`; if that is None, each episode draws a new one.
        """
        inner, view = self.adapter.reset(state.inner, chosen, key, tasks)
        fresh = view, self._no_episode(), self._no_episode()
        view, episode, excess = trees.select(chosen, fresh, (state.view, state.episode, state.excess))
        faults = state.faults.after(self.spec, state.steps, observation=view.observation, mask=view.mask)
        return EnvState(inner, view, episode, excess, state.steps, state.laps, faults, state.statistics, self.name)

    def step(
        self, state: EnvState, action: Leaves, key: PRNGKeyArray, active: Bool[Array, " env"] | None = None
    ) -> tuple[EnvState, Transition]:
        """Take an action, in the environment's own units, in every environment or only in the `active` ones."""
        healthy = state.faults.after(self.spec, state.steps + 1, action=action).healthy
        return self.after(state, action, active, *self.adapter.step(state.inner, action, active, healthy, key))

    def after(
        self, state: EnvState, action: Leaves, active: Array | None, inner: PyTree, view: View, result: Result
    ) -> tuple[EnvState, Transition]:
        """What `step` returns, given what the adapter reported."""
        faults = state.faults.after(self.spec, state.steps + 1, action=action)
        if active is not None:
            view = trees.select(active, view, state.view)
        valid, steps = result.valid, state.steps + result.valid
        reward, costs = jnp.where(valid, result.reward, 0.0), jnp.where(valid[:, None], result.costs, 0.0)
        agents, each = None, jnp.where(valid[:, None, None], result.agents, 0.0)
        if self.spec.agents:
            agents = Agents(each[:, 0], each[:, 1] != 0)
        this_step = Episode(reward, valid, costs, agents.reward if agents else None)
        added = jax.tree.map(jnp.subtract, this_step, state.excess)
        totals = jax.tree.map(jnp.add, state.episode, added)
        excess = jax.tree.map(lambda new, old, more: (new - old) - more, totals, state.episode, added)
        transition = Transition(
            successor=trees.select(valid, result.successor, state.view.observation),
            reward=reward,
            costs=costs,
            extras=jnp.where(valid[:, None], result.extras, np.nan),
            terminated=result.terminated & valid,
            truncated=result.truncated | ~valid,
            valid=valid,
            episode=totals,
            agents=agents,
            game=result.game,
            successor_mask=self._successor_mask(state.view, view, result),
            successor_hints=(
                trees.select(result.truncated & valid, result.final_hints, view.hints)
                if self.spec.agents and self.spec.hint_size
                else None
            ),
        )
        faults = faults.after(
            self.spec,
            steps,
            reward=reward + agents.reward.sum(axis=1) if agents else reward,
            costs=costs,
            successor=transition.successor,
            observation=view.observation,
            mask=view.mask,
        )
        abandoned = result.truncated & ~valid & (True if active is None else active)
        episode, excess = trees.select(transition.finished | abandoned, (self._no_episode(),) * 2, (totals, excess))
        statistics = state.statistics.after(self.spec, state.view.observation, transition)
        return EnvState(inner, view, episode, excess, steps, state.laps, faults, statistics, self.name), transition

    def _successor_mask(self, before: View, after: View, result: Result) -> Array | None:
        """Where an episode gave no last mask, the one before it is the best guess."""
        if not self.spec.masked or self.spec.agents:
            return None
        final = trees.select(allows_nothing(result.final_mask, self.spec.actions, jnp), before.mask, result.final_mask)
        return trees.select(result.terminated | result.truncated, final, after.mask)

    def _no_episode(self) -> Episode:
        size = self.size
        return Episode(
            jnp.zeros(size, jnp.float32),
            jnp.zeros(size, jnp.int32),
            jnp.zeros((size, self.spec.num_costs), jnp.float32),
            jnp.zeros((size, len(self.spec.agents)), jnp.float32) if self.spec.agents else None,
        )
