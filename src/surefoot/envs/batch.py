"""The one batched interface that every algorithm is written against."""

import dataclasses
from typing import NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.faults import Faults
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.statistics import Statistics

Leaves = tuple[Array, ...]
"""An observation or an action: a batch of each leaf of its space."""


class View(eqx.Module):
    """What each copy shows for its next action."""

    observation: Leaves
    mask: Bool[Array, "copy choice"] | None
    hints: Float[Array, "copy hint"] | None = None
    """In a task family, as its `TaskSpec` lays them out."""


class Episode(eqx.Module):
    """Each copy's totals over its episode so far."""

    reward: Float[Array, " copy"]
    length: Int[Array, " copy"]
    costs: Float[Array, "copy cost"]
    agent_rewards: Float[Array, "copy agent"] | None = None


class Agents(eqx.Module):
    """What a team's step came to for each agent. One that did not act has zeros."""

    reward: Float[Array, "*batch agent"]
    terminated: Bool[Array, "*batch agent"]


class Result(NamedTuple):
    """What an adapter reports of one step."""

    successor: Leaves
    reward: Float[Array, " copy"]
    costs: Float[Array, "copy cost"]
    extras: Float[Array, "copy extra"]
    terminated: Bool[Array, " copy"]
    truncated: Bool[Array, " copy"]
    valid: Bool[Array, " copy"]
    agents: Float[Array, "copy 2 agent"]
    game: Float[Array, "copy 2"] | None = None


class Transition(eqx.Module):
    """One step of every copy. A step that is not `valid` is no transition: it pays nothing, and it cuts traces."""

    successor: Leaves
    """The true next observation, from before any reset."""
    reward: Float[Array, "*time copy"]
    costs: Float[Array, "*time copy cost"]
    extras: Float[Array, "*time copy extra"]
    """The values of `spec.extras`, with NaN for those that the step did not report."""
    terminated: Bool[Array, "*time copy"]
    truncated: Bool[Array, "*time copy"]
    valid: Bool[Array, "*time copy"]
    episode: Episode
    """Totals up to and including this step."""
    agents: Agents | None = None
    """In a team, whose `reward` is then its score."""
    game: Float[Array, "*time copy 2"] | None = None
    """Where a Python environment's episode ended, the return and length that it reported, as in `Records`."""

    @property
    def finished(self) -> Bool[Array, "*time copy"]:
        """Whether an episode ended with this step."""
        return self.valid & (self.terminated | self.truncated)


_LAP = 2**30


class EnvState(eqx.Module):
    """Where a batch stands. The training loop finds these in an algorithm's state, to check them and to resume."""

    inner: PyTree
    view: View = eqx.field(metadata=trees.stored_as(""))
    episode: Episode
    excess: Episode
    """What rounding has added to those totals. The next step takes it off (Kahan's summation)."""
    steps: Int[Array, " copy"]
    laps: Int[Array, " copy"]
    """Each copy has made `laps`·2³⁰ + `steps` transitions in the whole run, which one integer could not hold."""
    faults: Faults
    statistics: Statistics
    name: str = eqx.field(static=True)

    @property
    def first(self) -> Bool[Array, " copy"]:
        """Whether each observation is the first of its episode."""
        return self.episode.length == 0

    @property
    def total_steps(self) -> Float[Array, ""]:
        return self.steps.sum(dtype=float) + _LAP * self.laps.sum(dtype=float)

    def carried(self) -> "EnvState":
        return dataclasses.replace(self, steps=self.steps % _LAP, laps=self.laps + self.steps // _LAP)


class Copies(Protocol):
    """An adapter: it settles one kind of environment's autoreset convention."""

    def reset(
        self, inner: PyTree | None, chosen: Array, key: PRNGKeyArray, tasks: Array | None = None
    ) -> tuple[PyTree, View]:
        """Start episodes in the chosen copies; the view of the others is not read. `inner` is None at first."""

    def step(
        self, inner: PyTree, action: Leaves, active: Array | None, healthy: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, View, Result]:
        """Step the active copies (None means all). Once a batch is not `healthy`, stepping is optional."""


@dataclasses.dataclass(frozen=True)
class Batch:
    """Copies of an environment that step together, inside compiled code, and reset themselves."""

    name: str
    spec: EnvSpec
    size: int
    copies: Copies

    def reset(self, key: PRNGKeyArray) -> EnvState:
        """Start every copy."""
        inner, view = self.copies.reset(None, jnp.ones(self.size, bool), key)
        steps = jnp.zeros(self.size, jnp.int32)
        faults = Faults.none(self.size).after(self.spec, steps, observation=view.observation, mask=view.mask)
        none = self._no_episode()
        return EnvState(inner, view, none, none, steps, steps, faults, Statistics.empty(self.size), self.name)

    def restart(
        self, state: EnvState, chosen: Bool[Array, " copy"], key: PRNGKeyArray, tasks: Int[Array, " copy"] | None = None
    ) -> EnvState:
        """Abandon the episodes of the chosen copies, and start new ones from `key`, or from a key for each copy.

        In a family, each keeps the task whose number is in `tasks`; without those, every episode has a new one.
        """
        inner, view = self.copies.reset(state.inner, chosen, key, tasks)
        fresh = view, self._no_episode(), self._no_episode()
        view, episode, excess = trees.select(chosen, fresh, (state.view, state.episode, state.excess))
        faults = state.faults.after(self.spec, state.steps, observation=view.observation, mask=view.mask)
        return EnvState(inner, view, episode, excess, state.steps, state.laps, faults, state.statistics, self.name)

    def step(
        self, state: EnvState, action: Leaves, key: PRNGKeyArray, active: Bool[Array, " copy"] | None = None
    ) -> tuple[EnvState, Transition]:
        """Take an action, in the environment's own units, in every copy or only in the `active` ones."""
        faults = state.faults.after(self.spec, state.steps + 1, action=action)
        inner, view, result = self.copies.step(state.inner, action, active, faults.healthy, key)
        if active is not None:
            view = trees.select(active, view, state.view)
        valid, steps = result.valid, state.steps + result.valid
        reward, costs = jnp.where(valid, result.reward, 0.0), jnp.where(valid[:, None], result.costs, 0.0)
        agents, each = None, jnp.where(valid[:, None, None], result.agents, 0.0)
        if self.spec.agents:
            agents = Agents(each[:, 0], each[:, 1] != 0)
        added = jax.tree.map(
            jnp.subtract, Episode(reward, valid, costs, agents.reward if agents else None), state.excess
        )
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

    def _no_episode(self) -> Episode:
        size = self.size
        return Episode(
            jnp.zeros(size, jnp.float32),
            jnp.zeros(size, jnp.int32),
            jnp.zeros((size, self.spec.num_costs), jnp.float32),
            jnp.zeros((size, len(self.spec.agents)), jnp.float32) if self.spec.agents else None,
        )
