"""Whether a policy keeps its cost limits, as far as a sample of episodes can tell."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from scipy import special

from surefoot.experience.score import Score, per_cost

Status = Literal["met", "not met", "undecided"]


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    """One way of acting, held against the limits."""

    score: Score
    limits: tuple[float, ...]

    @property
    def intervals(self) -> np.ndarray:
        """Student's 95% interval for each mean episode cost, shaped (cost, 2). One episode gives no bounds."""
        count, half = self.score.episodes, np.inf
        if count > 1:
            half = special.stdtrit(count - 1, 0.975) * self.score.costs.std(axis=0, ddof=1) / np.sqrt(count)
        return np.stack([self.score.mean_costs - half, self.score.mean_costs + half], axis=1)

    @property
    def statuses(self) -> list[Status]:
        """For each cost: whether its whole interval is within the limit, beyond it, or neither."""
        # Costs are summed from 32-bit steps, so a total that is exactly at its limit may be a rounding above it.
        limits = np.array(self.limits) + 1e-6 * np.abs(self.limits)
        pairs = zip(self.intervals, limits, strict=True)
        within: Status = "undecided" if self.score.cut else "met"  # The rest of a cut episode could cost anything.
        return [within if high <= limit else "not met" if low > limit else "undecided" for (low, high), limit in pairs]

    @property
    def status(self) -> Status:
        """The worst of `statuses`."""
        order: tuple[Status, ...] = ("not met", "undecided", "met")
        return min(self.statuses, key=order.index)

    def __str__(self) -> str:
        names = per_cost("cost", len(self.limits))
        columns = zip(names, self.score.mean_costs, self.intervals, self.limits, self.statuses, strict=True)
        costs = (
            f"{name} {mean:.4g} (95% interval {low:.4g} to {high:.4g}) against {limit:g}: {status}"
            for name, mean, (low, high), limit, status in columns
        )
        cut = f"; {self.score.cut} episodes were cut short, so raise eval_max_steps" if self.score.cut else ""
        return f"return {self.score.mean_return:.5g}; {'; '.join(costs)}{cut}"

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "statuses": self.statuses,
            "mean_return": self.score.mean_return,
            "mean_costs": self.score.mean_costs.tolist(),
            "intervals": self.intervals.tolist(),
            "episodes": self.score.episodes,
        }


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
        earned clearly more: by two standard errors.
        """
        sampled, greedy = self.sampling.score.returns, self.greedy.score.returns
        error = np.sqrt(sampled.var() / len(sampled) + greedy.var() / len(greedy))
        outdone = self.sampling.status == "met" and sampled.mean() - greedy.mean() > 2 * error
        return self.greedy.status == "met" and not outdone

    @property
    def finding(self) -> Finding:
        return self.greedy if self.deterministic else self.sampling

    @property
    def status(self) -> Status:
        """Of the policy as it is saved."""
        return self.finding.status

    def given_training(self, metrics: Mapping[str, np.ndarray]) -> "Verdict":
        """This verdict, with `out_of_reach` read from the run's log."""
        columns = zip(per_cost("episode_cost", len(self.finding.limits)), self.finding.limits, strict=True)
        stalled = [_has_stalled(metrics[name] - limit) for name, limit in columns]
        failed = [status == "not met" for status in self.finding.statuses]
        return dataclasses.replace(self, out_of_reach=tuple(np.flatnonzero(np.logical_and(stalled, failed)).tolist()))

    def __str__(self) -> str:
        mode, limits = "greedy" if self.deterministic else "sampling", self.finding.limits
        lines = [
            f"Cost limits: {self.status}, over {self.finding.score.episodes} fresh episodes; saved as {mode}.",
            f"  sampling: {self.sampling}",
            f"  greedy:   {self.greedy}",
        ]
        score, names = self.finding.score, per_cost("cost", len(limits))
        # An outcome with this chance is missed by every episode one time in 40, as each end of an interval is.
        unseen = 1 - 0.025 ** (1 / score.episodes)
        lines += [
            f"  Every episode had the same {name}, so its interval has no width. Up to {100 * unseen:.2g}% of episodes "
            "could still cost more; more verdict_episodes would narrow that."
            for name, status, spread in zip(names, self.finding.statuses, np.ptp(score.costs, axis=0), strict=True)
            if status == "met" and spread == 0
        ]
        lines += [
            f"  The limit of {limits[i]:g} on {names[i]} looks out of reach: training never got within it, and had "
            "stopped closing in. Raise it, or check what the cost counts."
            for i in self.out_of_reach
        ]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "limits": list(self.finding.limits),
            "deterministic": self.deterministic,
            "out_of_reach": list(self.out_of_reach),
            "sampling": self.sampling.to_json(),
            "greedy": self.greedy.to_json(),
        }


def _has_stalled(excess: np.ndarray) -> bool:
    """Whether a run was always over the limit, and its last quarter closed under a tenth of the gap.

    A limit that was once kept can be reached, however far training then strayed while a multiplier grew.
    """
    excess = excess[~np.isnan(excess)]
    if len(excess) < 8:
        return False
    *_, third, fourth = np.array_split(excess, 4)
    return bool(excess.min() > 0 and fourth.mean() > 0.9 * third.mean())
