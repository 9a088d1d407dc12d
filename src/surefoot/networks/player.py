"""A stateful policy, which carries its hidden state from step to step."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from surefoot.errors import SurefootError
from surefoot.networks.model import AbstractModel, PreviousStep

if TYPE_CHECKING:
    from surefoot.networks.policy import Policy


class Belief(NamedTuple):
    """A Gaussian over the latent task."""

    mean: np.ndarray
    std: np.ndarray


class Player:
    """A policy with its hidden state, for one trial."""

    def __init__(self, policy: "Policy", random: np.random.Generator) -> None:
        self._policy, self._random = policy, random
        self._memory: Any = None
        self._batch: tuple[int, ...] = ()

    def reset(self) -> None:
        """Clear the hidden state, for a new trial."""
        self._memory = None

    def act(
        self,
        observation: Any,
        reward: Any = None,
        *,
        final_observation: Any = None,
        deterministic: bool | None = None,
        action_mask: Any = None,
        task: Any = None,
        belief: Any = None,
    ) -> Any:
        """The next action. `reward` is what the last one earned; only policies that infer their task need it.

        A `final_observation` says that an episode has just ended there, and that `observation` begins the next.
        An oracle needs the `task`, as `describe_task` gives it, or the exact `belief`.
        """
        policy, ended = self._policy, final_observation is not None
        if not policy.model.reads_previous_step:
            memory = None if ended else self._memory
            action, self._memory = policy._act(observation, deterministic, action_mask, memory, self._random)
            return action
        successor, batch = policy._read(final_observation if ended else observation)
        if self._memory is not None and batch != self._batch:
            raise SurefootError(f"This actor began with observations in a batch of {self._batch}, not {batch}.")
        rows, previous = len(successor[0]), None
        if self._memory is not None:
            previous = PreviousStep(_rewards(policy.model, reward, rows), successor, np.full(rows, ended))
        told = {"previous": previous, "hints": _hints(policy.model, rows, task=task, belief=belief)}
        action, self._memory = policy._act(observation, deterministic, action_mask, self._memory, self._random, **told)
        self._batch = batch
        return action

    @property
    def belief(self) -> Belief:
        """The belief over the task when it last acted."""
        belief = self._policy.model.belief(self._memory)
        return Belief(*(np.asarray(part).reshape(*self._batch, -1) for part in (belief.mean, np.exp(belief.log_std))))

    def expected_reward(self, next_observation: Any) -> np.ndarray:
        """The reward that the belief's mean predicts for arriving at an observation, or at each of a batch.

        With a binary reward loss, it is the chance of a reward of 1.
        """
        model, (parts, batch) = self._policy.model, self._policy._read(next_observation)
        return np.asarray(model.expected_reward(model.belief(self._memory), parts)).reshape(*self._batch, *batch)


def _rewards(model: AbstractModel, given: Any, rows: int) -> np.ndarray:
    if given is None and model.reads_rewards:
        raise SurefootError(
            "This policy infers its task, so after the first step it needs the reward that its last action earned. "
            "Pass it: act(observation, reward)."
        )
    return _numbers(0.0 if given is None else given, "reward", rows, 1)[:, 0]


def _hints(model: AbstractModel, rows: int, **given: Any) -> np.ndarray | None:
    assert model.spec.tasks is not None
    hints = np.zeros((rows, model.spec.hint_size), np.float32)
    for name in model.hints_read:
        if given[name] is None:
            raise SurefootError(f"This policy is an oracle, which is told the {name}. Pass it: act(..., {name}=...).")
        own = model.spec.tasks.split(hints)[name]
        own[...] = _numbers(given[name], name, *own.shape)
    return hints if model.hints_read else None


def _numbers(given: Any, name: str, rows: int, size: int) -> np.ndarray:
    try:
        numbers = np.broadcast_to(np.asarray(given, np.float32).reshape(-1, size), (rows, size))
    except (TypeError, ValueError):
        numbers = None
    if numbers is None or not np.isfinite(numbers).all():
        raise SurefootError(f"The {name} must be {size} finite number(s) for each observation, but it is {given!r}.")
    return numbers
