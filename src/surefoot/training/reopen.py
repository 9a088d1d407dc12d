"""Rebuilding a run's spec from its record, with the user's own code given again."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.algorithms.algorithm import Algorithm
from surefoot.errors import SettingError, SurefootError, nearest
from surefoot.options import RunOptions
from surefoot.settings import applicable, settings_of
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


def needed_again(header: Mapping[str, Any]) -> dict[str, Any]:
    """What a run's checkpoint cannot supply, and how each piece was named."""
    record = header["record"]
    cls = None if own_code.is_reference(record["algorithm"]) else registry.shipped(record["algorithm"])
    needed: dict[str, Any] = own_code_in(record, cls)
    for name in (name for name in record if name in header["not_recorded"] or holds_placeholder(record[name])):
        table = record[name] if isinstance(record[name], Mapping) else None
        hints = table and to_give_again(table, has_objects=name in header["not_recorded"])
        needed[name] = "..." if table is None else hints or {"NAME": "VALUE"}
    return needed


def how_to_resume(run: Path, header: Mapping[str, Any]) -> str:
    """The shell command, or the Python call where no flag could name a piece: a lambda, say, or an object."""
    needed = needed_again(header)
    if header["not_recorded"] or any("<" in str(name) for name in needed.values()):
        return f"surefoot.resume({str(run)!r}, {', '.join(f'{name}=...' for name in sorted(needed))})"
    return command_line(["resume", str(run)], needed)


def why_needed(missing: Mapping[str, Any]) -> str:
    names = " and ".join(sorted(missing))
    if all("..." in (hint.values() if isinstance(hint, Mapping) else [hint]) for hint in missing.values()):
        return f"a secret or bulky value in {names}, which no file holds"
    return f"your own {names}, and opening a file never runs code that it names"


def _require(run: Path, needed: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse to go on until every piece in `needed` has been given."""
    if missing := sorted(needed.keys() - given.keys()):
        raise SurefootError(
            f"The run in {run} used {why_needed({name: needed[name] for name in missing})}. Give it again "
            f"(in Python, as {', '.join(f'{name}=...' for name in missing)}):\n"
            f"  {command_line(['resume', str(run)], needed)}"
        )


def reopened(run: Path, header: Mapping[str, Any], given: Mapping[str, Any]) -> RunSpec:
    """The spec of a saved run, with `given` in place of what was recorded."""
    record, algorithm = record_of(header), given.get("algorithm")
    needed, option_names = needed_again(header), settings_of(RunOptions).keys()
    if isinstance(algorithm, Algorithm):
        needed = {name: value for name, value in needed.items() if name not in settings_of(type(algorithm))}
    _require(run, needed, given)
    cls = type(algorithm) if isinstance(algorithm, Algorithm) else algorithm_class(algorithm or record["algorithm"])
    for name in given.keys() - option_names - {"algorithm", "env", "eval_env"} - needed.keys():
        raise SurefootError(f"resume cannot take {name!r} for this run. {nearest(name, [*option_names, *needed])}")
    for name in (name for name in given if isinstance(needed.get(name), Mapping) and isinstance(given[name], Mapping)):
        # Only what was left out need be given again.
        given = {
            **given,
            name: {key: value for key, value in record[name].items() if key not in needed[name]} | given[name],
        }
    if not isinstance(algorithm, Algorithm):
        settings = {name: record[name] for name in settings_of(cls) if name in record}
        for name in settings.keys() & given.keys():
            is_class = isinstance(given[name], type) and isinstance(settings[name], Mapping)
            settings[name] = {**settings[name], "name": given[name]} if is_class else given[name]
        algorithm = applicable(cls, **settings)
    merged = {**record, **given}
    options = RunOptions(**{name: merged[name] for name in option_names if name in merged})
    if options.steps < min(record["steps"], header["totals"]["steps"]):
        raise SettingError(
            f"The run in {run} has already taken {header['totals']['steps']:,} steps, and steps is the new total. For "
            f"{options.steps:,} more, ask for {header['totals']['steps'] + options.steps}.",
            "steps",
        )
    return RunSpec(algorithm, merged["env"], options, merged["eval_env"])
