"""Choosing the rows of a replay buffer to learn from."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from surefoot.experience import top_decile
from surefoot.experience.priorities import Priorities, importance_weights, in_proportion
from surefoot.experience.replay import Picks, Replay
from surefoot.maths.descent import Values


class Drawn(NamedTuple):
    """Rows shaped (minibatch, row); and with prioritised replay, the importance weights that undo its bias."""

    picks: Picks
    weight: Float[Array, "*minibatch row"] | None = None


@dataclasses.dataclass(frozen=True)
class Sampling:
    """The algorithm's settings of these names."""

    top_reward_share: float = 0.0
    top_return_share: float = 0.0
    prioritised: bool = False
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4

    def check(self) -> None:
        top_decile.check_shares(self.top_reward_share, self.top_return_share)

    def draw(
        self, replay: Replay, shape: tuple[int, int], progress: ArrayLike, key: PRNGKeyArray
    ) -> tuple[Drawn, Values]:
        """Minibatches, and a summary of any ranking. `progress` is the fraction of the horizon that has passed."""
        if replay.priorities is None:
            shares = {"by_reward": self.top_reward_share, "by_return": self.top_return_share}
            picks, summary = top_decile.draw(replay, shape, **shares, key=key)
            return Drawn(picks), summary
        slots, num_envs = replay.priorities.values.shape
        age = (replay.written - 1 - jnp.arange(slots)[:, None]) % slots
        priorities = jnp.where(age < replay.held, replay.priorities.values, 0.0).ravel()
        chosen = in_proportion(priorities, shape, key)
        slot, env = jnp.divmod(chosen, num_envs)
        newest = replay.written[env] - 1
        beta = self.importance_exponent + progress * (1 - self.importance_exponent)
        return Drawn(Picks(newest - (newest - slot) % slots, env), importance_weights(priorities[chosen], beta)), {}

    def priorities_after(self, replay: Replay, picks: Picks, errors: Array | None) -> Priorities | None:
        """The buffer's priorities, given the TD errors of these rows. Any that have been overwritten are left out."""
        if replay.priorities is None or errors is None:
            return replay.priorities
        slots = len(replay.priorities.values)
        slot = jnp.where(picks.step >= replay.written[picks.env] - slots, picks.step % slots, slots)
        return replay.priorities.after(slot, picks.env, errors, self.priority_exponent)
