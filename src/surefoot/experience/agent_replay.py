"""A replay buffer for each agent of a group, kept side by side in one table."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from surefoot.envs.batch import Episode, Transition, View
from surefoot.envs.team import Group, Team
from surefoot.experience.population import Timestep
from surefoot.experience.priorities import Priorities
from surefoot.experience.replay import Picks, Replay
from surefoot.experience.rollout import Rollout
from surefoot.experience.sampling import Drawn, Sampling
from surefoot.networks.team import members_of, of_members, presence, split_action


class AgentReplay(eqx.Module):
    """Each agent has a run of the table's columns, one for each episode that is played at a time."""

    table: Replay
    agents: int = eqx.field(static=True)

    @staticmethod
    def blank(group: Group, *, size: int, episodes: int, length: int, prioritised: bool = False) -> "AgentReplay":
        """An empty buffer with room for `size` steps per agent, or for one batch of episodes if that is more."""
        size = max(size, episodes * length) * group.size
        # An agent may leave and come back, so its successor need not be its next observation.
        kinds: dict[str, Any] = {"prioritised": prioritised, "share_frames": False}
        table = Replay.blank(group.spec, size=size, num_envs=episodes * group.size, block=length, **kinds)
        return AgentReplay(table, group.size)

    def adding(self, team: Team, index: int, steps: Timestep, scores: Float[Array, " episode"]) -> "AgentReplay":
        """Add the steps that group `index` took in a team's episodes, which are shaped (episode, time).

        An agent's row has its own reward, and is tagged with the score of the team's whole episode.
        """
        group, taken = team.groups[index], steps.transition
        assert taken.agents

        def columns(array: Array) -> Array:
            return array.reshape(-1, *array.shape[2:]).swapaxes(0, 1)

        acted = presence(team, steps.view.observation) & taken.valid[..., None]
        tags = jnp.broadcast_to(scores[:, None, None], acted.shape)
        valid, reward, terminated, tags = (
            columns(of_members(group, array)) for array in (acted, taken.agents.reward, taken.agents.terminated, tags)
        )
        observation, successor = (
            tuple(map(columns, members_of(group, seen))) for seen in (steps.view.observation, taken.successor)
        )
        action = columns(jnp.moveaxis(split_action(team, steps.action)[index], 2, 0))
        length, nothing = jnp.cumsum(valid, axis=0, dtype=jnp.int32), jnp.zeros((*valid.shape, 0))
        episode, last = Episode(tags, length, nothing), length == length[-1]
        own = Transition(successor, reward, nothing, nothing, terminated, last, valid, episode)
        rollout = Rollout(View(observation, None), length == 1, None, action, own)
        return AgentReplay(self.table.adding(rollout), self.agents)

    def draw(self, sampling: Sampling, shape: tuple[int, int], progress: ArrayLike, key: PRNGKeyArray) -> Drawn:
        """Minibatches with `shape[1]` rows of each agent in turn. One that has none yet borrows another's."""
        columns = jnp.arange(len(self.table.written)).reshape(self.agents, -1)
        has_rows = self.table.written[columns].any(axis=1)

        def one(own: Array, key: PRNGKeyArray) -> Drawn:
            (picks, weight), _ = sampling.draw(self._part(own), shape, progress, key)
            return Drawn(Picks(picks.step, own[picks.env]), weight)

        columns = jnp.where(has_rows[:, None], columns, columns[has_rows.argmax()])
        drawn = jax.vmap(one, out_axes=1)(columns, jax.random.split(key, self.agents))
        return jax.tree.map(lambda part: part.reshape(shape[0], -1), drawn)

    def with_priorities(self, priorities: Priorities | None) -> "AgentReplay":
        return AgentReplay(dataclasses.replace(self.table, priorities=priorities), self.agents)

    def _part(self, columns: Int[Array, " column"]) -> Replay:
        """A read-only buffer of those columns alone, so that ranking one agent's rows need not sort everyone's."""
        table = self.table
        steps, spans = (
            dataclasses.replace(store, rows=jax.tree.map(lambda rows: rows[:, columns], store.rows))
            for store in (table.steps, table.spans)
        )
        priorities = table.priorities and Priorities(table.priorities.values[:, columns], table.priorities.greatest)
        return Replay(steps, spans, table.written[columns], table.episodes[columns], table.spec, None, priorities)
