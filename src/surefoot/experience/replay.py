"""The replay buffer: a ring of past steps for each environment, and the minibatches that are read from it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from surefoot.envs.batch import Agents, Leaves
from surefoot.envs.goals import goal_info
from surefoot.envs.masks import mask_size
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Leaf
from surefoot.errors import SettingError
from surefoot.experience.frames import Frames, Images
from surefoot.experience.priorities import Priorities
from surefoot.experience.rollout import Rollout
from surefoot.experience.store import Store
from surefoot.machine import memory_bytes
from surefoot.maths.returns import n_step_return
from surefoot.networks.actor import output_size

_USUAL_SIZE = 1_000_000


class Step(eqx.Module):
    """A row of the replay buffer. Observations are raw; the action is the one executed, as the actor gave it."""

    observation: Leaves
    action: Float[Array, "*batch action"]
    reward: Float[Array, "*batch"]
    costs: Float[Array, "*batch cost"]
    successor: Leaves
    terminated: Bool[Array, "*batch"]
    episode: Int[Array, "*batch"]
    """The index of its episode, within its environment."""
    agents: Agents | None = None
    info: Float[Array, "*batch key"] | None = None
    """For hindsight, `goal_info`, with zeros where `has_info` is false: a state holds no NaN."""
    has_info: Bool[Array, "*batch key"] | None = None
    mask: Bool[Array, "*batch value"] | None = None
    successor_mask: Bool[Array, "*batch value"] | None = None


class Span(eqx.Module):
    """An episode so far. Its steps are those of its environment from `last` − `length` + 1 to `last`."""

    last: Int[Array, "*batch"]
    length: Int[Array, "*batch"]
    reward: Float[Array, "*batch"]
    finished: Bool[Array, "*batch"]


class Picks(NamedTuple):
    """Indices into a replay buffer. `step` counts an environment's steps since the run began."""

    step: Int[Array, "*batch"]
    env: Int[Array, "*batch"]


class Minibatch(eqx.Module):
    """Rows to learn from. Every target is `reward + discount·V(successor)`, over one step or over several."""

    observation: Leaves
    action: Float[Array, "row action"]
    reward: Float[Array, " row"]
    costs: Float[Array, "row cost"]
    successor: Leaves
    discount: Float[Array, " row"]
    """γ to the number of steps, or 0 after a termination."""
    episode_return: Float[Array, " row"]
    finished: Bool[Array, " row"]
    """Whether the row's episode is over, so that its return is whole."""
    mask: Bool[Array, "row value"] | None = None
    successor_mask: Bool[Array, "row value"] | None = None
    weight: Float[Array, " row"] | None = None
    """With prioritised replay, each row's importance weight."""

    def normalised(self, normalise: Callable[[Leaves], Leaves], reward_unit: Array) -> "Minibatch":
        return dataclasses.replace(
            self,
            observation=normalise(self.observation),
            successor=normalise(self.successor),
            reward=self.reward / reward_unit,
            episode_return=self.episode_return / reward_unit,
        )


class Replay(eqx.Module):
    """A replay buffer: each environment's valid steps in order, so an episode is contiguous; and a span for each."""

    steps: Store
    spans: Store
    written: Int[Array, " env"]
    episodes: Int[Array, " env"]
    spec: EnvSpec = eqx.field(static=True)
    frames: Frames | None = None
    """The images of the steps, if they are kept apart."""
    priorities: Priorities | None = None

    @staticmethod
    def blank(
        spec: EnvSpec,
        *,
        size: int,
        num_envs: int,
        block: int,
        hindsight: bool = False,
        prioritised: bool = False,
        share_frames: bool = True,
        action: jax.ShapeDtypeStruct | None = None,
    ) -> "Replay":
        """An empty buffer for `size` steps, to which each environment adds `block` at a time.

        `action` is like one action of the actor. By default that is a float for each of `output_size`.
        """
        slots = math.ceil(size / num_envs)
        if slots < block:
            raise SettingError(
                f"replay_size={size:,} cannot hold the {block * num_envs:,} steps of one batch. Raise it, or lower "
                "batch_steps.",
                "replay_size",
            )

        like = jax.eval_shape(lambda: _blank_rows(spec, (block, num_envs), hindsight, share_frames, action))
        _check_room(slots, num_envs, _bytes(like) // (block * num_envs) + 4 * prioritised)
        step, span, images = _blank_rows(spec, (block, num_envs), hindsight, share_frames, action)
        frames = Frames.blank(images, slots) if jax.tree.leaves(images) else None
        priorities, none = Priorities.blank(slots, num_envs) if prioritised else None, jnp.zeros(num_envs, jnp.int32)
        return Replay(Store.blank(step, slots), Store.blank(span, slots), none, none, spec, frames, priorities)

    @property
    def held(self) -> Int[Array, " env"]:
        oldest = self.frames.oldest_step(self.written, self.episodes) if self.frames else 0
        return jnp.minimum(self.written - oldest, self.steps.slots)

    def adding(self, rollout: Rollout) -> "Replay":
        """Queue a rollout's valid steps. The buffer must be `settled` before it is read or added to again."""
        taken, valid = rollout.transition, rollout.transition.valid
        index = self.written + jnp.cumsum(valid, axis=0, dtype=jnp.int32) - 1
        episode = self.episodes + jnp.cumsum(valid & rollout.first, axis=0, dtype=jnp.int32) - 1
        apart = [part is None for part in self.steps.due.observation]
        (observation, images), (successor, next_images) = (
            _split(seen, apart) for seen in (rollout.view.observation, taken.successor)
        )
        step = Step(
            observation, rollout.action, taken.reward, taken.costs, successor, taken.terminated, episode, taken.agents
        )
        if self.steps.due.mask is not None:
            step = dataclasses.replace(step, mask=rollout.view.mask, successor_mask=taken.successor_mask)
        if self.steps.due.info is not None:
            info = goal_info(self.spec, taken.extras)
            step = dataclasses.replace(step, info=jnp.nan_to_num(info), has_info=~jnp.isnan(info))
        step = jax.tree.map(lambda part, like: part.astype(like.dtype), step, self.steps.due)
        span = Span(index, taken.episode.length, taken.episode.reward, taken.finished)
        # Each episode's span is written once: at the step before the next one's start, or at the last step of all.
        starts = jnp.where(valid & rollout.first, index, index[-1] + 1)
        next_start = jax.lax.cummin(jnp.concatenate([starts[1:], index[-1:] + 1]), reverse=True)
        latest = valid & (index + 1 == next_start)
        steps, spans = self.steps.ordering(step, index, valid), self.spans.ordering(span, episode, latest)
        frames = self.frames and self.frames.adding(images, next_images, index, episode, rollout.first, valid)
        priorities = self.priorities and self.priorities.adding(steps.due_slots)
        return Replay(steps, spans, index[-1] + 1, episode[-1] + 1, self.spec, frames, priorities)

    def uniform(self, shape: tuple[int, ...], key: PRNGKeyArray) -> Picks:
        """Rows sampled uniformly, with replacement."""
        ends = jnp.cumsum(self.held)
        row = jax.random.randint(key, shape, 0, ends[-1], jnp.int32)
        env = jnp.minimum(jnp.searchsorted(ends, row, side="right"), len(ends) - 1)
        return Picks(self.written[env] - ends[env] + row, env)

    def read(self, picks: Picks) -> tuple[Step, Span]:
        """The rows, with observations in the dtypes that networks take; and their episodes."""
        step: Step = self.steps.at(*picks)
        leaves, both = self.spec.observations.leaves, (step.observation, step.successor)
        if self.frames:
            images: Any = self.frames.at(picks.step, step.episode, picks.env)
            both = eqx.combine(both, images)
        observation, successor = (
            tuple(part.astype(leaf.narrow_dtype) for leaf, part in zip(leaves, parts, strict=True)) for parts in both
        )
        step = dataclasses.replace(step, observation=observation, successor=successor)
        return step, self.spans.at(step.episode, picks.env)

    def window(self, picks: Picks, n_step: int) -> tuple[Picks, Bool[Array, " n *batch"]]:
        """Each row and the `n_step` − 1 after it; and which of those are steps of its episode that were taken."""
        index = picks.step + jnp.arange(n_step).reshape(-1, *[1] * picks.step.ndim)
        last = self.read(picks)[1].last if n_step > 1 else picks.step
        return Picks(jnp.minimum(index, last), jnp.broadcast_to(picks.env, index.shape)), index <= last

    def minibatch(
        self, picks: Picks, *, gamma: float, n_step: int = 1, outcomes: tuple[Array, Array] | None = None
    ) -> Minibatch:
        """`outcomes` are rewards and terminations for the rows' windows, in place of those that are stored."""
        first, span = self.read(picks)
        rows, taken = self.window(picks, n_step)
        steps, _ = self.read(rows)
        reward, terminated = outcomes or (steps.reward, steps.terminated)
        signals = jnp.concatenate([reward[..., None], steps.costs], axis=-1)
        sums, discount, count = n_step_return(signals, terminated, taken, gamma=gamma)
        last, _ = self.read(Picks(picks.step + count - 1, picks.env))
        outcome = sums[:, 0], sums[:, 1:], last.successor, discount, span.reward, span.finished
        return Minibatch(first.observation, first.action, *outcome, first.mask, last.successor_mask)


def size_that_fits(spec: EnvSpec, *, share_frames: bool, runs: int) -> int:
    """The default size of a buffer: a million steps, or what fills a quarter of the memory that each run has."""
    row_bytes = _bytes(jax.eval_shape(lambda: _blank_rows(spec, (), True, share_frames, None)))
    most = max(1, int(memory_bytes() / (4 * runs) // row_bytes))
    digits = 10 ** max(0, len(str(most)) - 2)  # Rounded down, so that like machines agree.
    return min(_USUAL_SIZE, most // digits * digits)


def _blank_rows(
    spec: EnvSpec, batch: tuple[int, ...], hindsight: bool, share_frames: bool, action: jax.ShapeDtypeStruct | None
) -> tuple[Step, Span, Images]:
    def zeros(dtype: DTypeLike, *shape: int) -> Array:
        return jnp.zeros((*batch, *shape), dtype)

    leaves, agents = spec.observations.leaves, len(spec.agents)
    whole = tuple(zeros(_stored_dtype(leaf), *leaf.shape) for leaf in leaves)
    seen, images = _split(whole, [share_frames and leaf.is_image for leaf in leaves])
    number, count, flag = zeros(np.float32), zeros(np.int32), zeros(bool)
    taken = zeros(action.dtype, *action.shape) if action else zeros(np.float32, output_size(spec.actions))
    outcomes = Agents(zeros(np.float32, agents), zeros(bool, agents)) if agents else None
    info, has_info = (zeros(dtype, 1 + len(spec.reward_info)) if hindsight else None for dtype in (np.float32, bool))
    mask = zeros(bool, mask_size(spec.actions)) if spec.masked and not agents else None
    costs = zeros(np.float32, spec.num_costs)
    step = Step(seen, taken, number, costs, seen, flag, count, outcomes, info, has_info, mask, mask)
    return step, Span(count, count, number, flag), images


def _split(observation: Leaves, apart: list[bool]) -> tuple[Any, Images]:
    """The leaves that stay in a step's row, and those that are kept `apart`. Each has None in place of the others."""
    return eqx.partition(observation, tuple(not flag for flag in apart))


def _bytes(tree: Any) -> int:
    return sum(part.size * part.dtype.itemsize for part in jax.tree.leaves(tree))


def _check_room(slots: int, num_envs: int, row_bytes: int) -> None:
    rows, room = slots * num_envs, memory_bytes() / 2  # Resuming holds both the saved buffer and the new one.
    if rows * row_bytes > room:
        most = int(room // row_bytes // num_envs) * num_envs
        raise SettingError(
            f"A replay of {rows:,} steps would take {rows * row_bytes / 1e9:,.1f} GB, and may take half of the "
            f"{2 * room / 1e9:,.1f} GB of memory here. Lower replay_size to {most:,} or less.",
            "replay_size",
        )


def _stored_dtype(leaf: Leaf) -> np.dtype:
    """The environment's dtype, unless that is wider than the 32 bits in which compiled code works."""
    own = np.dtype(leaf.dtype)
    return own if own.itemsize < leaf.narrow_dtype.itemsize else leaf.narrow_dtype
