"""A replay buffer's images, each kept once: within an episode, a step's successor is the next step's observation."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from surefoot.experience.store import Store

Images = tuple[Array | None, ...]
"""An observation's leaves, with None for those that are not images."""


class Frames(eqx.Module):
    """A ring of frames for each environment. An episode has one more than it has steps.

    So step i, in episode e, observed frame i + e and led to the next. Each frame also records the first step that needs
    no earlier frame.
    """

    store: Store

    @staticmethod
    def blank(like: Images, slots: int) -> "Frames":
        """An empty ring, for blocks of observations that are shaped `like`."""
        block, num_envs = jax.tree.leaves(like)[0].shape[:2]
        both = jax.tree.map(lambda part: jnp.concatenate([part, part]), (like, jnp.zeros((block, num_envs), jnp.int32)))
        return Frames(Store.blank(both, slots + 2 * block))

    def adding(
        self, observation: Images, successor: Images, step: Array, episode: Array, first: Array, valid: Array
    ) -> "Frames":
        """Queue the successor of each valid step, and the observation of those that are `first` in their episodes."""
        starts = (observation, step), step + episode, valid & first
        ends = (successor, step + 1), step + episode + 1, valid
        return Frames(self.store.ordering(*jax.tree.map(lambda *both: jnp.concatenate(both), starts, ends)))

    def at(self, step: Array, episode: Array, env: Array) -> tuple[Images, Images]:
        """The observations and the successors of these steps."""
        return self.store.at(step + episode, env)[0], self.store.at(step + episode + 1, env)[0]

    def oldest_step(self, steps: Int[Array, " env"], episodes: Int[Array, " env"]) -> Int[Array, " env"]:
        """The first step whose frames are still here, after that many steps in that many episodes."""
        overwritten = steps + episodes - self.store.slots
        return jnp.where(overwritten > 0, self.store.at(overwritten, jnp.arange(len(steps)))[1], 0)
