"""The score that an environment keeps for itself, in `info["episode"]`.

That is the task's own return, from under any wrapper that reshapes rewards. Where each lost life ends an episode, it
comes once for the whole game.
"""

import math
from collections.abc import Mapping
from typing import Any

from surefoot.envs.python.wrappers import layers
from surefoot.envs.simulator import GAME_GOES_ON, NOT_REPORTED, number_or_nan
from surefoot.envs.spaces import is_a

REPORT_KEY = "episode"


def report_in(info: Mapping[str, Any]) -> tuple[float, float] | None:
    """The reported return and length (NaN if absent), or None if `info` has no report."""
    report = info.get(REPORT_KEY)
    if not isinstance(report, Mapping) or math.isnan(total := number_or_nan(report.get("r"))):
        return None
    return total, number_or_nan(report.get("l")) or math.nan


class Scorekeeper:
    """Tracks one environment's games, which may span several lives. `env` is None where it cannot be reached."""

    def __init__(self, env: Any, *, has_lives: bool) -> None:
        recorders = (layer for layer in layers(env) if is_a(layer, "RecordEpisodeStatistics", "Monitor"))
        self.has_lives, self._recorder, self._owed = has_lives, next(recorders, None), False

    @property
    def recorded_steps(self) -> int | None:
        """Steps of the game so far, from `RecordEpisodeStatistics` or SB3's `Monitor`. Only a true reset clears it."""
        rewards = getattr(self._recorder, "rewards", None)
        return len(rewards) if isinstance(rewards, list) else getattr(self._recorder, "episode_lengths", None)

    def game(
        self, report: tuple[float, float] | None, *, truncated: bool, steps_before: int | None = None, length: int = 0
    ) -> tuple[float, float]:
        """The game's return and length, `GAME_GOES_ON` or `NOT_REPORTED`. Call it after the reset that follows.

        `steps_before` is `recorded_steps` from before that reset, and `length` the episode's, where they are known.
        """
        owed, self._owed = self._owed, report is None and not truncated
        if report is not None:
            self.has_lives |= owed and steps_before is None and not report[1] <= length
            return report
        if steps_before is not None and not truncated:
            self.has_lives = (self.recorded_steps or 0) >= steps_before
        return GAME_GOES_ON if self.has_lives and not truncated else NOT_REPORTED
