"""The one rule for what a file that the user names may replace: only one of its own kind, and no part of a run."""

import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path

from surefoot.errors import SettingError, SurefootError
from surefoot.paths import Location, located, require_writable

CHECKPOINT, CONFIG, METRICS = "checkpoint.safetensors", "config.toml", "metrics.csv"
LAST, BEST, CANDIDATE = "policy.safetensors", "best.safetensors", "candidate.safetensors"
EVENTS, SNAPSHOTS, SEED_FOLDER = "events.out.tfevents.0.surefoot", "snapshots", "seed-"
FAILURE, SCORE, VERDICT = "failure.txt", "score.json", "verdict.json"
RUN_FILES = (
    *(f"{SNAPSHOTS}/policy-{'[0-9]' * 12}*.safetensors", FAILURE, SCORE, VERDICT, LAST, BEST, CANDIDATE, CONFIG),
    *(METRICS, f"{EVENTS}*", CHECKPOINT),
)
"""A run's files as glob patterns, in the order of removal. What is left at any moment still resumes."""


def output_file(location: Location, kind: str, suffixes: Sequence[str] = (), *, signature: bytes = b"") -> Path:
    """The path at which to write a file of that `kind`. An existing file must be empty, or have the `signature` near
    its start. A kind without a signature is known by its `suffixes`."""
    if suffixes and not (isinstance(location, str | os.PathLike) and Path(location).suffix.lower() in suffixes):
        raise SettingError(f"The {kind} must end in {' or '.join(suffixes)}, but it is {str(location)!r}.", kind)
    path = located(location)
    real = path.resolve()
    if real.is_dir():
        raise SurefootError(f"{path} is a folder. Give the path of a file in it.")
    for place in (real, path.parent.resolve() / path.name):
        for folder in place.parents[:2]:
            is_run = (folder / CHECKPOINT).is_file() or ((folder / CONFIG).is_file() and (folder / METRICS).is_file())
            if is_run and any(fnmatch.fnmatch(place.relative_to(folder).as_posix().lower(), own) for own in RUN_FILES):
                raise SurefootError(f"{path} belongs to the run in {folder}. Give the {kind} another name.")
    if path.exists() and not path.is_file() and kind == "trace":  # It is streamed, so it can go to /dev/stdout.
        return path
    if path.exists() and not _is_replaceable(path, signature):
        raise SurefootError(f"{path} is there already, and is no {kind}. Choose another name, or remove it first.")
    require_writable(path.parent)
    return path


def _is_replaceable(path: Path, signature: bytes) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return not (start := file.read(256)) or signature in start
