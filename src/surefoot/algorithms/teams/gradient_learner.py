"""MERL's gradient learner: TD3's or SAC's own update, on multi-headed networks and on rows from every agent."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from surefoot import trees
from surefoot.algorithms.off_policy.base import AbstractOffPolicy
from surefoot.envs.team import Group, Team
from surefoot.experience.agent_replay import AgentReplay
from surefoot.experience.population import Timestep
from surefoot.experience.replay import Minibatch, Picks
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.networks.actor import output_size
from surefoot.networks.normaliser import Normaliser
from surefoot.networks.q_model import BoundedActor
from surefoot.networks.sharing import Sharing, shared
from surefoot.networks.team import of_members, presence
from surefoot.updates.gradient_steps import gradient_steps
from surefoot.updates.q_learning import Learner

_DRAWN_AT_ONCE = 64


class GradientLearner(eqx.Module):
    """One group's learner and replay buffer. Its critics see one agent, and are shared unless sharing is "none"."""

    learner: Learner = eqx.field(metadata=trees.stored_as(""))
    replay: AgentReplay

    @staticmethod
    def make_learner(method: AbstractOffPolicy, group: Group, sharing: Sharing, key: PRNGKeyArray) -> Learner:
        stack = jax.vmap(lambda own: method.init_learner(group.spec, own))(jax.random.split(key, group.size))
        stack = trees.replace(stack, BoundedActor, lambda actors: shared(actors, sharing))
        return shared(stack, "none" if sharing == "none" else "full")

    def starting_from(self, actor: BoundedActor, wanted: Array) -> "GradientLearner":
        """With this actor, as its own target too, if that is `wanted`."""
        learner = eqx.tree_at(lambda old: old.model.actor, self.learner, actor).move_targets(actor=1.0)
        return GradientLearner(trees.select(wanted, learner, self.learner), self.replay)

    def adding(self, team: Team, index: int, steps: Timestep, scores: Float[Array, " episode"]) -> "GradientLearner":
        """Store group `index`'s steps from a team's episodes, and update the reward scale."""
        group, taken = team.groups[index], steps.transition
        assert taken.agents
        acted = of_members(group, presence(team, steps.view.observation) & taken.valid[..., None])
        learner = self.learner.including_rewards(of_members(group, taken.agents.reward), Average(acted))
        return GradientLearner(learner, self.replay.adding(team, index, steps, scores))

    def trained(
        self,
        method: AbstractOffPolicy,
        normalise: Normaliser,
        updates: Int[Array, ""],
        decay: ArrayLike,
        key: PRNGKeyArray,
    ) -> tuple["GradientLearner", Values]:
        """The learner after `method.epochs` steps on each of `updates` minibatches, and the mean of their metrics."""
        table, rows = self.replay.table, self.replay.agents * method.minibatch_size
        updates, drawn = jnp.where(table.written.any(), method.epochs * updates, 0), -(-_DRAWN_AT_ONCE // method.epochs)

        def read(learner: Learner, picks: Picks) -> Minibatch:
            batch = table.minibatch(picks, gamma=method.gamma, n_step=method.target_steps)
            return batch.normalised(normalise, learner.reward_unit)

        def draw(turn: Any) -> tuple[Picks, Array]:
            draw_key, noise_key = jax.random.split(jax.random.fold_in(key, turn))
            shares = {"by_reward": method.top_reward_share, "by_return": method.top_return_share}
            picks = self.replay.draw((drawn, method.minibatch_size), **shares, key=draw_key)
            noise = jax.random.normal(noise_key, (drawn * method.epochs, 2, rows, output_size(table.spec.actions)))
            return jax.tree.map(lambda part: part.repeat(method.epochs, axis=0), picks), noise

        learner, values = gradient_steps(method.update, self.learner, draw, read, updates, decay)
        return GradientLearner(learner, self.replay), values
