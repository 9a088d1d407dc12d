"""Goal environments in compiled code: where the goals are in an observation, and their rewards."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import ACHIEVED, DESIRED, EnvSpec
from surefoot.envs.spaces import Space


class Ruling(NamedTuple):
    """The reward, success and termination for a pair of achieved and desired goals."""

    reward: Float[Array, "*batch"]
    success: Bool[Array, "*batch"]
    """Whether the reward is at least that for achieving the desired goal exactly."""
    terminated: Bool[Array, "*batch"]


def goal_refusal(observations: Space) -> str | None:
    """Why this is not a goal environment, worded to follow an algorithm's name; or None if it is one."""
    shapes = {leaf.path: leaf.shape for leaf in observations.leaves}
    achieved, desired = shapes.get((ACHIEVED,)), shapes.get((DESIRED,))
    if achieved is None or desired is None:
        return (
            f"learns in hindsight, which needs a goal environment: a Dict observation with one array under each of "
            f"{ACHIEVED!r} and {DESIRED!r}, and a method compute_reward. This one's observation is {observations}."
        )
    if achieved != desired:
        return f"puts achieved goals in place of desired ones, but their shapes are {achieved} and {desired}."
    return None


def goal_index(observations: Space, key: str) -> int:
    return [leaf.path for leaf in observations.leaves].index((key,))


def goal_info(spec: EnvSpec, extras: Any) -> Any:
    """The columns of `extras` that hindsight relabelling needs: success, and then `spec.reward_info`."""
    return extras[..., np.array([0, *range(1 + len(spec.log_info), len(spec.extras))])]


def subtractable_goals(observations: Space) -> tuple[int, int] | None:
    """The leaf indices of the desired and the achieved goal, or None if their difference would be meaningless."""
    numeric = {
        leaf.path: i
        for i, leaf in enumerate(observations.leaves)
        if leaf.kind in ("Box", "MultiBinary") and not leaf.is_image
    }
    if goal_refusal(observations) or not {(DESIRED,), (ACHIEVED,)} <= numeric.keys():
        return None
    return numeric[DESIRED,], numeric[ACHIEVED,]


@dataclasses.dataclass(frozen=True)
class Goals:
    spec: EnvSpec
    goal_reward_fn: Callable[[Array, Array, Array], Float[Array, "3 row"]]
    """A `GoalRewardFn` that can be traced."""

    def achieved(self, observation: Leaves) -> Array:
        return observation[self.index(ACHIEVED)]

    def desired(self, observation: Leaves) -> Array:
        return observation[self.index(DESIRED)]

    def aimed_at(self, goal: Array, observation: Leaves) -> Leaves:
        """The observation with another desired goal, which may be one for all rows."""
        at = self.index(DESIRED)
        goal = jnp.broadcast_to(goal, observation[at].shape).astype(observation[at].dtype)
        return *observation[:at], goal, *observation[at + 1 :]

    def rule(self, achieved: Array, desired: Array, info: Array, *, success_ends: bool = True) -> Ruling:
        """Evaluate unnormalised goal pairs, given their steps' `goal_info`. Batch axes broadcast.

        Python environments take one such call at a time. `success_ends` says whether success terminates an episode,
        where the environment has no `compute_terminated`.
        """
        shape = self.spec.observations.leaves[self.index(DESIRED)].shape
        achieved, desired = jnp.broadcast_arrays(achieved, desired)
        batch = achieved.shape[: achieved.ndim - len(shape)]
        read = jnp.broadcast_to(info, (*batch, info.shape[-1]))[..., 1:].reshape(math.prod(batch), info.shape[-1] - 1)
        answers = self.goal_reward_fn(achieved.reshape(-1, *shape), desired.reshape(-1, *shape), read)
        reward, at_the_goal, ends = answers.reshape(3, *batch)
        success = reward >= at_the_goal
        return Ruling(reward, success, jnp.where(jnp.isnan(ends), success & success_ends, ends == 1))

    def index(self, key: str) -> int:
        return goal_index(self.spec.observations, key)
