"""Sources: the objects that open batches of an environment."""

import abc
import copy
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from surefoot import own_code
from surefoot.envs.family import no_tasks
from surefoot.envs.python.goal_rewards import GoalRewardFn
from surefoot.envs.python.launch import NO_CHANGES, Hire, Launch
from surefoot.envs.python.modifiers import CostFunction
from surefoot.envs.python.states import NoRestartError
from surefoot.envs.simulator import EnvSpec, Simulator
from surefoot.errors import SettingError


@dataclasses.dataclass(frozen=True)
class Need:
    """A request to a source for a simulator."""

    size: int
    workers: int | None = None
    """The number of worker processes. None leaves the choice to the source."""
    steps: int = 0
    """Roughly how many steps it will take, over all environments."""
    exact: bool = False
    """Whether its records keep the environment's own precision."""
    pulse: Callable[[], None] = lambda: None
    hire: Hire | None = None
    """Starts a remote worker. None starts a local process."""
    entropy: tuple[int, ...] = (0,)
    """Seeds the global generators while the environments are being made."""
    watched: bool = False
    """Whether the user's code runs between its steps, and so might change what a worker cannot see."""
    steps_per_call: int = 1
    """How many steps each environment takes at a time."""

    @property
    def seeds(self) -> list[int]:
        return np.random.default_rng(self.entropy).integers(2**32, size=self.size).tolist()


class Source(abc.ABC):
    """A kind of environment, and how to open batches of it. Operations that it does not support raise an error."""

    spec: EnvSpec
    compiled = False
    """Whether it is written in JAX, and steps inside the training program."""
    takes_workers = False
    fixed_size: int | None = None
    """The number of environments, where the user's object fixes it."""
    shared = False
    """Whether every simulator that it opens is the same instance underneath."""
    can_pause = True
    """Whether one environment can pause while the others step."""
    env: Any = None
    """The underlying environment object, if there is just one."""
    factory: Any = None
    python: str | None = None
    """The workers' interpreter, if it is not this one."""

    @abc.abstractmethod
    def open(self, need: Need) -> Simulator: ...

    @abc.abstractmethod
    def goal_reward_fn(self) -> GoalRewardFn:
        """The goal reward function of a goal environment."""

    def vectorised(self, size: int) -> Any:
        """For a source that is `compiled`, a batch that steps inside a program."""
        raise NotImplementedError

    def with_cost(self, cost: CostFunction) -> "Source":
        raise SettingError(
            "A cost function cannot reach inside a vector environment or another interpreter. Give single "
            'environments, or wrap them so that each step has info["cost"].',
            "cost",
        )

    def perturbed(self, share: float, seed: int) -> "Source":
        raise SettingError(
            "perturbation changes environments of its own, and not an instance or a vector environment. Give an id, a "
            "class or a factory of single environments.",
            "perturbation",
        )

    def saving_states(self) -> "Source":
        """The same environments, each of whose observations comes with its state."""
        raise NoRestartError("Give it as an id, a class or a factory of single environments, in this interpreter.")

    def held_to(self, task: Any) -> "Source":
        """The family, restricted to `task`."""
        raise no_tasks("task")

    def tasks(self, numbers: list[int]) -> list[Any]:
        """Each number's task, as `set_task` takes it; or None where the family lives in another interpreter."""
        raise no_tasks("task")

    @property
    def is_local_factory(self) -> bool:
        """Whether `factory` makes single environments in this interpreter."""
        return self.takes_workers and self.python is None


AnySource = TypeVar("AnySource", bound=Source)


def with_spec(source: AnySource, **changes: Any) -> AnySource:
    """`source`, with measured fields of its spec replaced by those that a policy or a saved run depends on."""
    if all(getattr(source.spec, name) == value for name, value in changes.items()):
        return source
    other = copy.copy(source)
    other.spec = dataclasses.replace(source.spec, **changes)
    return other


def module_changes(source: Source) -> bytes:
    """The module-level values that another process must assign, for `source` to behave there as it does here."""
    factory = source.factory or (source.env and (lambda env=source.env: env))
    return Launch(factory, source.python).module_changes() if factory else NO_CHANGES


def with_task(source: Source, task: Any) -> Source:
    """`source` restricted to `task`, or unchanged if that is None."""
    if task is not None and source.spec.tasks is None:
        raise no_tasks("task")
    return source if task is None else source.held_to(task)


def with_cost(source: Source, cost: CostFunction | None) -> Source:
    """`source`, with each step's cost given by `cost`, if there is one."""
    if cost is None:
        return source
    if not own_code.takes(cost, None, None, None, None):
        raise SettingError("cost must be a function of (observation, action, next_observation, info).", "cost")
    return source.with_cost(cost)
