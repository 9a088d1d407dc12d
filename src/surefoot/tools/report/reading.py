"""Reading run folders for a report: settings, the log and the outcome. No policy is opened, and no code is run."""

import csv
import dataclasses
import io
import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import SurefootError
from surefoot.storage.outputs import CONFIG, FAILURE, METRICS, SCORE, VERDICT
from surefoot.text import read_text
from surefoot.withholding import scrubbed, withheld

_MOST_BYTES = 1 << 30


@dataclasses.dataclass(frozen=True)
class Logged:
    path: Path
    settings: dict[str, Any]
    """The settings, flattened: a table's entries have dotted names."""
    columns: dict[str, np.ndarray]
    score: Mapping[str, Any] | None
    """The last policy's score, if the run reached its final evaluation."""
    verdict: str | None
    failure: str | None

    @property
    def steps(self) -> int:
        return int(self.columns["steps"].max(initial=0))


def read_runs(paths: Sequence[Path]) -> list[Logged]:
    """Every run in these folders or under them, once."""
    found: dict[Path, Path] = {}
    for path in paths:
        folders = sorted(log.parent for log in path.rglob(METRICS) if (log.parent / CONFIG).is_file())
        if not folders:
            raise SurefootError(f"There is no run in or under {path}. Name folders that train wrote, or their parent.")
        found |= {folder.resolve(): folder for folder in folders}
    return [_read(folder) for folder in found.values()]


def _read(folder: Path) -> Logged:
    def text(name: str) -> str | None:
        return read_text(folder / name, "file of a run", _MOST_BYTES) if (folder / name).exists() else None

    name = CONFIG
    try:
        settings = dict(_flat(withheld(tomllib.loads(text(name) or ""))))
        columns = _columns(text(name := METRICS) or "")
        score = json.loads(text(name := SCORE) or "null")
        verdict = json.loads(text(name := VERDICT) or '{"status": null}')["status"]
        if not {"algorithm", "env", "seed"} <= settings.keys():
            raise ValueError(name := CONFIG)
    except (ValueError, KeyError, TypeError):
        raise SurefootError(
            f"{folder / name} is no longer as Surefoot wrote it. Restore it, or leave that run out."
        ) from None
    failure = text(FAILURE)
    return Logged(folder, settings, columns, score, verdict, failure and scrubbed(failure.strip()))


def _columns(text: str) -> dict[str, np.ndarray]:
    # A run that is still going, or that crashed, may end in part of a line.
    header, _, body = text[: text.rfind("\n") + 1].partition("\n")
    names = next(csv.reader([header]))
    for gap, filled in ((",,", ",nan,"), (",,", ",nan,"), (",\n", ",nan\n")):
        body = body.replace(gap, filled)
    table = np.loadtxt(io.StringIO(body), delimiter=",", ndmin=2) if body.strip() else np.zeros((0, len(names)))
    if not {"steps", "seconds", "episodes"} <= set(names):
        raise ValueError
    return dict(zip(names, table.T, strict=True))


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
