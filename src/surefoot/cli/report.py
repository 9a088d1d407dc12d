"""`surefoot report`."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, final

from surefoot.cli.flags import Flags, settings_in
from surefoot.cli.output import Report
from surefoot.cli.saved_run import SavedRun, Scene
from surefoot.errors import SurefootError, import_extra
from surefoot.evaluation.evaluate import evaluate
from surefoot.paths import located
from surefoot.settings import About, Settings, settings_of
from surefoot.storage.files import make_parent, replace_file
from surefoot.storage.outputs import output_file
from surefoot.tools.report import curves, drawing, scores
from surefoot.tools.report.grouping import Task, grouped
from surefoot.tools.report.page import page
from surefoot.tools.report.reading import read_runs

_BASELINE_EPISODES = 50


@final
class Arguments(Settings):
    out: Annotated[str, About("The HTML page to write.")] = "report.html"
    csv: Annotated[str | None, About("A CSV file to write, with the final score of every seed.")] = None
    figures: Annotated[str | None, About("A folder to write each panel to, as a figure for a paper.")] = None
    formats: Annotated[tuple[Literal["png", "svg", "pdf"], ...], About("The figures' formats.")] = ("png", "svg", "pdf")
    baseline: Annotated[
        str | None, About("A return to draw as a line: a number, or a controller (file.py:name) or policy to score.")
    ] = None
    env: Annotated[str | None, About("The environment for scoring the baseline, if the runs' is your own code.")] = None


def run(words: Sequence[str]) -> Report:
    about = "Compare runs on one page. RUN is a run folder, or a folder with runs anywhere under it."
    flags = Flags("report", "RUN... [--out FILE] [flags]", about, {}, others="runs")
    flags.add("what to write", settings_of(Arguments))
    typed = flags.parse(words)
    wanted = Arguments(**settings_in(typed, Arguments))
    if not typed["runs"]:
        raise SurefootError("Name some runs, as in `surefoot report runs/`.")
    output_file(wanted.out, "report page", (".html", ".htm"))
    if wanted.csv:
        output_file(wanted.csv, "report table", (".csv",), signature=b"task,method,")
    if wanted.figures:
        output_file(f"{wanted.figures}/figure.png", "report figure")
    import_extra("matplotlib", extra="report", needed_by="A report")
    runs = read_runs([located(name) for name in typed["runs"]])
    baselines = [(task, _baseline(task, wanted)) for task in grouped(runs)]
    tasks = [(task, list(curves.panels(task, baseline))) for task, baseline in baselines]
    files = {Path(wanted.out): page(tasks).encode(errors="replace")}
    if wanted.csv:
        files[Path(wanted.csv)] = scores.by_seed([task for task, _ in tasks])
    if wanted.figures:
        files |= {Path(wanted.figures, name): content for name, content in _figures(tasks, wanted.formats)}
    for path, content in files.items():
        make_parent(path.expanduser())
        replace_file(path.expanduser(), content)
    failed = [run.path for run in runs if run.failure]
    written = ", ".join(filter(None, (wanted.out, wanted.csv, wanted.figures)))
    lines = [f"Compared {len(runs)} run(s) on {len(tasks)} task(s). Wrote {written}."]
    lines += [f"The baseline's return on {task.label} is {line:.6g}." for task, line in baselines if line is not None]
    lines += [f"Failed: {path}" for path in failed]
    return Report("\n".join(lines), {"out": wanted.out, "files": list(files), "runs": len(runs), "failed": failed})


def _baseline(task: Task, wanted: Arguments) -> float | None:
    if wanted.baseline is None:
        if wanted.env:
            raise SurefootError("--env is where a baseline is scored. Add --baseline, or leave it out.")
        return None
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(wanted.baseline)):
            return number
    saved = SavedRun.around(task.methods[0].runs[0].path)
    scene = saved.scene(wanted.env) if saved else Scene()
    if not (env := wanted.env or scene.env) or scene.needed.keys() - ({"env", "cost"} if wanted.env else {"cost"}):
        raise SurefootError(
            f"The baseline cannot be scored on {task.label} as it stands, since opening a run never runs code that it "
            "names. Add --env ENV, or give the baseline's return as a number."
        )
    options: dict[str, Any] = {"env_kwargs": scene.kwargs, "max_steps": scene.max_steps}
    return evaluate(wanted.baseline, env, episodes=_BASELINE_EPISODES, **options).mean_return


def _figures(tasks: Sequence[tuple[Task, list[curves.Panel]]], formats: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for number, (task, panels) in enumerate(tasks, 1):
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', task.label).strip('-')[:60]}"
        labels = [method.label for method in task.methods]
        for panel in panels:
            for kind in formats:
                yield f"{stem}-{panel.name}.{kind}", drawing.rendered(panel, kind, task.label, labels)
