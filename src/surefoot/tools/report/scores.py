"""Final scores: by seed for a spreadsheet, and over seeds for the page."""

import csv
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.maths.intervals import Estimate, over_seeds
from surefoot.tools.report.grouping import Method, Task
from surefoot.tools.report.reading import Logged

_HEADER = ("task", "method", "seed", "status", "steps", "return", "success_rate", "verdict", "failure", "folder")


def status(run: Logged) -> str:
    """A run is not scored while it is going, once interrupted, or with eval_episodes=0."""
    return "failed" if run.failure else "scored" if run.score else "not scored"


def final(method: Method, key: str) -> Estimate | None:
    """The interquartile mean and interval of a final score, over the seeds that have it."""
    values = [run.score[key] for run in method.sound if run.score and run.score.get(key) not in (None, [])]
    return over_seeds(np.array(values, float)) if values else None


def by_seed(tasks: Sequence[Task]) -> bytes:
    """Each seed's scores as CSV, with a byte-order mark so that spreadsheets read it as UTF-8."""
    rows = [(task, method, run) for task in tasks for method in task.methods for run in method.runs]
    costs = max(len((run.score or {}).get("mean_costs", ())) for *_, run in rows)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([*_HEADER, *(f"cost_{i}" for i in range(costs))])
    for task, method, run in rows:
        score = run.score or {}
        figures = run.steps, score.get("mean_return"), score.get("success_rate")
        cells = [task.label, method.label, run.settings["seed"], status(run), *figures, run.verdict, run.failure]
        cells += [str(run.path), *score.get("mean_costs", ())]
        writer.writerow(map(_as_text, cells + [None] * (len(_HEADER) + costs - len(cells))))
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _as_text(cell: Any) -> Any:
    """Escape text that begins like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
