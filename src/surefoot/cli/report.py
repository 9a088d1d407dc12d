"""`surefoot report`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal, final

from surefoot.cli.flags import Flags, settings_in
from surefoot.cli.output import Report
from surefoot.errors import SurefootError, import_extra
from surefoot.paths import located
from surefoot.settings import About, Settings, settings_of
from surefoot.storage.files import make_parent, replace_file
from surefoot.storage.outputs import output_file
from surefoot.tools.report import curves, drawing, scores
from surefoot.tools.report.grouping import Task, grouped
from surefoot.tools.report.page import page
from surefoot.tools.report.reading import read_runs


@final
class Arguments(Settings):
    out: Annotated[str, About("The HTML page to write.")] = "report.html"
    csv: Annotated[str | None, About("A CSV file to write, with the final score of every seed.")] = None
    figures: Annotated[str | None, About("A folder to write each panel to, as a figure for a paper.")] = None
    formats: Annotated[tuple[Literal["png", "svg", "pdf"], ...], About("The figures' formats.")] = ("png", "svg", "pdf")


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
    tasks = [(task, list(curves.panels(task))) for task in grouped(runs)]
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
    lines += [f"Failed: {path}" for path in failed]
    return Report("\n".join(lines), {"out": wanted.out, "files": list(files), "runs": len(runs), "failed": failed})


def _figures(tasks: Sequence[tuple[Task, list[curves.Panel]]], formats: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for number, (task, panels) in enumerate(tasks, 1):
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', task.label).strip('-')[:60]}"
        labels = [method.label for method in task.methods]
        for panel in panels:
            for kind in formats:
                yield f"{stem}-{panel.name}.{kind}", drawing.rendered(panel, kind, task.label, labels)
