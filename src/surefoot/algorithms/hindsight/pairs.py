"""A batch of episodes, relabelled with another goal."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from surefoot import trees
from surefoot.envs.goals import Goals, Ruling, goal_info
from surefoot.experience.hindsight import outcomes_under
from surefoot.experience.rollout import Rollout
from surefoot.maths.importance import importance_weights, subsample
from surefoot.maths.returns import discounted_sums
from surefoot.networks.model import Model
from surefoot.networks.network import Inputs

Pay = Literal["arrival", "staying", "task"]
Weighting = Literal["per-decision", "unnormalised", "whole-episode"]
_LEAST_WEIGHT, _ENTRIES_A_CALL = 1e-12, 2**22


class Pairs(NamedTuple):
    """Every episode with one goal, shaped (time, episode). A pair is live up to and including the step that ends it."""

    live: Bool[Array, "time episode"]
    reward: Float[Array, "time episode"]
    terminated: Bool[Array, "time episode"]
    success: Bool[Array, "time episode"]
    weight: Float[Array, "time episode"]


class Rows(eqx.Module):
    """A weighted sample of steps from the (episode, goal) pairs. A sum by `weight` estimates the sum over all."""

    step: Int[Array, " row"]
    """The step's index in the flattened batch."""
    goal: Array
    reward: Float[Array, " row"]
    terminated: Bool[Array, " row"]
    weight: Float[Array, " row"]
    weighted_return: Float[Array, " row"]
    """G/w, which stands in for the advantage where there is no critic."""


@dataclasses.dataclass(frozen=True)
class Relabeller:
    """Relabels a rollout with new goals. `rollout` has a column for each episode, which starts in its first row."""

    rollout: Rollout
    model: Model
    goals: Goals
    gamma: float
    pay: Pay = "arrival"
    weighting: Weighting = "per-decision"

    def log_prob(self, goal: Array) -> Float[Array, "time episode"]:
        view = self.rollout.view
        inputs = Inputs(self.model.normaliser(self.goals.aimed_at(goal, view.observation)), view.mask)
        return self.model.actor(inputs).log_prob(self.rollout.action)

    def rule(self, goal: Array) -> Ruling:
        """Reward, success and termination at the start and after each step, for one `goal` or one per step."""
        goal = self.goals.desired(self.goals.aimed_at(goal, self.successor))
        return self._rule(jnp.concatenate([goal[:1], goal]))

    def for_each(self, function: Callable[[Array, Ruling, PRNGKeyArray], Any], goals: Array, keys: PRNGKeyArray) -> Any:
        """Stack `function(goal, its ruling, key)`. A Python environment rules on as many goals a call as fit memory."""

        def of_group(group: tuple[Array, PRNGKeyArray]) -> Any:
            rulings = self._rule(group[0][:, None, None].astype(self.goals.desired(self.successor).dtype))
            return jax.lax.map(lambda one: function(*one), (group[0], rulings, group[1]))

        most = max(1, _ENTRIES_A_CALL // self.goals.achieved(self.successor).size)
        if len(goals) <= most:
            return of_group((goals, keys))
        size = max(size for size in range(1, most + 1) if len(goals) % size == 0)
        return trees.flat(jax.lax.map(of_group, (goals.reshape(-1, size, *goals.shape[1:]), keys.reshape(-1, size))))

    def _rule(self, desired: Array) -> Ruling:
        start, after = (self.goals.achieved(seen) for seen in (self.rollout.view.observation, self.successor))
        achieved, info = jnp.concatenate([start[:1], after]), goal_info(self.goals.spec, self.rollout.transition.extras)
        return self.goals.rule(achieved, desired, jnp.concatenate([info[:1], info]), success_ends=self.pay != "staying")

    @property
    def successor(self) -> tuple[Array, ...]:
        """Next observations. Invalid steps repeat the first, so that the environment sees only its own goals."""
        taken = self.rollout.transition
        return trees.select(taken.valid, taken.successor, tuple(part[:1] for part in taken.successor))

    def pairs(self, ruling: Ruling, real: Ruling, log_ratio: Float[Array, "time episode"] | None) -> Pairs:
        """Every episode under `ruling`'s goal. With no `log_ratio`, the goals are real and every weight is 1."""
        taken, success = self.rollout.transition, ruling.success[1:]
        new, old = jax.tree.map(lambda part: part[1:], (ruling, real))
        reward, terminated = outcomes_under(new, old, taken.reward, taken.terminated)
        if self.pay == "staying":
            reward = success.astype(float)
        else:
            terminated |= success
        # A goal that holds from the start cannot teach how to reach it.
        live = taken.valid & (jnp.cumsum(terminated, axis=0) == terminated) & ~ruling.success[0]
        if self.pay == "arrival":
            steps_left = jnp.arange(len(live), 0, -1)[:, None]
            reward, terminated = jnp.where(success, steps_left, 0.0), terminated | (steps_left == 1)
        weight = live.astype(float)
        if log_ratio is not None:
            per_decision, normalise = self.weighting != "whole-episode", self.weighting != "unnormalised"
            weight = importance_weights(log_ratio, live, per_decision=per_decision, normalise=normalise)
        return Pairs(live, jnp.where(live, reward, 0.0), terminated, success & live, weight)

    def rows(self, pairs: Pairs, goal: Array, count: int, key: PRNGKeyArray) -> tuple[Rows, Rows]:
        """Up to `count` rows for the actor, whose weights are γᵗ·w; and as many for the critic, whose weights are 1."""
        discount = (self.gamma ** jnp.arange(len(pairs.live), dtype=float))[:, None]
        weight, mass, weighted_return = pairs.weight, discount * pairs.weight, jnp.zeros_like(pairs.weight)
        if self.model.critic is None:
            returns = discounted_sums(weight * pairs.reward, jnp.where(pairs.live, self.gamma, 0.0))
            # A step of no weight may still lead to a return, so it must have a chance to be drawn.
            weight = jnp.where(pairs.live, jnp.maximum(weight, _LEAST_WEIGHT), 0.0)
            mass, weighted_return = _shares(mass) + _shares(discount * abs(returns)), returns / (weight + ~pairs.live)
        goals = self.goals.desired(self.goals.aimed_at(goal, self.successor))

        def draw(mass: Array, weight: Array, key: PRNGKeyArray) -> Rows:
            # Few steps are at a goal, and they carry the signal. So they, and the rest of their pairs, are drawn more.
            mass = 2 * _shares(mass) + _shares(mass * pairs.success.any(axis=0)) + _shares(mass * pairs.success)
            step, factor = subsample(mass.ravel(), count, key)
            columns = goals, pairs.reward, pairs.terminated, weight, weighted_return
            goal, reward, terminated, weight, returns = (trees.flat(column)[step] for column in columns)
            return Rows(step, goal, reward, terminated, factor * weight, returns)

        actor_key, critic_key = jax.random.split(key)
        live = pairs.live.astype(float)
        return draw(mass, discount * weight, actor_key), draw(live, live, critic_key)


def _shares(mass: Array) -> Array:
    return mass / jnp.maximum(mass.sum(), jnp.finfo(mass.dtype).tiny)
