"""A CSV file with a row for every step of an evaluation."""

import collections
import contextlib
import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot.envs.simulator import EnvSpec, Records
from surefoot.envs.team import team_of
from surefoot.experience.score import per_cost
from surefoot.storage.files import make_parent, writing


class PlayedStep(NamedTuple):
    """A step of the episodes that are played side by side. `number` counts from 1."""

    episodes: range
    number: int
    playing: np.ndarray
    cut: np.ndarray
    """The environments whose episodes the evaluation truncates here."""
    observation: Sequence[np.ndarray]
    action: Sequence[np.ndarray]
    records: Records


class Trace(contextlib.AbstractContextManager["Trace"]):
    """Each row has the observation that was acted on, the action and its outcome. Images are left out.

    In a team, an absent agent's observation and action are empty.
    """

    def __init__(self, path: Path, spec: EnvSpec) -> None:
        self._path, self._spec = path.absolute(), spec
        self._waiting: dict[int, list[list[Any]]] = collections.defaultdict(list)

    def add(self, step: PlayedStep) -> None:
        (episodes, number, playing, cut, observation, action, records), spec = step, self._spec
        if number == 1:
            self._write_waiting()
        seen = [pair for pair in zip(spec.observations.leaves, observation, strict=True) if not pair[0].is_image]
        # Each array, paired with the piece of its path that names its agent in a team.
        parts = [(leaf.path[1:2], part) for leaf, part in seen]
        parts += [(leaf.path[:1], part) for leaf, part in zip(spec.actions.leaves, action, strict=True)]
        parts += [((), part) for part in (records.reward, records.agents[:, 0], records.costs)]
        for env in np.flatnonzero(playing):
            present = observation[team_of(spec).present_leaf][env] if spec.agents else ()
            absent = {(agent,) for agent, there in zip(spec.agents, present, strict=True) if not there}
            cells = ["" if owner in absent else str(value) for owner, part in parts for value in part[env].flat]
            terminated = records.terminated[env]
            truncated = records.truncated[env] or (cut[env] and not terminated)
            self._waiting[episodes[env]].append([episodes[env], number - 1, *cells, int(terminated), int(truncated)])

    def _write_waiting(self) -> None:
        """Write the episodes that were played side by side, one after another."""
        self._write([row for episode in sorted(self._waiting) for row in self._waiting.pop(episode)])

    def __enter__(self) -> Self:
        spec = self._spec
        seen, done = shown_columns(spec)
        outcome = ["reward", *(f"reward.{agent}" for agent in spec.agents)]
        outcome += [*per_cost("cost", spec.num_costs), "terminated", "truncated"]
        make_parent(self._path)
        self._write([["episode", "step", *seen, *done, *outcome]], "w")
        return self

    def __exit__(self, *_: object) -> None:
        self._write_waiting()  # After a failure, the steps that led to it are the ones worth having.

    def _write(self, rows: Sequence[Sequence[Any]], mode: str = "a") -> None:
        with writing(self._path), self._path.open(mode, encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


def shown_columns(spec: EnvSpec) -> tuple[list[str], list[str]]:
    """The names of an observation's entries, but for images; and of an action's."""
    seen = [name for leaf in spec.observations.leaves if not leaf.is_image for name in leaf.columns("observation")]
    return seen, [name for leaf in spec.actions.leaves for name in leaf.columns("action")]
