"""Rebuilding a recipe from a run's record, with the user's own code given again."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.algorithms.algorithm import Algorithm
from surefoot.errors import SettingError, SurefootError, nearest
from surefoot.runs.options import RunOptions
from surefoot.runs.recipe import Recipe, own_code_in, record_of
from surefoot.settings import settings_of


def algorithm_class(given: Any) -> type[Algorithm]:
    """The class for a name, a reference or a class that the user gave in person."""
    cls = given
    if isinstance(given, str):
        cls = own_code.load(given) if own_code.is_reference(given) else registry.shipped(given)
    if not (isinstance(cls, type) and issubclass(cls, Algorithm)):
        raise SurefootError(
            f"{given!r} is not an algorithm. Pass one such as surefoot.TRPO(), or derive yours from surefoot.Algorithm."
        )
    return cls


def _command_line(run: Path, again: Mapping[str, str]) -> str:
    """The shell command for a run, with a flag for each piece of the user's own code."""
    flags = [word for name, value in sorted(again.items()) for word in (f"--{name.replace('_', '-')}", value)]
    return shlex.join(["surefoot", "resume", str(run), *flags])


def needed_again(header: Mapping[str, Any]) -> dict[str, str]:
    """What a run's checkpoint cannot supply, and how each piece was named."""
    record = header["record"]
    cls = None if own_code.is_reference(record["algorithm"]) else registry.shipped(record["algorithm"])
    return own_code_in(record, cls) | dict.fromkeys(header["not_recorded"], "NAME=VALUE")


def how_to_resume(run: Path, header: Mapping[str, Any]) -> str:
    """The shell command, or the Python call where no flag could name a piece: a lambda, say, or an object."""
    needed = needed_again(header)
    if header["not_recorded"] or any("<" in name for name in needed.values()):
        return f"surefoot.resume({str(run)!r}, {', '.join(f'{name}=...' for name in sorted(needed))})"
    return _command_line(run, needed)


def _require(run: Path, needed: Mapping[str, str], given: Mapping[str, Any]) -> None:
    """Refuse to go on until every piece in `needed` has been given."""
    if missing := sorted(needed.keys() - given.keys()):
        raise SurefootError(
            f"The run in {run} used your own {' and '.join(missing)}, and opening a file never runs code that it "
            f"names. Give it again (in Python, as {', '.join(f'{name}=...' for name in missing)}):\n"
            f"  {_command_line(run, needed)}"
        )


def reopened(run: Path, header: Mapping[str, Any], given: Mapping[str, Any]) -> Recipe:
    """The recipe of a saved run, with `given` in place of what was recorded."""
    record, algorithm = record_of(header), given.get("algorithm")
    needed, option_names = needed_again(header), settings_of(RunOptions).keys()
    if isinstance(algorithm, Algorithm):
        needed = {name: value for name, value in needed.items() if name not in settings_of(type(algorithm))}
    _require(run, needed, given)
    cls = type(algorithm) if isinstance(algorithm, Algorithm) else algorithm_class(algorithm or record["algorithm"])
    for name in given.keys() - option_names - {"algorithm", "env", "eval_env"} - needed.keys():
        raise SurefootError(f"resume cannot take {name!r} for this run. {nearest(name, [*option_names, *needed])}")
    if not isinstance(algorithm, Algorithm):
        settings = {name: record[name] for name in settings_of(cls) if name in record}
        for name in settings.keys() & given.keys():
            is_class = isinstance(given[name], type) and isinstance(settings[name], Mapping)
            settings[name] = {**settings[name], "name": given[name]} if is_class else given[name]
        algorithm = cls(**settings)
    merged = {**record, **given}
    options = RunOptions(**{name: merged[name] for name in option_names if name in merged})
    if options.steps < min(record["steps"], header["totals"]["steps"]):
        raise SettingError(
            f"The run in {run} has already taken {header['totals']['steps']:,} steps, and steps is the new total. For "
            f"{options.steps:,} more, ask for {header['totals']['steps'] + options.steps}.",
            "steps",
        )
    return Recipe(algorithm, merged["env"], options, merged["eval_env"])
