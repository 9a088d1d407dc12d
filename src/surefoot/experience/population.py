"""Playing whole episodes with many actors at once. Every evolutionary method is scored here, and MAML collects here."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.batch import Batch, EnvState, Transition, View
from surefoot.experience.tally import Tally
from surefoot.networks.network import Memory

MOST_ENVS = 256
"""The default cap on the number of environments. A larger population plays in waves."""


class Timestep(NamedTuple):
    """One step of every environment. Those that are waiting have transitions that are not valid."""

    time: Int[Array, ""] | None
    view: View
    action: PyTree
    transition: Transition


Watch = Callable[[PyTree, Timestep], PyTree]
"""(notes, timestep) → the updated notes. Each of their arrays has a row for each environment."""


class Played(eqx.Module):
    """The results of a population's episodes. Every array has the leading axes (member, episode)."""

    notes: PyTree
    tallies: Tally

    @property
    def returns(self) -> Float[Array, "member episode"]:
        return self.tallies.returns

    @property
    def tally(self) -> Tally:
        return jax.tree.map(lambda each: each.sum(axis=(0, 1)), self.tallies)

    def of(self, members: slice) -> "Played":
        return jax.tree.map(lambda each: each[members], self)


@dataclasses.dataclass(frozen=True)
class PopulationRollout:
    """Rolls out a population in a batch of environments. With too few for every episode, it plays in waves.

    An episode is cut after `limit` steps. `normalise` prepares observations for the actors, and is the same for all.
    """

    batch: Batch
    limit: int
    normalise: Callable[[Any], Any]

    def play(
        self,
        env: EnvState,
        actors: PyTree,
        starts: PRNGKeyArray,
        key: PRNGKeyArray,
        *,
        sampling: Bool[Array, " member"] | bool = False,
        resting: Bool[Array, " member"] | bool = False,
        tasks: Int[Array, " member"] | None = None,
        watch: Watch = lambda notes, _: notes,
        blank_notes: PyTree = None,
    ) -> tuple[EnvState, Played]:
        """Each of the stacked `actors` plays an episode from each of its `starts`, which are shaped (member, episode).

        Equal keys give equal starts. Members act greedily unless they are `sampling`, and those `resting` do not play.
        In a family, `tasks` has the index of each member's task.
        """
        seating = _Seating(len(starts), starts.shape[1], self.batch.size)
        blank = jax.tree.map(lambda part: jnp.broadcast_to(part, (self.batch.size, *part.shape)), blank_notes)

        def wave(env: EnvState, plan: tuple[Any, ...]) -> tuple[EnvState, Any]:
            members, episodes, wanted, key = plan
            seated = actors if seating.in_order else jax.tree.map(lambda stack: stack[members], actors)
            samples = sampling if isinstance(sampling, bool) else sampling[members]
            owners = episodes // starts.shape[1]
            wanted &= ~jnp.broadcast_to(resting, len(starts))[owners]
            env = self.batch.restart(env, wanted, starts.ravel()[episodes], None if tasks is None else tasks[owners])
            return self._wave(env, seated, seating, samples, wanted, key, watch, blank)

        env, waves = jax.lax.scan(wave, env, (*seating.plan(), jax.random.split(key, seating.waves)))
        return env, Played(*jax.tree.map(seating.by_member, waves))

    def record(
        self, env: EnvState, actors: PyTree, starts: PRNGKeyArray, key: PRNGKeyArray, **roles: Any
    ) -> tuple[EnvState, Played]:
        """`play`, with every step in the notes: a `Timestep` whose arrays are shaped (member, episode, time)."""

        def keep(notes: Timestep, now: Timestep) -> Timestep:
            return jax.tree.map(lambda past, new: past.at[:, now.time].set(new), notes, now._replace(time=None))

        def one_step() -> Timestep:
            actor = jax.tree.map(lambda stack: stack[0], actors)
            view, memory = env.view, actor.blank_memory(self.batch.size)
            action = actor.step(self.normalise(view.observation), view.mask, memory)[0].mode()
            return Timestep(None, view, action, self.batch.step(env, actor.to_env(action), key)[1])

        like = jax.eval_shape(one_step)
        blank = jax.tree.map(lambda part: jnp.zeros((self.limit, *part.shape[1:]), part.dtype), like)
        return self.play(env, actors, starts, key, watch=keep, blank_notes=blank, **roles)

    def _wave(
        self,
        env: EnvState,
        actors: PyTree,
        seating: "_Seating",
        sampling: Array | bool,
        playing: Bool[Array, " env"],
        key: PRNGKeyArray,
        watch: Watch,
        notes: PyTree,
    ) -> tuple[EnvState, tuple[PyTree, Tally]]:
        def decide(actor: Any, view: View, memory: Memory, samples: Array, key: PRNGKeyArray) -> tuple[Any, ...]:
            distribution, memory = actor.step(self.normalise(view.observation), view.mask, memory)
            action = distribution.mode()
            if sampling is not False:
                action = trees.select(samples, distribution.sample(key), action)
            return action, actor.to_env(action), memory

        def advance(env: EnvState, memory: Memory, playing: Array, time: Array) -> tuple[EnvState, Memory, Timestep]:
            env_key, action_key = jax.random.split(jax.random.fold_in(key, time))
            view, memory = jax.tree.map(seating.to_tables, (env.view, memory))
            own = jnp.broadcast_to(sampling, seating.tables), jax.random.split(action_key, seating.tables)
            action, sent, memory = jax.tree.map(seating.to_envs, jax.vmap(decide)(actors, view, memory, *own))
            after, taken = self.batch.step(env, sent, env_key, playing)
            taken = dataclasses.replace(taken, truncated=taken.truncated | (time >= self.limit - 1))
            return after, memory, Timestep(time, env.view, action, taken)

        def step(at: _Progress) -> _Progress:
            env, memory, now = advance(at.env, at.memory, at.playing, at.time)
            taken = now.transition
            tally = jax.tree.map(jnp.add, at.tally, jax.vmap(Tally.of)(taken))
            playing = at.playing & ~taken.finished & env.faults.healthy
            return _Progress(at.time + 1, env, memory, playing, watch(at.notes, now), tally)

        memory, time = actors.blank_memory(self.batch.size), jnp.int32(0)
        like = jax.eval_shape(lambda: jax.vmap(Tally.of)(advance(env, memory, playing, time)[2].transition))
        start = _Progress(time, env, memory, playing, notes, jax.tree.map(jnp.zeros_like, like))
        end = jax.lax.while_loop(lambda at: at.playing.any(), step, start)
        cut = (playing & ~end.env.first).astype(int)
        return end.env, (end.notes, dataclasses.replace(end.tally, cut=cut))


class _Progress(NamedTuple):
    time: Array
    env: EnvState
    memory: Memory
    playing: Array
    notes: PyTree
    tally: Tally


class _Seating:
    """Assigns episodes to environments. Those at one "table" share a member, and so one matrix product."""

    def __init__(self, members: int, episodes: int, num_envs: int) -> None:
        self._shape, self._num_envs, self._seats = (members, episodes), num_envs, min(episodes, num_envs)
        self._turns = math.ceil(episodes / self._seats)
        self.tables = min(num_envs // self._seats, members * self._turns)
        self.waves = math.ceil(members * self._turns / self.tables)
        self.in_order = self.waves == self._turns == 1

    def plan(self) -> tuple[np.ndarray, ...]:
        """For each wave: each table's member, each environment's episode index, and which environments are used."""
        members, episodes = self._shape
        member, turn = np.divmod(np.arange(self.waves * self.tables).reshape(self.waves, -1, 1), self._turns)
        episode = turn * self._seats + np.arange(self._seats)
        wanted = (member < members) & (episode < episodes)
        spare = ((0, 0), (0, self._num_envs - self.tables * self._seats))
        by_seat = (member * episodes + episode) * wanted, wanted
        by_env = (np.pad(part.reshape(self.waves, -1), spare) for part in by_seat)
        return np.minimum(member[..., 0], members - 1), *by_env

    def to_tables(self, rows: Array) -> Array:
        return rows[: self.tables * self._seats].reshape(self.tables, self._seats, *rows.shape[1:])

    def to_envs(self, tables: Array) -> Array:
        rows = jax.lax.collapse(tables, 0, 2)
        return jnp.pad(rows, [(0, self._num_envs - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    def by_member(self, waves: Array) -> Array:
        (members, episodes), rest = self._shape, waves.shape[2:]
        seated = waves[:, : self.tables * self._seats].reshape(self.waves * self.tables, self._seats, *rest)
        return seated[: members * self._turns].reshape(members, self._turns * self._seats, *rest)[:, :episodes]
