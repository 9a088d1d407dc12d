"""Running estimates of the episode cost during training."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Scalar, ScalarLike

from surefoot import trees
from surefoot.experience.rollout import Rollout
from surefoot.maths.average import Average
from surefoot.maths.constrained import PerCost
from surefoot.maths.moments import Extent, Moments

_REMEMBERED_EPISODES = 30


class Recent(eqx.Module):
    """Running means over the last few batches of episodes, or the last one if it is large."""

    variance: PerCost
    """The variance of one episode's cost."""
    mean: PerCost
    square: PerCost
    """The running means of the batch's mean cost J_c, and of its square."""
    batch_episodes: Scalar


class EpisodeCost(eqx.Module):
    """The mean cost J_c and length T̄ of the last episodes to finish, undiscounted and in the environment's units."""

    cost: PerCost
    length: Scalar
    known: Bool[Array, ""]
    """Until an episode has finished, `cost` and `length` are those of the episodes in progress."""
    recent: Recent
    extent: Extent
    """The lowest and highest episode costs so far."""
    episodes: Scalar
    steps: Scalar
    pending: Moments
    """The statistics of finished episodes' costs that are waiting for their batch to fill."""
    pending_steps: Scalar

    @staticmethod
    def unknown(count: int) -> "EpisodeCost":
        none, zero = jnp.zeros(count), jnp.zeros(())
        recent, extent, pending = Recent(none, none, none, zero), Extent.empty((count,)), Moments.empty((count,))
        return EpisodeCost(none, jnp.ones(()), jnp.array(False), recent, extent, zero, zero, pending, zero)

    @property
    def floor(self) -> PerCost:
        """The least that an episode can cost, as far as is known."""
        return jnp.minimum(self.extent.lowest, 0)

    def after(self, rollout: Rollout, batch_steps: ScalarLike = 0) -> "EpisodeCost":
        """The estimates after a rollout. Rollouts are pooled until they come to `batch_steps`."""
        episode, finished = rollout.transition.episode, Average(rollout.transition.finished, rollout.axis_name)
        under_way = Average(jnp.ones_like(rollout.first[-1]), rollout.axis_name)
        cost, length = trees.select(
            self.known,
            (self.cost, self.length),
            (under_way(episode.costs[-1]), jnp.maximum(under_way(episode.length[-1]), 1)),
        )
        extent, batch = self.extent.including(episode.costs, finished), self.pending.including(episode.costs, finished)
        steps, waited = self.steps + rollout.average.count, self.pending_steps + rollout.average.count
        totals = extent, self.episodes + finished.count, steps
        waiting = EpisodeCost(cost, length, self.known, self.recent, *totals, batch, waited)
        fresh = batch.mean, finished(episode.length), jnp.array(True), self._recent_with(batch)
        full = EpisodeCost(*fresh, *totals, Moments.empty(cost.shape), jnp.zeros(()))
        return trees.select((finished.count > 0) & (waited >= batch_steps), full, waiting)

    def _recent_with(self, batch: Moments) -> Recent:
        count, old = jnp.maximum(batch.count, 1), self.recent
        # The change since the last batch counts as one more deviation, so that a batch of one has a variance too.
        change = jnp.where(self.known, batch.mean - self.cost, 0)
        variance = batch.variance + change**2 / (2 * count)
        weight = count / (count + self.known * jnp.minimum(self.episodes, _REMEMBERED_EPISODES))
        new = Recent(variance, batch.mean, batch.mean**2, count)
        return jax.tree.map(lambda before, now: before + weight * (now - before), old, new)
