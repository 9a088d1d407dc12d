import struct
import tracemalloc

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

import surefoot as sf
from surefoot.storage.folder import Totals
from surefoot.storage.log import Log
from surefoot.storage.outputs import EVENTS
from tests.runs.toys import metrics_file, resume, stop_after, train

COLUMNS = ["update", "steps", "episodes", "loss"]


def events(folder, name=EVENTS):
    content, found = (folder / name).read_bytes(), []
    while content:
        length, checksum = struct.unpack_from("<QI", content)
        body = content[12 : 12 + length]
        assert checksum == masked_crc32c(content[:8])
        assert struct.unpack_from("<I", content, 12 + length) == (masked_crc32c(body),)
        found.append(Event.FromString(body))
        content = content[16 + length :]
    return found


def written(folder, updates):
    log = Log(COLUMNS, folder)
    log.begin(Totals())
    log.add([{"update": i, "steps": 10 * i, "episodes": 0, "loss": i / 3} for i in range(1, updates + 1)])
    return log


def reopened(folder, updates):
    log = Log(COLUMNS, folder)
    log.begin(Totals(steps=10 * updates, updates=updates))
    return log


def test_events_hold_the_rows_and_a_resumed_run_adds_to_them(tmp_path):
    train(out=tmp_path, callback=stop_after(4))
    before, inode = (tmp_path / EVENTS).read_bytes(), (tmp_path / EVENTS).stat().st_ino
    metrics = resume(tmp_path).metrics
    assert (tmp_path / EVENTS).read_bytes().startswith(before)
    assert (tmp_path / EVENTS).stat().st_ino == inode
    first, *rest = events(tmp_path)
    assert first.file_version == "brain.Event:2"
    assert [event.step for event in rest] == metrics["steps"].tolist()
    for name in ("episode_return", "push"):
        values = [{value.tag: value.simple_value for value in e.summary.value}.get(name, np.nan) for e in rest]
        np.testing.assert_allclose(values, metrics[name], rtol=1e-6)


def test_what_a_power_cut_leaves_after_the_counted_rows_is_dropped(tmp_path):
    written(tmp_path, 3)
    for name in ("metrics.csv", EVENTS):
        with (tmp_path / name).open("ab") as file:
            file.write(b"\0" * 100 + b"\n")
    assert reopened(tmp_path, 3).arrays()["update"].tolist() == [1, 2, 3]
    assert [event.step for event in events(tmp_path)] == [0, 10, 20, 30]


def test_after_a_cut_the_events_go_on_in_a_later_file_that_has_tensorboard_forget_the_rest(tmp_path):
    written(tmp_path, 3)
    reopened(tmp_path, 2).add([{"update": 3, "steps": 30, "episodes": 0}])
    reopened(tmp_path, 3).add([{"update": 4, "steps": 40, "episodes": 0}])
    first, second = sorted(tmp_path.glob("*tfevents*"))
    assert [event.step for event in events(tmp_path, first.name)] == [0, 10, 20]
    steps = [(event.step, event.HasField("session_log")) for event in events(tmp_path, second.name)]
    assert steps == [(0, False), (21, True), (21, True), (30, False), (40, False)]


def test_metrics_that_a_spreadsheet_saved_still_resume(tmp_path):
    before, path = written(tmp_path, 3).arrays(), tmp_path / "metrics.csv"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_equal(reopened(tmp_path, 3).arrays(), before)
    np.testing.assert_equal(metrics_file(tmp_path), before)


@pytest.mark.parametrize("text", ["", "update;steps\n1;10\n", "update,steps,episodes\n1,ten,0\n"])
def test_spoiled_metrics_are_refused_until_they_are_moved_away(tmp_path, text):
    (tmp_path / "metrics.csv").write_text(text)
    with pytest.raises(sf.SurefootError, match="move it away"):
        reopened(tmp_path, 3)
    (tmp_path / "metrics.csv").unlink()
    assert reopened(tmp_path, 3).arrays()["update"].size == 0


def test_a_long_run_has_few_events_and_is_reopened_in_little_memory(tmp_path):
    written(tmp_path, 10_000)
    assert len(events(tmp_path)) < 3000
    tracemalloc.start()
    try:
        reopened(tmp_path, 10_000).arrays()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000 * len(COLUMNS) * 30
