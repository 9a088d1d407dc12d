"""Tracking the best policy of a run, which need not be its last."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot.errors import SurefootError
from surefoot.experience.score import Score
from surefoot.networks.policy import Policy
from surefoot.storage.folder import RunFolder
from surefoot.storage.outputs import BEST, CANDIDATE
from surefoot.storage.policy_file import load, read_policy
from surefoot.storage.rows import Row

LOOKS = 20
"""How many policies of a run are considered, where it has no evaluations."""
_CLEARLY = 0.1
"""The margin by which a candidate must beat the run's end, as a fraction of the range of the run's returns."""


class Best(NamedTuple):
    """A policy, the step at which it was taken, and its mean return if that is known."""

    policy: Policy
    steps: int
    mean_return: float | None


class Held(NamedTuple):
    """Like `Best`, but the policy is built or loaded only when it is needed."""

    policy: Callable[[], Policy]
    steps: int
    merit: float | None


class BestPolicyTracker:
    """Holds the `best` policy that has been scored, and a `candidate` that has yet to be.

    With cost limits, only a policy that a verdict has passed can be the best.
    """

    def __init__(self, folder: RunFolder | None, limits: dict[str, float], own_networks: dict[str, Any]) -> None:
        self._folder, self._limits, self._own_networks = folder, limits, own_networks
        self.best: Held | None = None
        self.candidate: Held | None = None
        self._saved_candidate: Held | None = None
        self._rows: list[Row] = []
        self._returns: list[float] = []
        self._last_look: Held | None = None

    def begin(self) -> None:
        """Load the best policy and the candidate that an earlier part of the run saved."""
        self.best, self.candidate = self._read(BEST), self._read(CANDIDATE)
        self._saved_candidate = self.candidate
        if self._limits and self.best and (policy := self.best.policy()).verdict is None:  # Format 1 gave it none.
            self.propose(self.best._replace(policy=lambda: policy))
            self.best = None

    def note(self, rows: Sequence[Row]) -> None:
        self._rows += [row for row in rows if not math.isnan(row["episode_return"])]

    def look(self, policy: Callable[[], Policy], steps: int) -> None:
        """Rate the previous snapshot by the worse of the training returns before and after it, and take a new one."""
        if not self._rows:
            return
        weights, names = [row["episodes"] for row in self._rows], ["episode_return", *self._limits]
        mean_return, *costs = np.average([[row[name] for name in names] for row in self._rows], 0, weights).tolist()
        is_within = all(cost <= limit for cost, limit in zip(costs, self._limits.values(), strict=True))
        before, self._rows = self._last_look, []
        if before and before.merit is not None and is_within:
            self.propose(before._replace(merit=min(before.merit, mean_return)))
        self._returns.append(mean_return)
        self._last_look = Held(functools.cache(policy), steps, mean_return if is_within else None)

    def consider(self, policy: Policy, steps: int, score: Score) -> None:
        """Consider a policy that has just been evaluated during training."""
        self._returns.append(score.mean_return)
        if not self._limits:
            self.offer(policy, steps, score.mean_return)
        elif seems_within(score, tuple(self._limits.values())):
            self.propose(Held(lambda: policy, steps, score.mean_return))

    def propose(self, held: Held) -> None:
        if self.candidate is None or (held.merit or 0) >= (self.candidate.merit or 0):
            self.candidate = held

    def offer(self, policy: Policy, steps: int, merit: float | None) -> None:
        """Keep a policy that is at least as good as the best so far. One that was not scored gives way to any other."""
        if self.best is None or self.best.merit is None or (merit is not None and merit >= self.best.merit):
            self.best = Held(lambda: policy, steps, merit)
            if self._folder:
                self._folder.write_policy(BEST, policy, steps, merit=merit)

    @property
    def has_promise(self) -> bool:
        """Whether the candidate seemed enough better than the run's end to be worth evaluating."""
        if not (self.candidate and self.candidate.merit is not None):
            return False
        return not self._returns or self.candidate.merit - self._returns[-1] > _CLEARLY * np.ptp(self._returns)

    def save(self) -> None:
        if self._folder and (held := self.candidate) and held is not self._saved_candidate:
            self._folder.write_policy(CANDIDATE, held.policy(), held.steps, merit=held.merit)
            self._saved_candidate = held

    def end(self) -> Best | None:
        self.candidate = None
        if self._folder:
            self._folder.write_text(CANDIDATE, None)
        return self.best and Best(self.best.policy(), *self.best[1:])

    def _read(self, name: str) -> Held | None:
        if self._folder:
            with contextlib.suppress(SurefootError):  # The file may not exist.
                header, path = read_policy(self._folder.root / name)[0], self._folder.root / name
                return Held(lambda: load(path, **self._own_networks), header["steps"], header["merit"])
        return None


def seems_within(score: Score, limits: tuple[float, ...]) -> bool:
    """Whether mean costs are a standard error below their limits. It is no verdict, but shows where to ask for one."""
    return bool(np.all(score.mean_costs + score.costs.std(axis=0) / np.sqrt(score.episodes) <= limits))
