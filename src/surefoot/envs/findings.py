"""Environment problems that would keep a policy from learning. `check` reports them, and `train` warns of them."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from surefoot.envs.goals import goal_refusal
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.statistics import Statistics
from surefoot.errors import SurefootWarning

_FIRST_STEPS, _LONG_EPISODE = 2000, 2500


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    topic: str
    text: str


def troubles(
    spec: EnvSpec, statistics: Statistics, num_envs: int, long_episode: int = _LONG_EPISODE
) -> Iterator[Finding]:
    """Yield warnings. With no time limit, an episode that lasts `long_episode` steps is suspected of being endless."""
    seen = statistics.totals() | {"num_envs": num_envs, "long_episode": long_episode}
    for topic, texts in (("observations", _observations), ("rewards", _rewards), ("episodes", _episodes)):
        yield from (Finding("warning", topic, text) for text in texts(spec, seen))


class Notices:
    """Warns of each problem once, as soon as a run has taken enough steps to show it."""

    def __init__(self, spec: EnvSpec, num_envs: int, steps: int) -> None:
        # Episodes that never end can be detected only once each environment has taken many steps.
        self._due = [due for due in (_FIRST_STEPS, _LONG_EPISODE * num_envs) if due > steps]
        self._spec, self._told = spec, set[str]()

    def is_due(self, steps: int, *, last: bool) -> bool:
        return bool(self._due) and (steps >= self._due[0] or (last and self._due[0] == _FIRST_STEPS))

    def give(self, statistics: Statistics | None, steps: int) -> None:
        first = self._due[0] == _FIRST_STEPS
        self._due = [due for due in self._due[1:] if due > steps]
        if statistics and statistics.totals()["steps"] and (first or not statistics.totals()["episodes"]):
            for _, topic, text in troubles(self._spec, statistics, len(statistics.counts)):
                if first or (topic == "episodes" and topic not in self._told):
                    warnings.warn(text, SurefootWarning, stacklevel=1)
                    self._told.add(topic)


def warn_of_cuts(count: int) -> None:
    if count:
        warnings.warn(
            f"{count:,} episode(s) outlasted the steps that were set aside for them, and were cut there. Give the "
            "environment a time limit, or set episode_steps.",
            SurefootWarning,
            stacklevel=1,
        )


def _observations(spec: EnvSpec, seen: Mapping[str, float]) -> Iterator[str]:
    if seen["stray_leaf"] >= 0:
        leaf = spec.observations.leaves[int(seen["stray_leaf"])]
        yield f"The {leaf.name('observation')} leaves its space, {leaf}. Widen the space."
    if not seen["changed"] and seen["steps"] > 2 * seen["episodes"] and not spec.tasks:
        yield "The observation never changed. Unless that is meant, have step return the new one."


def _rewards(spec: EnvSpec, seen: Mapping[str, float]) -> Iterator[str]:
    if goal_refusal(spec.observations) is None:
        return
    highest, ends = seen["reward"], seen["terminations"]
    if highest == -seen["charge"] and not (highest and ends):
        yield (
            f"Every step paid {highest + 0.0:.4g}, so random play gives nothing to learn from. Shape the reward, or "
            "use goals and hindsight."
        )
    can_choose = ends > seen["truncations"] and seen["longest"] > -seen["minus_shortest"]
    if highest <= 0 and seen["charged"] > 0.9 * (seen["steps"] - ends) and can_choose and not seen["successes"]:
        yield (
            f"No step pays anything and nearly all are charged, while episodes terminate after about "
            f"{seen['steps'] / seen['episodes']:,.0f} steps. So ending one sooner earns more. If those endings are "
            "failures, a policy will learn to fail: add a constant to every reward, or charge for the ending."
        )


def _episodes(spec: EnvSpec, seen: Mapping[str, float]) -> Iterator[str]:
    each = seen["steps"] / seen["num_envs"]
    if not seen["episodes"] and each >= (spec.max_episode_steps or seen["long_episode"]):
        yield (
            f"No episode ended in {each:,.0f} steps, so no return would be logged. Truncate them, as "
            "gymnasium.wrappers.TimeLimit does."
        )
    if seen["terminations"] > 2 and not seen["truncations"] and seen["longest"] == -seen["minus_shortest"] > 1:
        yield (
            f"Every episode terminated after {seen['longest']:.0f} steps. If that is a time limit, report it as "
            "truncated, or critics will take it for the end of the world."
        )
