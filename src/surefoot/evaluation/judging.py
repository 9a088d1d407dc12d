"""Playing episodes until a verdict on cost limits can be given."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.experience.score import Score
from surefoot.experience.verdict import FEWEST_EPISODES, MOST_EPISODES, Evidence, Finding, Verdict

Play = Callable[[range], Score]
"""Runs the episodes with the given indices in an endless sequence, and returns their score."""


class Budget(NamedTuple):
    """A verdict uses at most `episodes`; if that is None, about `steps` steps but at least `fewest` episodes."""

    episodes: int | None
    steps: int
    fewest: int = FEWEST_EPISODES

    @property
    def first(self) -> range:
        return range(min(FEWEST_EPISODES, self.episodes or FEWEST_EPISODES))

    def following(self, score: Score) -> range:
        """The next episodes to run: about half as many again as so far, within the budget."""
        most = self.episodes or int(np.clip(self.steps / score.lengths.mean(), self.fewest, MOST_EPISODES))
        return range(score.episodes, min(most, score.episodes + 32 * max(2, score.episodes // 64)))


def settled(finding: Finding, play: Play, budget: Budget) -> Finding:
    while not finding.is_settled and (more := budget.following(finding.score)):
        finding = dataclasses.replace(finding, score=finding.score.followed_by(play(more)))
    return finding


def verdict_on(sampling: Play, greedy: Play, limits: tuple[float, ...], training: Evidence, budget: Budget) -> Verdict:
    """Judge the stochastic and greedy policies, the preferred first. If it meets the limits, the other is left open."""
    plays = {"sampling": sampling, "greedy": greedy}
    scores = {mode: play(budget.first) for mode, play in plays.items()}
    others = {"sampling": "greedy", "greedy": "sampling"}

    def finding(mode: str) -> Finding:
        # The greedy policy may fail in ways of its own, so training episodes do not count as evidence for it.
        worst = training.including(scores[others[mode]]).worst
        return Finding(scores[mode], limits, Evidence(worst, training.episodes if mode == "sampling" else 0))

    preferred = "sampling" if scores["sampling"].clearly_beats(scores["greedy"]) else "greedy"
    for mode in (preferred, others[preferred]):
        scores[mode] = settled(finding(mode), plays[mode], budget).score
        if finding(mode).status == "met":
            break
    return Verdict(finding("sampling"), finding("greedy"))
