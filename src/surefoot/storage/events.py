"""TensorBoard's event file. tensorboardX's own writer keeps a thread, which would hide a full disk and outlive a
failed run, so only its message classes are used, and they are imported only when there is a file to write."""

import math
import os
import struct
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from surefoot.storage.files import append, replace_file, writing
from surefoot.storage.outputs import EVENTS
from surefoot.storage.rows import Row

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")


def begin_events(folder: Path, steps: int) -> Path:
    """Keep the events up to `steps`, and return the file for later ones.

    A running TensorBoard would wait for ever at its old offset in a truncated file. So after a truncation the events go
    to a new file, which begins by telling it to forget the later ones.
    """
    from tensorboardX.proto.event_pb2 import Event, SessionLog

    paths, was_cut = sorted(folder.glob(f"{EVENTS}*")), False
    for path in paths:
        with writing(path), path.open("r+b") as file:
            kept = 0
            while (event := _next_event(file)) is not None and (event.step <= steps or not event.summary.value):
                kept = file.tell()
            if kept < os.fstat(file.fileno()).st_size or not kept:
                file.truncate(kept)
                was_cut = True
    if paths and not was_cut:
        return paths[-1]
    path = folder / (f"{EVENTS}.{len(paths):06d}" if paths else EVENTS)
    # TensorBoard takes the first start that it sees for the run's own.
    restarts = [Event(step=steps + 1, session_log=SessionLog(status=SessionLog.START))] * (2 if paths else 0)
    replace_file(path, *map(_record, [Event(wall_time=time.time(), file_version="brain.Event:2"), *restarts]))
    return path


def add_events(path: Path, rows: Sequence[Row]) -> None:
    from tensorboardX.proto.event_pb2 import Event

    records = []
    for row in rows:
        # TensorBoard draws a thousand points at most, so a long run's events thin out as it goes.
        if row["update"] % (1 + row["update"] // 1000) == 0 or "eval_return" in row:
            event = Event(wall_time=time.time(), step=int(row["steps"]))
            for name, value in row.items():
                if name != "steps" and not math.isnan(value):
                    event.summary.value.add(tag=name, simple_value=value)
            records.append(_record(event))
    append(path, b"".join(records))


def _record(event: Any) -> bytes:
    from tensorboardX.record_writer import masked_crc32c

    body = event.SerializeToString()
    return b"".join(part + _CHECKSUM.pack(masked_crc32c(part)) for part in (_LENGTH.pack(len(body)), body))


def _next_event(file: BinaryIO) -> Any:
    """The next event; or None at the end of the file, or at a record that a crash left unfinished."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
    from tensorboardX.proto.event_pb2 import Event

    head = file.read(_LENGTH.size + _CHECKSUM.size)
    length = _LENGTH.unpack_from(head)[0] if len(head) >= _LENGTH.size else 0
    if not 0 < length <= os.fstat(file.fileno()).st_size - file.tell() - _CHECKSUM.size:
        return None
    try:
        return Event.FromString(file.read(length + _CHECKSUM.size)[:length])
    except DecodeError:
        return None
