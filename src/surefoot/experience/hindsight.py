"""Hindsight experience replay (Andrychowicz et al., 2017): stored steps, relabelled with goals that were reached."""

import dataclasses
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.goals import Goals, Ruling, goal_info
from surefoot.experience.replay import Minibatch, Picks, Replay
from surefoot.experience.rollout import Rollout
from surefoot.networks.normaliser import Normaliser

Strategy = Literal["future", "final", "episode", "random"]


class Hindsight(eqx.Module):
    """New goals for the `chosen` rows, and how each of a row's n steps turns out. The others are as stored."""

    chosen: Bool[Array, "*batch"]
    goal: Array
    reward: Float[Array, "*batch n"]
    terminated: Bool[Array, "*batch n"]

    def minibatch(self, replay: Replay, picks: Picks, goals: Goals, *, gamma: float) -> Minibatch:
        outcomes = self.reward.T, self.terminated.T
        batch = replay.minibatch(picks, gamma=gamma, n_step=self.reward.shape[-1], outcomes=outcomes)
        observation, successor = (
            goals.aimed_at(trees.select(self.chosen, self.goal, goals.desired(seen)), seen)
            for seen in (batch.observation, batch.successor)
        )
        finished = batch.finished & ~self.chosen  # An episode's return was earned with its real goal.
        return dataclasses.replace(batch, observation=observation, successor=successor, finished=finished)


def goal_rows(replay: Replay, picks: Picks, strategy: Strategy, key: PRNGKeyArray) -> Picks:
    """For each row, the step whose outcome becomes its goal. "future" includes the row itself."""
    if strategy == "random":
        return replay.uniform(picks.step.shape, key)
    _, span = replay.read(picks)
    oldest = jnp.maximum(span.last - span.length + 1, (replay.written - replay.held)[picks.env])
    earliest = {"future": picks.step, "final": span.last, "episode": oldest}[strategy]
    return Picks(jax.random.randint(key, picks.step.shape, earliest, span.last + 1, jnp.int32), picks.env)


def outcomes_under(new: Ruling, old: Ruling, reward: Array, terminated: Array) -> tuple[Array, Array]:
    """Steps' rewards and terminations under a new goal. What the old goal did not cause, such as a collision, stays."""
    return new.reward + (reward - old.reward), new.terminated | (terminated & ~old.terminated)


def relabel(
    replay: Replay, picks: Picks, goals: Goals, *, strategy: Strategy, share: float, n_step: int, key: PRNGKeyArray
) -> Hindsight:
    """Give each row a new goal with probability `share`."""
    goal_key, choice_key = jax.random.split(key)
    chosen = jax.random.bernoulli(choice_key, share, picks.step.shape)
    goal = goals.achieved(replay.read(goal_rows(replay, picks, strategy, goal_key))[0].successor)
    steps, _ = replay.read(replay.window(picks, n_step)[0])
    both = jnp.stack([goals.desired(seen) for seen in (goals.aimed_at(goal, steps.successor), steps.successor)])
    assert steps.info is not None
    assert steps.has_info is not None
    info = jnp.where(steps.has_info, steps.info, jnp.nan)
    new, old = map(Ruling._make, zip(*goals.rule(goals.achieved(steps.successor), both, info), strict=True))
    # Under a dense reward, only the environment's word tells that a goal was reached, and so how near is near enough.
    old = old._replace(terminated=old.terminated | (info[..., 0] > 0))
    new = new._replace(terminated=new.terminated | _earns_success(new.reward, old.reward, info[..., 0]))
    reward, terminated = outcomes_under(new, old, steps.reward, steps.terminated)
    # A ruling may be a guess, so goals end nothing where real episodes mostly went on after theirs.
    goals_end = (old.terminated & steps.terminated).sum() >= (old.terminated & ~steps.terminated).sum()
    reward = jnp.where(chosen, reward, steps.reward)
    terminated = jnp.where(chosen & goals_end, terminated, steps.terminated)
    return Hindsight(chosen, goal, jnp.moveaxis(reward, 0, -1), jnp.moveaxis(terminated, 0, -1))


def _earns_success(reward: Array, real_reward: Array, real_success: Array) -> Array:
    """Whether `reward` is as high as that of a real success, and higher than that of every real failure."""
    least = jnp.min(real_reward, where=real_success > 0, initial=jnp.inf)
    return (reward >= least) & (reward > jnp.max(real_reward, where=real_success == 0, initial=-jnp.inf))


def including_goals(normaliser: Normaliser, rollout: Rollout, goals: Goals) -> Normaliser:
    """The normaliser updated from a rollout, with achieved goals also counted as desired ones.

    By the real goals' statistics alone, new ones would be clipped away in any coordinate where the real ones are fixed.
    """
    seen = rollout.view.observation
    relabelled = goals.aimed_at(goals.achieved(rollout.transition.successor), seen)
    return normaliser.including(seen, rollout.average).including(relabelled, rollout.average)


def rewards_on_arrival(rollout: Rollout, goals: Goals) -> Float[Array, "time env"]:
    """The reward that each step would have had if its achieved goal had been the desired one."""
    achieved = goals.achieved(rollout.transition.successor)
    return goals.rule(achieved, achieved, goal_info(goals.spec, rollout.transition.extras)).reward
