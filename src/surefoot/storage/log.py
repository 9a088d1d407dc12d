"""The log of a run: in memory, in metrics.csv and in TensorBoard's events."""

import array
import csv
import io
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from surefoot.errors import SurefootError
from surefoot.storage.events import add_events, begin_events
from surefoot.storage.files import append, replace_file, writing
from surefoot.storage.folder import Totals
from surefoot.storage.outputs import METRICS
from surefoot.storage.rows import Row

_COUNTS = ("update", "steps", "episodes")


class Log:
    """Rows, one for each update, at eight bytes a number. With no folder they are kept in memory alone."""

    def __init__(self, columns: Sequence[str], folder: Path | None) -> None:
        self.columns, self._folder, self._values = list(columns), folder, array.array("d")

    def begin(self, totals: Totals) -> None:
        """Truncate the files to the rows that `totals` counts. Later rows will be produced again."""
        if self._folder is None:
            return
        lines = bytearray()
        for row in _read(self._folder / METRICS, totals.updates):
            if not lines:  # An earlier part of the run may have evaluated, where this one does not.
                self.columns += [name for name in row if name not in self.columns]
            lines += self._remember([row])
        replace_file(self._folder / METRICS, _csv([self.columns]) + lines)
        self._events = begin_events(self._folder, totals.steps)

    def add(self, rows: Sequence[Row]) -> None:
        lines = self._remember(rows)
        if self._folder is not None:
            append(self._folder / METRICS, lines)
            add_events(self._events, rows)

    def sync(self) -> None:
        """Flush the rows to disk, so that they survive a power cut as the checkpoint that counts them will."""
        if self._folder is not None:
            with writing(self._folder / METRICS), (self._folder / METRICS).open("ab") as file:
                os.fsync(file.fileno())

    def arrays(self) -> dict[str, np.ndarray]:
        """The columns, once the last row is in. They share this log's memory, which spares a long run a copy."""
        table = np.frombuffer(self._values).reshape(-1, len(self.columns))
        named = zip(self.columns, table.T, strict=True)
        return {name: column.astype(int) if name in _COUNTS else column for name, column in named}

    def _remember(self, rows: Sequence[Row]) -> bytes:
        """Keep rows exactly as a reader of the file would find them, and return their lines."""
        cells = [[_cell(name, row.get(name, math.nan)) for name in self.columns] for row in rows]
        self._values.extend(float(cell or "nan") for line in cells for cell in line)
        return _csv(cells)


def _cell(name: str, value: float) -> str:
    return "" if math.isnan(value) else str(int(value)) if name in _COUNTS else f"{value:.9g}"


def _csv(lines: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode()


def _read(path: Path, updates: int) -> Iterator[Row]:
    """The rows up to update number `updates`. What follows them is not read, since a crash can leave anything there."""
    if not (updates and path.exists()):
        return
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = csv.reader(line for line in file if line.endswith("\n") and line.strip())
            header = next(lines, [])
            if not set(_COUNTS) <= set(header):
                raise ValueError
            for line in lines:
                row = {name: float(cell or "nan") for name, cell in zip(header, line, strict=True)}
                if row["update"] <= updates:
                    yield row
                if row["update"] >= updates:
                    return
    except OSError as error:
        raise SurefootError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except (ValueError, csv.Error):
        raise SurefootError(
            f"{path} is no longer as Surefoot wrote it. Restore it, or move it away to resume without the earlier rows."
        ) from None
