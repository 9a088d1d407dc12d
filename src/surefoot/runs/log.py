"""The log of a run: in memory, in metrics.csv and in TensorBoard's events."""

import array
import csv
import io
import math
import os
import struct
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from surefoot.errors import SurefootError
from surefoot.runs.files import replace_file, writing
from surefoot.runs.folder import EVENTS, METRICS
from surefoot.runs.rows import Row

_COUNTS = ("update", "steps", "episodes")


class Log:
    """Rows, one for each update. With no folder they are kept in memory alone."""

    def __init__(self, columns: Sequence[str], folder: Path | None) -> None:
        self.columns, self._folder, self._values = list(columns), folder, array.array("d")

    def begin(self, updates: int) -> None:
        """Start the files afresh, with the rows of the first `updates` updates. Later ones will be made again."""
        if self._folder is not None:
            rows = [row for row in _read(self._folder / METRICS) if row["update"] <= updates] if updates else []
            self.columns += [name for name in (rows[0] if rows else ()) if name not in self.columns]
            replace_file(self._folder / METRICS, _csv([self.columns]) + self._remember(rows))
            replace_file(self._folder / EVENTS, _events(rows, first=True))

    def add(self, rows: Sequence[Row]) -> None:
        lines = self._remember(rows)
        if self._folder is not None:
            for path, content in ((self._folder / METRICS, lines), (self._folder / EVENTS, _events(rows))):
                with writing(path), path.open("ab") as file:
                    file.write(content)

    def sync(self) -> None:
        """Make the rows so far survive a power cut, as the checkpoint that counts them will."""
        if self._folder is not None:
            with writing(self._folder / METRICS), (self._folder / METRICS).open("ab") as file:
                os.fsync(file.fileno())

    def arrays(self) -> dict[str, np.ndarray]:
        table = np.array(self._values).reshape(-1, len(self.columns))
        return {name: table[:, i].astype(int if name in _COUNTS else float) for i, name in enumerate(self.columns)}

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


def _read(path: Path) -> list[Row]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        # A crash can leave half a line at the end.
        header, *lines = csv.reader(io.StringIO(text[: text.rindex("\n") + 1]))
        rows = [{name: float(cell or "nan") for name, cell in zip(header, line, strict=True)} for line in lines if line]
        if not set(_COUNTS) <= set(header):
            raise ValueError
    except FileNotFoundError:
        return []
    except (ValueError, csv.Error):
        raise SurefootError(
            f"{path} is no longer as Surefoot wrote it. Restore it, or move it away to resume without the earlier rows."
        ) from None
    return rows


def _events(rows: Sequence[Row], *, first: bool = False) -> bytes:
    # tensorboardX's own writer keeps a thread, which would hide a full disk and outlive a failed run.
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    events = [Event(wall_time=time.time(), file_version="brain.Event:2")] if first else []
    for row in rows:
        # TensorBoard draws a thousand points at most, so a long run's events thin out as it goes.
        if row["update"] % (1 + row["update"] // 1000) == 0 or not math.isnan(row.get("eval_return", math.nan)):
            events.append(Event(wall_time=time.time(), step=int(row["steps"])))
            for name, value in row.items():
                if name != "steps" and not math.isnan(value):
                    events[-1].summary.value.add(tag=name, simple_value=value)
    records = []
    for event in events:
        body = event.SerializeToString()
        for part in (struct.pack("<Q", len(body)), body):
            records += [part, struct.pack("<I", masked_crc32c(part))]
    return b"".join(records)
