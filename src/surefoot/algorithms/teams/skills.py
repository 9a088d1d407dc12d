"""MERL's gradient learner: TD3's or SAC's own update, on multi-headed networks and on rows from every agent."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from surefoot import trees
from surefoot.algorithms.off_policy.base import AbstractOffPolicy
from surefoot.algorithms.off_policy.learner import Learner
from surefoot.envs.team import Group, Team
from surefoot.experience.agent_replay import AgentReplay
from surefoot.experience.population import Moment
from surefoot.experience.replay import Picks
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.networks.actor import output_size
from surefoot.networks.normaliser import Normaliser
from surefoot.networks.q_model import BoundedActor
from surefoot.networks.sharing import Sharing, shared
from surefoot.networks.team import of_members, presence

_DRAWN_AT_ONCE = 64


class Skills(eqx.Module):
    """One group's. Its critics see one agent's observation and action, and are shared unless nothing is."""

    learner: Learner = eqx.field(metadata=trees.stored_as(""))
    replay: AgentReplay

    @staticmethod
    def make_learner(method: AbstractOffPolicy, group: Group, sharing: Sharing, key: PRNGKeyArray) -> Learner:
        stack = jax.vmap(lambda own: method.init_learner(group.spec, own))(jax.random.split(key, group.size))
        stack = trees.replace(stack, BoundedActor, lambda actors: shared(actors, sharing))
        return shared(stack, "none" if sharing == "none" else "full")

    def starting_from(self, actor: BoundedActor) -> "Skills":
        learner = eqx.tree_at(lambda old: old.model.actor, self.learner, actor)
        return Skills(learner.move_targets(actor=1.0), self.replay)

    def adding(self, team: Team, index: int, steps: Moment, scores: Float[Array, " episode"]) -> "Skills":
        """With what group `index` did in a team's episodes, as `AgentReplay.adding` takes them."""
        group, taken = team.groups[index], steps.transition
        assert taken.agents
        acted = of_members(group, presence(team, steps.view.observation) & taken.valid[..., None])
        learner = self.learner.including_rewards(of_members(group, taken.agents.reward), Average(acted))
        return Skills(learner, self.replay.adding(team, index, steps, scores))

    def practised(
        self,
        method: AbstractOffPolicy,
        normalise: Normaliser,
        updates: Int[Array, ""],
        decay: ArrayLike,
        key: PRNGKeyArray,
    ) -> tuple["Skills", Values]:
        """After that many updates, and the mean of what they reported."""
        table, rows = self.replay.table, self.replay.agents * method.minibatch_size
        updates = jnp.where(table.written.any(), updates, 0)

        def update(learner: Learner, picks: Picks, noise: Array) -> tuple[Learner, Values]:
            batch = table.minibatch(picks, gamma=method.gamma, n_step=method.target_steps)
            batch = batch.normalised(normalise, learner.reward_unit)
            return method.update(dataclasses.replace(learner, updates=learner.updates + 1), batch, noise, decay)

        def draw(turn: Any) -> tuple[Picks, Array]:
            draw_key, noise_key = jax.random.split(jax.random.fold_in(key, turn))
            shares = {"by_reward": method.top_reward_share, "by_return": method.top_return_share}
            picks = self.replay.draw((_DRAWN_AT_ONCE, method.minibatch_size), **shares, key=draw_key)
            return picks, jax.random.normal(noise_key, (_DRAWN_AT_ONCE, 2, rows, output_size(table.spec.actions)))

        def several(turn: Array, carry: tuple[Learner, Values]) -> tuple[Learner, Values]:
            drawn = draw(turn)

            def one(i: Array, carry: tuple[Learner, Values]) -> tuple[Learner, Values]:
                learner, values = once(carry[0], *jax.tree.map(lambda part: part[i], drawn))
                return learner, jax.tree.map(jnp.add, carry[1], values)

            return jax.lax.fori_loop(0, jnp.minimum(_DRAWN_AT_ONCE, updates - turn * _DRAWN_AT_ONCE), one, carry)

        once, like = jax.jit(update), jax.eval_shape(lambda: jax.tree.map(lambda part: part[0], draw(0)))
        start = self.learner, jax.tree.map(jnp.zeros_like, once.eval_shape(self.learner, *like)[1])
        learner, totals = jax.lax.fori_loop(0, -(-updates // _DRAWN_AT_ONCE), several, start)
        return Skills(learner, self.replay), {name: total / jnp.maximum(updates, 1) for name, total in totals.items()}
