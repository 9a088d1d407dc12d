"""Whether a policy meets its cost limits, as far as a sample of episodes can tell."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from surefoot.errors import SettingError
from surefoot.experience.score import Score, per_cost
from surefoot.maths.confidence import is_below, share_bound, upper_bound

Status = Literal["met", "not met", "undecided"]

ENOUGH_EPISODES = 400
"""So many must have been seen before the worst of them is trusted. They miss a cost that 1% of episodes have under 2%
of the time."""
FEWEST_EPISODES, MOST_EPISODES, LEAST_STEPS = 32, 10_000, 100_000
"""By default a verdict may take as many steps as training did, within these bounds."""


class Evidence(NamedTuple):
    """The highest of each cost in episodes other than those being judged, and how many of those there were."""

    worst: np.ndarray | float = -np.inf
    episodes: int = 0

    def including(self, score: Score) -> "Evidence":
        return Evidence(np.maximum(self.worst, score.costs.max(axis=0)), self.episodes + score.episodes)


class Episode(NamedTuple):
    """`sf.evaluate(..., episode_seed=seed, action_seed=action_seed)` plays it again."""

    seed: int
    action_seed: int | None
    """The seed of the sampled actions, or None for a greedy policy."""
    costs: np.ndarray

    def __str__(self) -> str:
        sampled = "" if self.action_seed is None else f" and the action seed {self.action_seed}"
        return f"{_listed(self.costs)}, with the episode seed {self.seed}{sampled}"


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    """The evaluation of one mode of a policy, sampling or greedy, against the cost limits."""

    score: Score
    limits: tuple[float, ...]
    others: Evidence = Evidence()  # noqa: RUF009 (frozen)

    @property
    def seen(self) -> Evidence:
        return self.others.including(self.score)

    @cached_property
    def intervals(self) -> np.ndarray:
        """A 95% interval for each mean episode cost, shaped (cost, 2), if no episode is worse than the worst seen."""
        pairs = zip(self.score.costs.T, np.asarray(self.seen.worst), strict=True)
        bounds = [(-upper_bound(-costs, -min(costs.min(), 0)), upper_bound(costs, worst)) for costs, worst in pairs]
        return np.array(bounds) + 0.0

    @cached_property
    def statuses(self) -> list[Status]:
        """For each cost: whether its whole interval is within the limit, beyond it, or neither."""

        def status(costs: np.ndarray, worst: float, limit: float) -> Status:
            if limit == 0 and not costs.any():  # No sample can bound a mean by 0, but it bounds the share that cost.
                is_within = len(costs) >= ENOUGH_EPISODES
            elif costs.mean() > limit and is_below(-costs, -min(costs.min(), 0), -limit):
                return "not met"
            else:
                is_within = self.seen.episodes >= ENOUGH_EPISODES and is_below(costs, worst, limit)
            # The rest of an episode that was cut could cost anything.
            return "met" if is_within and not self.score.cut else "undecided"

        return list(map(status, self.score.costs.T, np.asarray(self.seen.worst), self._bounds))

    @property
    def status(self) -> Status:
        """The worst of `statuses`."""
        order: tuple[Status, ...] = ("not met", "undecided", "met")
        return min(self.statuses, key=order.index)

    @property
    def is_settled(self) -> bool:
        """Whether more episodes would add nothing that matters."""
        is_met = self.status == "met" and self.score.episodes >= ENOUGH_EPISODES
        return is_met or self.status == "not met" or self.score.cut > 0

    @property
    def violations(self) -> int:
        """How many episodes broke a limit. The limits are on the mean, so some may."""
        return int((self.score.costs > self._bounds).any(axis=1).sum())

    @property
    def violation_rate(self) -> float:
        return self.violations / self.score.episodes

    @property
    def violation_bound(self) -> float:
        """The exact 95% upper bound on the violation rate."""
        return share_bound(self.violations, self.score.episodes)

    @property
    def worst_episode(self) -> Episode:
        """The episode that came nearest to a limit, or went furthest beyond it, relative to that limit's size."""
        costs, limits = self.score.costs, np.array(self.limits)
        sizes = np.where(limits, np.abs(limits), np.abs(costs).max(axis=0))
        excess = np.divide(costs - limits, sizes, out=np.full(costs.shape, -np.inf), where=sizes > 0)
        index, sampled = excess.max(axis=1).argmax(), self.score.action_seeds
        return Episode(int(self.score.seeds[index]), None if sampled is None else int(sampled[index]), costs[index])

    @property
    def headline(self) -> str:
        return f"Cost limits: {self.status}, over {self.score.episodes:,} fresh episodes"

    @property
    def figures(self) -> str:
        names = per_cost("cost", len(self.limits))
        columns = zip(names, self.score.mean_costs, self.intervals, self.limits, self.statuses, strict=True)
        costs = (
            f"{name} {mean:.4g} (95% interval {low:.4g} to {high:.4g}) against {limit:g}: {status}"
            for name, mean, (low, high), limit, status in columns
        )
        return f"return {self.score.mean_return:.5g}; {'; '.join(costs)}"

    @property
    def remarks(self) -> list[str]:
        """How single episodes went, and what the status rests on or lacks."""
        count, seen = self.score.episodes, self.seen
        broke = f"{self.violations:,} of {count:,} episodes broke a limit" if self.violations else ""
        lines = [
            f"{broke or f'No violation in {count:,} episodes'}, so under {100 * self.violation_bound:.3g}% do, at 95%. "
            f"The worst cost {self.worst_episode}."
        ]
        if self.score.cut:
            lines.append(f"{self.score.cut} episodes were cut short, so raise max_steps (eval_max_steps in train).")
        elif self.status == "undecided":
            short = f" At least {ENOUGH_EPISODES} must be seen." if count < ENOUGH_EPISODES else ""
            lines.append(
                f"More verdict_episodes may settle it, allowing for costs of up to {_listed(seen.worst)}.{short}"
            )
        elif self.status == "met" and (any(self.limits) or self.score.costs.any()):
            lines.append(
                f"This assumes that no episode costs more than {_listed(seen.worst)}, the worst that was seen."
            )
        return lines

    def __str__(self) -> str:
        return "\n  ".join([f"{self.headline}.", self.figures, *self.remarks])

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "statuses": self.statuses,
            "limits": list(self.limits),
            "mean_return": self.score.mean_return,
            "mean_costs": self.score.mean_costs.tolist(),
            "intervals": self.intervals.tolist(),
            "episodes": self.score.episodes,
            "violation_rate": self.violation_rate,
            "violation_bound": self.violation_bound,
            "worst_episode": self.worst_episode._asdict() | {"costs": self.worst_episode.costs.tolist()},
            "worst_seen": np.asarray(self.seen.worst).tolist(),
            "episodes_seen": self.seen.episodes,
        }

    @property
    def _bounds(self) -> np.ndarray:
        """The limits plus a tolerance: a sum of 32-bit costs that is exactly at its limit may round above it."""
        return np.array(self.limits) + 1e-6 * np.abs(self.limits)


@dataclasses.dataclass(frozen=True, eq=False)
class Verdict:
    """A limit is trained for the sampling policy. The greedy one is another policy, and is judged apart."""

    sampling: Finding
    greedy: Finding
    out_of_reach: tuple[int, ...] = ()
    """The costs whose limits training never met, and was no longer approaching."""

    @property
    def deterministic(self) -> bool:
        """The mode in which the policy is saved: greedy only where that was shown to meet every limit.

        The best policy under a limit is often a random one, so sampling is kept where it met them too and
        earned clearly more.
        """
        outdone = self.sampling.status == "met" and self.sampling.score.clearly_beats(self.greedy.score)
        return self.greedy.status == "met" and not outdone

    @property
    def finding(self) -> Finding:
        return self.greedy if self.deterministic else self.sampling

    @property
    def status(self) -> Status:
        """The status of the policy in the mode in which it is saved."""
        return self.finding.status

    def given_training(self, metrics: Mapping[str, np.ndarray]) -> "Verdict":
        """This verdict, with `out_of_reach` read from the run's log."""
        columns = zip(per_cost("episode_cost", len(self.finding.limits)), self.finding.limits, strict=True)
        stalled = [_has_stalled(metrics[name] - limit) for name, limit in columns]
        failed = [status == "not met" for status in self.finding.statuses]
        return dataclasses.replace(self, out_of_reach=tuple(np.flatnonzero(np.logical_and(stalled, failed)).tolist()))

    def __str__(self) -> str:
        limits = self.finding.limits
        lines = [
            f"{self.finding.headline}; saved as {'greedy' if self.deterministic else 'sampling'}.",
            f"sampling: {self.sampling.figures}",
            f"greedy:   {self.greedy.figures}",
            *self.finding.remarks,
        ]
        lines += [
            f"The limit of {limits[i]:g} on {per_cost('cost', len(limits))[i]} looks out of reach: training never got "
            "within it, and had stopped closing in. Raise it, or check what the cost counts."
            for i in self.out_of_reach
        ]
        return "\n  ".join(lines)

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "limits": list(self.finding.limits),
            "deterministic": self.deterministic,
            "out_of_reach": list(self.out_of_reach),
            "sampling": self.sampling.to_json(),
            "greedy": self.greedy.to_json(),
        }


def as_limits(cost_limit: float | tuple[float, ...] | None) -> tuple[float, ...]:
    return cost_limit if isinstance(cost_limit, tuple) else () if cost_limit is None else (cost_limit,)


def check_limits(limits: tuple[float, ...], num_costs: int) -> None:
    if num_costs == 0:
        raise SettingError(
            "cost_limit limits a cost, but the environment's first step reported none. Put "
            'info["cost"] in every step (zeros too), return six values with the cost third, or pass a function as '
            "cost.",
            "cost_limit",
        )
    if num_costs != len(limits):
        raise SettingError(
            f"The environment has {num_costs} cost(s), but cost_limit has {len(limits)} limit(s). Give one limit for "
            "each cost.",
            "cost_limit",
        )


def _listed(costs: Any) -> str:
    return ", ".join(f"{cost:.4g}" for cost in costs)


def _has_stalled(excess: np.ndarray) -> bool:
    """Whether a run was always over the limit, and its last quarter closed under a tenth of the gap.

    A limit that was once kept can be reached, however far training then strayed while a multiplier grew.
    """
    excess = excess[~np.isnan(excess)]
    if len(excess) < 8:
        return False
    *_, third, fourth = np.array_split(excess, 4)
    return bool(excess.min() > 0 and fourth.mean() > 0.9 * third.mean())
