"""The report as one HTML page, with no scripts and no external resources."""

from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from surefoot.maths.intervals import Estimate
from surefoot.tools.report import drawing, scores
from surefoot.tools.report.curves import Panel
from surefoot.tools.report.grouping import Method, Task, shown
from surefoot.tools.report.reading import Logged

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>Surefoot report</title><style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1280px; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { text-align: left; padding: .25em 1.4em .25em 0; border-bottom: 1px solid #e4e4e4; vertical-align: top }
small, .note { color: #595959 }
.key { display: inline-block; width: 1.6em; margin-right: .5em; vertical-align: middle; border-top: 3px }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)); margin-top: 1em }
figure { margin: 0 } svg { width: 100%; height: auto } summary { cursor: pointer; margin-top: 1em }
</style></head><body><h1>Surefoot report</h1>
<p class="note">Lines and scores are interquartile means over seeds, with 95% bootstrap intervals, which are too narrow
with fewer than about ten seeds. Failed seeds are left out of them, and listed. A line ends with its shortest seed.
Dotted lines are cost limits. A final score is the evaluation of the last policy.</p>
"""
_BORDERS = {"solid": "solid", "dashed": "dashed", "dashdot": "dotted"}


def page(tasks: Sequence[tuple[Task, Sequence[Panel]]]) -> str:
    links = "".join(f'<li><a href="#task-{i}">{escape(task.label)}</a></li>' for i, (task, _) in enumerate(tasks))
    sections = (_section(i, *pair) for i, pair in enumerate(tasks))
    return "\n".join([_HEAD, f"<ul>{links}</ul>" if len(tasks) > 1 else "", *sections, "</body></html>\n"])


def _section(number: int, task: Task, panels: Sequence[Panel]) -> str:
    parts = [f'<h2 id="task-{number}">{escape(task.label)}</h2>', _summary(task)]
    runs = [(method, run) for method in task.methods for run in method.runs]
    if failed := [(method.label, run.settings["seed"], run.failure) for method, run in runs if run.failure]:
        parts += ["<h3>Failed seeds</h3>", _table(("Method", "Seed", "Why"), map(_texts, failed))]
    figures = (
        f'<figure role="img" aria-label="{each.title} by {each.axis}">{drawing.for_page(each)}</figure>'
        for each in panels
    )
    parts.append(f'<div class="panels">{"".join(figures)}</div>')
    if names := task.differences:
        rows = ([name, *(shown(method.settings.get(name, "")) for method in task.methods)] for name in names)
        header = ["Setting", *(method.label for method in task.methods)]
        parts += ["<h3>Settings that differ</h3>", _table(header, map(_texts, rows))]
    each_run = ((method.label, run.settings["seed"], f"{run.steps:,}", _return(run), run.path) for method, run in runs)
    listing = _table(("Method", "Seed", "Steps", "Return", "Folder"), map(_texts, each_run))
    return "\n".join([*parts, f"<details><summary>Every run</summary>{listing}</details>"])


def _return(run: Logged) -> str:
    return _number(run.score["mean_return"]) if run.score else scores.status(run)


def _summary(task: Task) -> str:
    columns = {
        "Method": [_key(i) + escape(method.label) for i, method in enumerate(task.methods)],
        "Seeds": [_counts(map(scores.status, method.runs)) for method in task.methods],
        "Steps": [_steps(method) for method in task.methods],
        "Final return": [_interval(scores.final(method, "mean_return")) for method in task.methods],
        "Success": [_interval(scores.final(method, "success_rate")) for method in task.methods],
        "Cost": [_interval(scores.final(method, "mean_costs")) for method in task.methods],
        "Limit": [escape(", ".join(map(shown, method.limits))) for method in task.methods],
        "Verdicts": [_counts(run.verdict for run in method.runs if run.verdict) for method in task.methods],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return _table(filled, zip(*filled.values(), strict=True))


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The header is text, and the cells are HTML."""
    top = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="table"><table><tr>{top}</tr>{body}</table></div>'


def _texts(row: Iterable[object]) -> list[str]:
    return [escape(str(cell)) for cell in row]


def _key(method: int) -> str:
    colour, dashes = drawing.look(method)
    return f'<span class="key" style="border-top-color: {colour}; border-top-style: {_BORDERS[dashes]}"></span>'


def _counts(kinds: Iterable[str]) -> str:
    return escape(", ".join(f"{count} {kind}" for kind, count in Counter(kinds).most_common()))


def _steps(method: Method) -> str:
    steps = [run.steps for run in method.sound or method.runs]
    return " to ".join(dict.fromkeys(f"{each:,}" for each in (min(steps), max(steps))))


def _interval(estimate: Estimate | None) -> str:
    each = zip(*map(np.atleast_1d, estimate), strict=True) if estimate else ()
    return "<br>".join(
        _number(middle) + ("" if np.isnan(low) else f" <small>({_number(low)} to {_number(high)})</small>")
        for middle, low, high in each
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
