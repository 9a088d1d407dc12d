"""What a report draws: for each method, a column of its seeds' logs on one grid."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surefoot.experience.score import per_cost
from surefoot.maths.intervals import Estimate, over_seeds
from surefoot.tools.report.grouping import Method, Task
from surefoot.tools.report.reading import Logged

_POINTS = 100
_TITLES = {
    "episode_return": "Training return",
    "eval_return": "Evaluation return",
    "success_rate": "Success rate",
    "return_before": "Return before adapting",
    "return_after": "Return after adapting",
    "trial_return": "Return of a trial",
    "actor_loss": "Actor's loss on the data",
    "kl": "KL of a step",
    "entropy": "Entropy",
    "rejected": "Share of steps rejected",
}
_BY_EPISODE = re.compile(r"episode_|success_rate")


class Curve(NamedTuple):
    method: int
    """The method's index among the task's methods."""
    x: np.ndarray
    y: Estimate
    limit: float | None


class Panel(NamedTuple):
    name: str
    title: str
    axis: str
    """The column on the x axis: steps or seconds."""
    curves: list[Curve]
    baseline: float | None = None
    """A return to compare with."""
    offline: bool = False
    """Whether its steps are gradient steps."""


def panels(task: Task, baseline: float | None = None) -> Iterator[Panel]:
    """Yield the panels for which any method has data."""
    logged = {name for method in task.methods for run in method.runs for name in run.columns}
    names = sorted(name for name in logged if re.fullmatch(r"episode_cost(_\d+)?", name))
    costs = {name: f"Episode {name.removeprefix('episode_')}" for name in names}
    first, *rest = _TITLES.items()
    wanted = [(*first, "steps"), (*first, "seconds"), *((*pair, "steps") for pair in (*costs.items(), *rest))]
    for column, title, axis in wanted:
        pairs = ((i, method) for i, method in enumerate(task.methods) if column != "actor_loss" or method.is_offline)
        curves = [_curve(i, method, column, axis) for i, method in pairs]
        if found := [curve for curve in curves if curve]:
            offline = all(task.methods[curve.method].is_offline for curve in found)
            line = baseline if column in ("episode_return", "eval_return") else None
            yield Panel(f"{column}-by-{axis}", title, axis, found, line, offline)


def _curve(index: int, method: Method, column: str, axis: str) -> Curve | None:
    """A method's curve, over only the range that every seed covers, or its end would favour the longest runs."""
    series = [found for run in method.sound if (found := _binned(run, column, axis))]
    if not series:
        return None
    start, end = max(x[0] for x, _ in series), min(x[-1] for x, _ in series)
    start = min(start, end)  # One seed may have only just begun.
    grid = np.linspace(start, end, _POINTS if end > start else 1)
    limits = dict(zip(per_cost("episode_cost", len(method.limits)), method.limits, strict=True))
    return Curve(index, grid, over_seeds(np.array([np.interp(grid, x, y) for x, y in series])), limits.get(column))


def _binned(run: Logged, column: str, axis: str) -> tuple[np.ndarray, np.ndarray] | None:
    """A column's means over equal bins. A row that is a mean over episodes is weighted by their number."""
    columns = run.columns | ({"rejected": 1 - run.columns["accepted"]} if "accepted" in run.columns else {})
    if column not in columns:
        return None
    weight = columns["episodes"] if _BY_EPISODE.match(column) else np.ones(len(columns[column]))
    kept = np.isfinite(columns[column]) & (weight > 0)
    if not kept.any():
        return None
    x, y, weight = columns[axis][kept], columns[column][kept], weight[kept]
    bins = np.digitize(x, np.linspace(x.min(), x.max(), _POINTS + 1)[1:-1])
    total = np.bincount(bins, weight)
    x, y = (np.bincount(bins, weight * each)[total > 0] / total[total > 0] for each in (x, y))
    return x, y
