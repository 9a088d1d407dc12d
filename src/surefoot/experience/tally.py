"""The sums that a row of the log is made from."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from surefoot.envs.batch import Transition
from surefoot.envs.simulator import EnvSpec


class Tally(eqx.Module):
    """Sums over the steps of one update, and over the episodes that finished in it. Tallies add leaf by leaf."""

    steps: Int[Array, ""]
    step_costs: Float[Array, " cost"]
    episodes: Int[Array, ""]
    returns: Float[Array, ""]
    lengths: Float[Array, ""]
    costs: Float[Array, " cost"]
    extras: Float[Array, " extra"]
    """Success at the last step of each episode, then each logged key at every step that has it."""
    extra_counts: Int[Array, " extra"]
    agent_returns: Float[Array, " agent"] | None = None
    games: Float[Array, " 3"] | None = None
    """In a Python environment: how many games ended, and their returns and lengths, as it reported them if it did."""
    cut: Int[Array, ""] | int = 0
    """Episodes that outlasted the steps set aside for them."""

    @staticmethod
    def without_episodes(spec: EnvSpec, steps: int) -> "Tally":
        """The tally of steps that were not taken in an environment."""
        costs, extras, zero = jnp.zeros(spec.num_costs), jnp.zeros(len(spec.extras)), jnp.zeros(())
        return Tally(jnp.array(steps), costs, jnp.array(0), zero, zero, costs, extras, extras.astype(int))

    @staticmethod
    def of(transitions: Transition) -> "Tally":
        """The tally of transitions with any leading axes."""
        finished, episode, batch = transitions.finished, transitions.episode, range(transitions.valid.ndim)
        is_success = jnp.arange(transitions.extras.shape[-1]) == 0
        valid = transitions.valid[..., None]
        counted = ~jnp.isnan(transitions.extras) & jnp.where(is_success, finished[..., None], valid)
        by_agent = episode.agent_rewards
        games = transitions.game
        if games is not None:
            whole = jnp.where(jnp.isnan(games), jnp.stack([episode.reward, episode.length], axis=-1), games)
            over = finished & (whole[..., 1] > 0)
            games = jnp.concatenate([over.sum()[None], whole.sum(axis=batch, where=over[..., None])])
        return Tally(
            steps=transitions.valid.sum(),
            step_costs=transitions.costs.sum(axis=batch, where=valid),
            episodes=finished.sum(),
            returns=episode.reward.sum(where=finished),
            lengths=episode.length.sum(where=finished, dtype=float),
            costs=episode.costs.sum(axis=batch, where=finished[..., None]),
            extras=transitions.extras.sum(axis=batch, where=counted),
            extra_counts=counted.sum(axis=batch),
            agent_returns=None if by_agent is None else by_agent.sum(axis=batch, where=finished[..., None]),
            games=games,
            cut=jnp.zeros((), int),
        )
