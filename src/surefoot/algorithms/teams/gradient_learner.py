"""MERL's gradient learner: TD3's or SAC's own update, on multi-headed networks and on rows from every agent."""

import dataclasses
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
from surefoot.experience.priorities import Priorities
from surefoot.experience.replay import Minibatch, Picks
from surefoot.experience.sampling import Drawn
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.networks.actor import output_size
from surefoot.networks.normaliser import Normaliser
from surefoot.networks.q_model import BoundedActor
from surefoot.networks.sharing import Sharing, shared
from surefoot.networks.team import of_members, presence
from surefoot.updates.gradient_steps import TD_ERRORS, gradient_steps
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
        progress: ArrayLike,
        decay: ArrayLike,
        key: PRNGKeyArray,
    ) -> tuple["GradientLearner", Values]:
        """The learner after `method.epochs` steps on each of `updates` minibatches, and the mean of their metrics."""
        table, rows, epochs = self.replay.table, self.replay.agents * method.minibatch_size, method.epochs
        updates, minibatches = jnp.where(table.written.any(), epochs * updates, 0), -(-_DRAWN_AT_ONCE // epochs)
        sampling, at_once = method.replay_driver.sampling, minibatches * epochs

        def read(learner: Learner, drawn: Drawn) -> Minibatch:
            batch = table.minibatch(drawn.picks, gamma=method.gamma, n_step=method.target_steps)
            return dataclasses.replace(batch.normalised(normalise, learner.reward_unit), weight=drawn.weight)

        @jax.jit
        def turn(number: Array, learner: Learner, priorities: Priorities | None) -> tuple[Any, ...]:
            """The steps on as many minibatches as are drawn at once. Their values are summed."""
            draw_key, noise_key = jax.random.split(jax.random.fold_in(key, number))
            replay = self.replay.with_priorities(priorities)
            drawn = replay.draw(sampling, (minibatches, method.minibatch_size), progress, draw_key)
            drawn = jax.tree.map(lambda part: part.repeat(epochs, axis=0), drawn)
            noise = jax.random.normal(noise_key, (at_once, 2, rows, output_size(table.spec.actions)))
            count, step = jnp.minimum(at_once, updates - number * at_once), jnp.arange(at_once)[:, None]
            learner, values = gradient_steps(method.update, learner, (drawn, noise), read, count, decay)
            # Only a minibatch's last epoch sets its rows' priorities. A step before the first is never held.
            counts = (step < count) & (step % epochs == epochs - 1)
            picks = Picks(jnp.where(counts, drawn.picks.step, -table.steps.slots - 1), drawn.picks.env)
            priorities = sampling.priorities_after(replay.table, picks, values.pop(TD_ERRORS, None))
            return learner, priorities, {name: count * mean for name, mean in values.items()}

        def add_turn(number: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            *after, sums = turn(number, *carry[:2])
            return *after, jax.tree.map(jnp.add, carry[2], sums)

        start = self.learner, table.priorities
        zeros = jax.tree.map(jnp.zeros_like, turn.eval_shape(jnp.int32(0), *start)[2])
        learner, priorities, sums = jax.lax.fori_loop(0, -(-updates // at_once), add_turn, (*start, zeros))
        values = {name: total / jnp.maximum(updates, 1) for name, total in sums.items()}
        return GradientLearner(learner, self.replay.with_priorities(priorities)), values
