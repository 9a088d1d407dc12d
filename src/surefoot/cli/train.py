"""`surefoot train`."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from surefoot.algorithms import registry
from surefoot.cli import scale, summaries
from surefoot.cli.output import Report
from surefoot.cli.plan import plan
from surefoot.errors import SurefootError
from surefoot.storage.files import writing
from surefoot.training.many import train_seeds
from surefoot.training.train import train

_RUNS = Path("runs")


def run(words: Sequence[str]) -> Report:
    planned = plan(words)
    arguments = planned.arguments | planned.flags
    with (
        run_folder(arguments, registry.name_of(planned.algorithm), arguments["env"] or arguments["data"]) as out,
        scale.runtime(arguments, arguments.get("devices")),
        planned.file.blamed_for(),
    ):
        seeds, arguments["out"] = arguments.pop("seeds", None), out
        if seeds:
            many = train_seeds(planned.algorithm, seeds=scale.seeds_in(seeds), **arguments)
            return summaries.of_many(many.reported(), out)
        return summaries.of_run(train(planned.algorithm, **arguments))


def run_folder(arguments: dict[str, Any], algorithm: str, env: str) -> contextlib.AbstractContextManager[Any]:
    """The folder that `arguments` name, or else a new one."""
    if "out" not in arguments and arguments.get("resume_if_exists"):
        raise SurefootError("--resume-if-exists needs to know where to look. Add --out FOLDER.")
    return contextlib.nullcontext(arguments["out"]) if "out" in arguments else fresh_folder(algorithm, env)


def folder_stem(algorithm: str, env: str) -> str:
    return re.sub(r"[^\w.-]+", "_", "-".join(re.split(r"[:/]", name)[-1][:60] for name in (algorithm, env)))


@contextlib.contextmanager
def fresh_folder(algorithm: str, env: str) -> Iterator[Path]:
    """A new folder such as runs/trpo-CartPole-v1-3, which is removed again if nothing is saved in it."""
    stem, had_runs = folder_stem(algorithm, env), _RUNS.exists()
    with writing(_RUNS):
        _RUNS.mkdir(exist_ok=True)
        numbers = [path.name.removeprefix(f"{stem}-") for path in _RUNS.glob(f"{stem}-*")]
        for number in itertools.count(1 + max((int(text) for text in numbers if text.isdecimal()), default=0)):
            # Of two trainers that try the same name at once, only one can make the folder.
            with contextlib.suppress(FileExistsError):
                (folder := _RUNS / f"{stem}-{number}").mkdir(parents=True)
                break
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            if all(path.name == ".lock" for path in folder.iterdir()):
                (folder / ".lock").unlink(missing_ok=True)
                folder.rmdir()
                if not had_runs:
                    _RUNS.rmdir()
