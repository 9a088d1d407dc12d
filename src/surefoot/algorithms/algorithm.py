"""What the training loop asks of an algorithm."""

import abc
import dataclasses
from typing import Any, ClassVar, Protocol

import equinox as eqx
from jaxtyping import ArrayLike, PRNGKeyArray

from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Source
from surefoot.experience.score import Score
from surefoot.experience.tally import Tally
from surefoot.experience.verdict import Verdict
from surefoot.networks.policy import Policy
from surefoot.settings import Settings


class Metrics(eqx.Module):
    """What one update reports. Each of `values` is one number and becomes a column; one that is not finite stops
    the run as a failure, and `stop` ends it as a success."""

    tally: Tally
    values: dict[str, ArrayLike] = eqx.field(default_factory=dict)
    stop: ArrayLike = False
    blank: dict[str, ArrayLike] = eqx.field(default_factory=dict)
    """For any of `values`, whether this update had nothing to measure, so that its cell is left empty."""
    warming_up: ArrayLike = False
    """Whether it was cheaper than those to come, and so stays out of the steady rate."""


class Evaluate(Protocol):
    """Plays fresh episodes: as many as the user asked for, unless `episodes` says otherwise.

    Each `stream` has episodes of its own, so a final judgement can avoid those by which a policy was chosen.
    """

    source: Source
    """The environment that it plays in."""
    episodes: int

    def __call__(self, policy: Policy, episodes: int | None = None, *, stream: str = "") -> Score: ...

    def adapted(self, policy: Policy) -> Score:
        """The same with a new task in place of each episode, once the policy has adapted as it was taught to."""


@dataclasses.dataclass(frozen=True)
class Judgement:
    """A policy in the mode in which it should be saved, and how good it is."""

    policy: Policy
    score: Score
    merit: float | None
    """Higher is better. None keeps the policy from being the run's best."""
    verdict: Verdict | None = None


class Algorithm(Settings):
    """Settings, and `init` and `step`. Whatever changes lives in the state, which is a tree of arrays."""

    for_teams: ClassVar[bool] = False
    """Whether it trains a team of agents, and not one."""
    for_tasks: ClassVar[bool] = False
    """Whether it needs a family of tasks."""

    @abc.abstractmethod
    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> Any:
        """The first state. `horizon` is the number of steps over which schedules run. It is compiled."""

    @abc.abstractmethod
    def step(self, envs: Envs, state: Any) -> tuple[Any, Metrics]:
        """Collect experience and learn from it, once. It is compiled."""

    @abc.abstractmethod
    def policy(self, state: Any) -> Policy:
        """The policy that `state` holds."""

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        """Why the algorithm cannot serve an environment, to follow its name in a sentence; or None if it can."""
        return None

    def prepare(self, envs: Envs) -> None:
        """Work on the host before anything is compiled, such as checking the environment."""

    def default_num_envs(self, spec: EnvSpec) -> int:
        """How many copies of the environment to run, unless the user says."""
        return 16

    def limits(self) -> dict[str, float]:
        """The limit on each logged column that has one, for the progress bar."""
        return {}

    def judge(self, policy: Policy, evaluate: Evaluate, *, final: bool) -> Judgement:
        """Score a policy, during training or at its end."""
        score = evaluate(policy)
        return Judgement(policy, score, score.mean_return)
