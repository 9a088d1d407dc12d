"""Minibatches biased towards the top 10% of a replay buffer. No importance weights undo that: it is their purpose."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot.errors import SettingError
from surefoot.experience.replay import Picks, Replay
from surefoot.maths.average import Average
from surefoot.maths.descent import Values


class _Ranking(NamedTuple):
    """A value for each slot of a replay buffer, newest first, and whether that slot is a candidate."""

    rows: Picks
    value: Float[Array, " slot"]
    counts: Bool[Array, " slot"]

    def draw(self, otherwise: Picks, key: PRNGKeyArray) -> Picks:
        """Rows of the best tenth, with replacement. Ties go to the newest; with no candidate, it is `otherwise`."""
        _, best = jax.lax.top_k(jnp.where(self.counts, self.value, -jnp.inf), max(1, len(self.value) // 10))
        candidates = self.counts.sum()
        chosen = best[jax.random.randint(key, otherwise.step.shape, 0, jnp.maximum(1, candidates // 10))]
        return jax.tree.map(lambda top, other: jnp.where(candidates > 0, top[chosen], other), self.rows, otherwise)

    def summary(self, name: str) -> Values:
        value = jnp.where(self.counts, self.value, 0.0)
        mean, variance = Average(self.counts).moments(value)
        return {
            f"{name}_min": jnp.min(value, where=self.counts, initial=mean),
            f"{name}_mean": mean,
            f"{name}_max": jnp.max(value, where=self.counts, initial=mean),
            f"{name}_std": jnp.sqrt(variance),
        }


def check_shares(by_reward: float, by_return: float) -> None:
    if by_reward + by_return > 1:
        raise SettingError(
            "top_reward_share and top_return_share come to more than a whole minibatch. Lower one of them.",
            "top_return_share",
        )


def draw(
    replay: Replay, shape: tuple[int, int], *, by_reward: float, by_return: float, key: PRNGKeyArray
) -> tuple[Picks, Values]:
    """Minibatches, shaped (minibatch, row), and a summary of what was ranked.

    A fraction of each comes from the best tenth by a step's own reward, another from the best tenth by its finished
    episode's return, and the rest from anywhere.
    """
    uniform_key, *keys = jax.random.split(key, 3)
    picks = replay.uniform(shape, uniform_key)
    if not (by_reward or by_return):
        return picks, {}
    age, env = jnp.divmod(jnp.arange(replay.steps.slots * len(replay.written)), len(replay.written))
    rows, held = Picks(replay.written[env] - 1 - age, env), age < replay.held[env]
    steps, spans = replay.read(rows)
    rankings = _Ranking(rows, steps.reward, held), _Ranking(rows, spans.reward, held & spans.finished)
    start, parts = 0, []
    for share, ranking, own_key in zip((by_reward, by_return), rankings, keys, strict=True):
        if count := math.floor(share * shape[1] + 1e-9):
            parts.append(ranking.draw(_columns(picks, start, start + count), own_key))
            start += count
    picks = jax.tree.map(lambda *columns: jnp.concatenate(columns, axis=1), *parts, _columns(picks, start, None))
    return picks, rankings[0].summary("replay_reward") | rankings[1].summary("replay_return")


def _columns(picks: Picks, start: int, stop: int | None) -> Picks:
    return Picks(picks.step[:, start:stop], picks.env[:, start:stop])
