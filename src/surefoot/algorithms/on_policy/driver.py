"""The on-policy step: collect a rollout, and hand it to the algorithm's `update`."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Protocol

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from surefoot import trees
from surefoot.algorithms.algorithm import Metrics
from surefoot.envs.envs import Envs
from surefoot.envs.sources import Source
from surefoot.errors import SettingError
from surefoot.experience.by_agent import with_team_state
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.experience.tally import Tally
from surefoot.experience.verdict import check_limits
from surefoot.networks.normaliser import blind
from surefoot.updates.policy_gradient import Learner
from surefoot.updates.schedule import Schedule

if TYPE_CHECKING:
    from surefoot.algorithms.on_policy.base import AbstractOnPolicy


class OnPolicyState(eqx.Module):
    learner: Learner = eqx.field(metadata=trees.stored_as(""))
    stream: Stream = eqx.field(metadata=trees.stored_as(""))
    schedule: Schedule
    key: PRNGKeyArray

    @staticmethod
    def start(
        envs: Envs, init_learner: Callable[[PRNGKeyArray], Learner], schedule: Schedule, key: PRNGKeyArray
    ) -> "OnPolicyState":
        learner_key, env_key, key = jax.random.split(key, 3)
        learner = blind(init_learner(learner_key))
        return OnPolicyState(learner, Stream.start(envs.batch(), learner.model, env_key), schedule, key)


class Driver(Protocol):
    """Implements the `Algorithm` methods of these names. `splittable` is itself, if collection can run separately."""

    @property
    def splittable(self) -> "RolloutDriver | None": ...

    def stays_compiled(self, source: Source) -> bool: ...

    def prepare(self, envs: Envs) -> None: ...

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OnPolicyState: ...

    def step(self, envs: Envs, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]: ...


@dataclasses.dataclass(frozen=True)
class RolloutDriver:
    algorithm: "AbstractOnPolicy"

    @property
    def splittable(self) -> "RolloutDriver":
        return self

    def stays_compiled(self, source: Source) -> bool:
        return source.compiled

    def prepare(self, envs: Envs) -> None:
        if self.algorithm.limits.costs:
            check_limits(self.algorithm.limits.costs, envs.spec.num_costs)

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OnPolicyState:
        algorithm = self.algorithm
        return OnPolicyState.start(
            envs, partial(algorithm.init_learner, envs), Schedule(horizon, algorithm.schedule), key
        )

    def step(self, envs: Envs, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]:
        return self.learn(state, *self.collect(envs, state))

    def collect(self, envs: Envs, state: OnPolicyState) -> tuple[Stream, Rollout]:
        (steps, room), key = self.algorithm.rollout_steps(envs), jax.random.split(state.key, 3)[0]
        return collect(envs.batch(), state.learner.model, state.stream, steps, key, finish_within=room)

    def learn(self, state: OnPolicyState, stream: Stream, rollout: Rollout) -> tuple[OnPolicyState, Metrics]:
        """The learning half of a step, on the result of `collect`."""
        _, update_key, key = jax.random.split(state.key, 3)
        decay, rollout = state.schedule(state.stream.env.total_steps), with_team_state(rollout)
        learner, values = self.algorithm.update(state.learner.primed(rollout), rollout, decay=decay, key=update_key)
        return OnPolicyState(learner, stream, state.schedule, key), Metrics(Tally.of(rollout.transition), {**values})


def room_to_finish(envs: Envs) -> int:
    """The steps to reserve for finishing an episode. A longer one is cut, and continues in the next rollout."""
    if not envs.can_pause and envs.num_envs > 1:
        raise SettingError(
            "Whole episodes (also used by critic=False and episodic=True) need environments that can wait, "
            "which those of a vector environment cannot. Pass an id, a class or a factory of single environments.",
            "whole_episodes",
        )
    return envs.spec.assumed_episode_steps
