"""An environment written in JAX."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxtyping import ArrayLike, PRNGKeyArray, PyTree

from surefoot.errors import SurefootError


class Outcome(NamedTuple):
    """The result of one step. `info` may hold "cost", "is_success" and scalars to log, the same keys at every step."""

    observation: PyTree
    reward: ArrayLike | Mapping[Any, ArrayLike]
    terminated: ArrayLike | Mapping[Any, ArrayLike] = False
    truncated: ArrayLike | Mapping[Any, ArrayLike] = False
    info: Mapping[str, Any] = {}  # A plain dict, so that an Outcome can leave `jit`. Nothing writes to it.


class Env(abc.ABC):
    """A single environment in pure JAX. Surefoot batches it, compiles it and resets it when an episode ends.

    Set `observation_space` and `action_space` to Gymnasium spaces. The state is any tree of arrays. A goal environment
    also has `compute_reward(achieved_goal, desired_goal, info)` and perhaps `compute_terminated`, for a single pair.
    A task family also has `sample_task(key)` and `set_task(task)`. To serve as an estimator's simulator, it has
    `state_of(observation)`.
    """

    observation_space: Any
    action_space: Any
    max_episode_steps: int | None = None
    """Episodes are truncated after this many steps."""
    possible_agents: Sequence[str | int] = ()
    """The agents of a multi-agent environment. Spaces, observations, actions and masks are then dicts by agent. So are
    reward, terminated and truncated, unless one value is meant for all. `info` may hold "team_reward"."""

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        """The first state and observation of an episode."""

    @abc.abstractmethod
    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        """The next state and the step's outcome. It never resets."""

    def action_mask(self, state: PyTree) -> PyTree:
        """Which actions `state` allows, or None where the environment has no masks."""
        return None

    def global_state(self, state: PyTree) -> PyTree:
        """In a team, the arrays that a central critic reads; or None for every agent's observation."""
        return None


def checked_step(env: Env, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
    returned = env.step(state, action, key)
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Outcome)):
        raise SurefootError(
            f"{type(env).__name__}.step must return (state, surefoot.Outcome(observation, reward, terminated))."
        )
    return returned
