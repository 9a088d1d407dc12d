"""Rebuilding a run's spec from its record, with the user's own code given again."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.algorithms.algorithm import Algorithm
from surefoot.errors import SettingError, SurefootError, nearest
from surefoot.options import RunOptions
from surefoot.settings import applicable, settings_of
from surefoot.storage.folder import RunFolder
from surefoot.storage.records import own_code_in, record_of, to_give_again
from surefoot.training.spec import RunSpec
from surefoot.withholding import holds_placeholder, scrubbed_word


def algorithm_class(given: Any) -> type[Algorithm]:
    """The class for a name, a reference or a class that came from the user, and not from a file."""
    cls = given
    if isinstance(given, str):
        cls = own_code.load(given) if own_code.is_reference(given) else registry.shipped(given)
    if not (isinstance(cls, type) and issubclass(cls, Algorithm)):
        raise SurefootError(
            f"{given!r} is not an algorithm. Pass one such as surefoot.TRPO(), or derive yours from surefoot.Algorithm."
        )
    return cls


def command_line(command: Sequence[str], needed: Mapping[str, Any]) -> str:
    """A shell command, with a flag for each piece that must be given again, and with secrets removed."""
    words = ["surefoot", *command]
    for name, value in sorted(needed.items()):
        values = [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else [str(value)]
        values = ["FILE.py:NAME" if re.fullmatch(r"[^=]*:.*<.*", each) else each for each in values]  # A lambda, say.
        words += [f"--{name.replace('_', '-')}", *values]
    return shlex.join(map(scrubbed_word, words))


def needed_again(record: Mapping[str, Any], not_recorded: Collection[str]) -> dict[str, Any]:
    """What a run's record cannot supply, and how each piece was named. The tables in `not_recorded` held objects."""
    cls = None if own_code.is_reference(record["algorithm"]) else registry.shipped(record["algorithm"])
    needed: dict[str, Any] = own_code_in(record, cls)
    for name in (name for name in record if name in not_recorded or holds_placeholder(record[name])):
        table = record[name] if isinstance(record[name], Mapping) else None
        hints = table and to_give_again(table, has_objects=name in not_recorded)
        needed[name] = "..." if table is None else hints or {"NAME": "VALUE"}
    return needed


def how_to_resume(run: Path, header: Mapping[str, Any]) -> str:
    """The shell command, or the Python call where no flag could name a piece: a lambda, say, or an object."""
    needed = needed_again(header["record"], header["not_recorded"])
    if header["not_recorded"] or any("<" in str(name) for name in needed.values()):
        return f"surefoot.resume({str(run)!r}, {', '.join(f'{name}=...' for name in sorted(needed))})"
    return command_line(["resume", str(run)], needed)


def require_again(
    command: Sequence[str], source: object, needed: Mapping[str, Any], given: Collection[str], *, python: bool = False
) -> None:
    """Raise unless all of `needed` is `given`. The message adds the flags to `command`, which lacks all if `python`."""
    if not (missing := {name: needed[name] for name in sorted(needed.keys() - given)}):
        return
    names = " and ".join(missing)
    if all("..." in (hint.values() if isinstance(hint, Mapping) else [hint]) for hint in missing.values()):
        why, remedy = f"a secret or bulky value in {names}, which no file holds", "Give it again"
    else:
        why = f"your own {names}, and opening a file never runs code that it names"
        remedy = "If you trust that code, name it yourself"
    if python:
        remedy += f" (in Python, as {', '.join(f'{name}=...' for name in missing)})"
    raise SurefootError(f"{source} names {why}. {remedy}:\n  {command_line(command, needed if python else missing)}")


def reopened(folder: RunFolder, given: dict[str, Any]) -> RunSpec:
    """The spec of a saved run, with `given` in place of what was recorded."""
    header, _ = saved = folder.read_checkpoint()
    record, algorithm, done = record_of(header), given.get("algorithm"), header["totals"]["steps"]
    needed, option_names = needed_again(record, header["not_recorded"]), settings_of(RunOptions).keys()
    if isinstance(algorithm, Algorithm):
        needed = {name: value for name, value in needed.items() if name not in settings_of(type(algorithm))}
    require_again(["resume", str(folder.path)], f"The run in {folder.path}", needed, given, python=True)
    for name in given.keys() - option_names - {"algorithm", "env", "eval_env"} - needed.keys():
        raise SurefootError(f"resume cannot take {name!r} for this run. {nearest(name, [*option_names, *needed])}")
    for name in given.keys() & needed.keys():
        if isinstance(needed[name], Mapping) and isinstance(given[name], Mapping):  # Only what was left out is needed.
            kept = {key: value for key, value in record[name].items() if key not in needed[name]}
            given = given | {name: kept | given[name]}
    if not isinstance(algorithm, Algorithm):
        cls = algorithm_class(algorithm or record["algorithm"])
        settings = {name: record[name] for name in settings_of(cls) if name in record}
        for name in settings.keys() & given.keys():
            is_class = isinstance(given[name], type) and isinstance(settings[name], Mapping)
            settings[name] = {**settings[name], "name": given[name]} if is_class else given[name]
        algorithm = applicable(cls, **settings)
    merged = {**record, **given}
    options = RunOptions(**{name: merged[name] for name in option_names if name in merged})
    if options.steps < min(record["steps"], done):
        advice = f"For {options.steps:,} more, ask for {done + options.steps}."
        raise SettingError(
            f"The run in {folder.path} has already taken {done:,} steps, and steps is the new total. {advice}", "steps"
        )
    return RunSpec(algorithm, merged["env"], options, merged["eval_env"], out=folder.path, folder=folder, saved=saved)
