"""The interface between an algorithm and the training loop."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Source
from surefoot.experience.score import Score
from surefoot.experience.tally import Tally
from surefoot.networks.model import AbstractModel
from surefoot.networks.policy import Policy
from surefoot.settings import Settings
from surefoot.updates.limits import Limits
from surefoot.updates.multipliers import LagrangeState

if TYPE_CHECKING:
    from surefoot.algorithms.off_policy.driver import ReplayDriver
    from surefoot.algorithms.on_policy.driver import RolloutDriver

_EASING = 3
"""After a controller's start, the actor takes this many times as long to reach its full steps as it stood still."""


class Metrics(eqx.Module):
    """What one update reports. Each of `values` is one number and becomes a column; one that is not finite stops
    the run as a failure, and `stop` ends it as a success."""

    tally: Tally
    values: dict[str, ArrayLike] = eqx.field(default_factory=dict)
    stop: ArrayLike = False
    blank: dict[str, ArrayLike] = eqx.field(default_factory=dict)
    """For any of `values`, whether this update had nothing to measure, so that its cell is left empty."""
    warming_up: ArrayLike = False
    """Whether this was a warm-up update, which is cheaper and so is left out of the steady-state speed."""


class Evaluate(Protocol):
    """Evaluates a policy on as many fresh episodes as the user asked for."""

    source: Source
    """The evaluation environment."""
    episodes: int

    def __call__(self, policy: Policy) -> Score: ...

    def adapted(self, policy: Policy) -> Score:
        """Evaluate with a new task in place of each episode, after the policy has adapted to that task."""


class Algorithm(Settings):
    """Settings, and `init` and `step`. Whatever changes lives in the state, which is a tree of arrays."""

    for_teams: ClassVar[bool] = False
    """Whether it needs a team of agents."""
    takes_teams: ClassVar[bool] = False
    """Whether it trains a team as well as a single agent."""
    offline: ClassVar[bool] = False
    """Whether it learns from logged data alone, and steps no environment."""
    reads_logged_rewards: ClassVar[bool] = True
    for_tasks: ClassVar[bool] = False
    """Whether it needs a family of tasks."""
    most_kept: ClassVar[float] = 1.0
    """After a controller's start, the largest share of a step's change to the policy that is kept."""

    @property
    def needs_episode_room(self) -> bool:
        """Whether to measure `spec.episode_room` before training, where there is no time limit."""
        return False

    @property
    def has_short_steps(self) -> bool:
        """Whether a `step` does so little that it is worth a longer compilation to launch it more quickly."""
        return False

    @property
    def reads_team_state(self) -> bool:
        """Whether a team's observations should come with its global state, as their hints, if it has one."""
        return False

    @property
    def takes_data(self) -> bool:
        """Whether its state has a `Logged` table of `spec.logged_steps`, which the run fills."""
        return False

    @abc.abstractmethod
    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> Any:
        """The initial state. `horizon` is the number of steps over which schedules run. It is compiled."""

    @abc.abstractmethod
    def step(self, envs: Envs, state: Any) -> tuple[Any, Metrics]:
        """Collect experience and learn from it, once. It is compiled."""

    @abc.abstractmethod
    def policy(self, state: Any) -> Policy:
        """The policy that `state` holds."""

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        """Why the algorithm does not support an environment, worded to follow its name; or None if it does."""
        return None

    def with_defaults_for(self, spec: EnvSpec) -> Self:
        """These settings, with those filled in whose defaults depend on the environment. A run records the result."""
        return self

    def prepare(self, envs: Envs) -> None:
        """Work on the host before anything is compiled, such as checking the environment."""

    def with_data(self, state: Any) -> Any:
        """The initial state, with whatever it takes from its table of logged steps, once that is filled."""
        return state

    def critic_warmup_steps(self, spec: EnvSpec) -> int:
        """The steps that its critics need before they can guide an actor that has imitated a controller."""
        return 0

    def policy_parts(self, state: Any) -> tuple[Any, ...]:
        """The nodes of a state that stand still during those steps. Multipliers do, or they would wind up."""
        (model,) = trees.find(state, AbstractModel)
        return model.actor, model.normaliser, *trees.find(state, LagrangeState)

    def held_back(self, spec: EnvSpec, before: Any, after: Any) -> Any:
        """`after` a step from a controller's start, in which at first only the critics learn.

        Then ever more of the policy's change is kept. In any other run it is `after` itself.
        """
        if not (spec.starts_from_controller and (still := self.critic_warmup_steps(spec))):
            return after
        steps = next(env for env in trees.find(before, EnvState) if env.name == "train").total_steps
        share = jnp.clip((steps - still) / (_EASING * still), 0, 1) * self.most_kept

        def between(old: Array, new: Array) -> Array:
            if not eqx.is_inexact_array(new):
                return jnp.where(share > 0, new, old)
            return jnp.where(share < 1, old + share * (new - old), new).astype(new.dtype)

        return eqx.tree_at(self.policy_parts, after, jax.tree.map(between, *map(self.policy_parts, (before, after))))

    def default_num_envs(self, spec: EnvSpec) -> int:
        """The default number of parallel environments."""
        return 16

    @property
    def limits(self) -> Limits:
        return Limits()

    @property
    def rollout_driver(self) -> "RolloutDriver | None":
        """The on-policy driver, if any. It lets `collect` and `learn` run separately, as on several devices."""
        return None

    @property
    def replay_driver(self) -> "ReplayDriver | None":
        """The off-policy driver, if any. It lets other processes collect experience and hold the replay buffer."""
        return None

    def stays_compiled(self, source: Source) -> bool:
        """Whether its steps in that environment call no Python, so that many seeds can be vectorised."""
        return source.compiled

    def score(self, policy: Policy, evaluate: Evaluate) -> Score:
        """Evaluate a policy, during training or at its end."""
        return evaluate(policy)
