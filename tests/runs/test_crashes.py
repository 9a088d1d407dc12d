"""A run that is cut at any write, by a kill or a full disk, resumes to where an unbroken one ends."""

import contextlib
import errno
import itertools
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import surefoot as sf
from surefoot.storage.outputs import EVENTS
from tests.runs.test_log import events
from tests.runs.toys import assert_same_run, checkpoint, files_in, metrics_file, resume, train, untimed

JOB = {"steps": 96, "horizon": 320, "eval_every": 64, "eval_episodes": 3, "keep_every": 64, "checkpoint_seconds": 0}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("unbroken"), **JOB)


@contextlib.contextmanager
def watching_writes(folder, moment):
    """Call `moment` in the middle of each write in `folder`, and before each rename and removal."""

    class Halting:
        def __init__(self, file):
            self.file, self.flush, self.fileno = file, file.flush, file.fileno

        def write(self, content):
            self.file.write(content[: len(content) // 2])
            self.file.flush()
            moment("write")
            self.file.write(content[len(content) // 2 :])

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

    def opening(path, mode="r", *args, open_=Path.open, **kwargs):
        file = open_(path, mode, *args, **kwargs)
        return Halting(file) if mode in ("wb", "ab") and path.is_relative_to(folder) else file

    def watched(name, method):
        def call(path, *args, **kwargs):
            if path.is_relative_to(folder):
                moment(name)
            return method(path, *args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", opening)
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, watched(name, getattr(Path, name)))
        yield


def moments_of(folder, work):
    """What a kill at each moment of `work` would leave."""
    moments = []
    with watching_writes(folder, lambda _: moments.append(files_in(folder))):
        work()
    return [files for files, _ in itertools.groupby(moments)]


def lay_out(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def assert_finishes_like(unbroken, out):
    for path in out.rglob("[pb]*.safetensors"):
        sf.load(path)
    has_checkpoint = (out / "checkpoint.safetensors").exists()
    assert_same_run(resume(out) if has_checkpoint else train(out=out, **JOB), unbroken)
    np.testing.assert_equal(untimed(metrics_file(out)), untimed(unbroken.metrics))
    np.testing.assert_equal(checkpoint(out)[1], checkpoint(unbroken.out)[1])
    logged = [event for path in sorted(out.glob(f"{EVENTS}*")) for event in events(out, path.name)]
    assert [event.step for event in logged if event.summary.value] == [32, 64, 96]
    files, wanted = files_in(out), files_in(unbroken.out)
    assert {name for name in files if not name.startswith(f"{EVENTS}.")} == wanted.keys()
    for name in ("config.toml", "best.safetensors", "snapshots/policy-000000000064.safetensors"):
        assert files[name] == wanted[name]


@pytest.mark.exhaustive
def test_a_kill_at_every_write(unbroken, tmp_path):
    moments = moments_of(tmp_path / "run", lambda: train(out=tmp_path / "run", **JOB))
    assert len(moments) > 40
    for i, files in enumerate(moments):
        assert_finishes_like(unbroken, lay_out(files, tmp_path / str(i)))


def test_a_kill_while_resuming_from_a_kill(unbroken, tmp_path):
    moments = moments_of(tmp_path / "run", lambda: train(out=tmp_path / "run", **JOB))
    torn = next(files for files in moments if b"\n2," in files.get("metrics.csv", b""))
    out = lay_out(torn, tmp_path / "torn")
    for i, files in enumerate(moments_of(out, lambda: resume(out))[:14]):
        assert_finishes_like(unbroken, lay_out(files, tmp_path / str(i)))


def test_a_kill_while_overwriting_leaves_a_folder_that_can_be_trained_in(unbroken, tmp_path):
    out = lay_out(files_in(unbroken.out), tmp_path / "run")
    for i, files in enumerate(moments_of(out, lambda: train(out=out, overwrite=True, **JOB))[:10]):
        run = train(out=lay_out(files, tmp_path / str(i)), resume_if_exists=True, **JOB)
        assert run.policy == unbroken.policy


def disk_that_fills(room, *, for_good=True):
    writes = itertools.count()

    def moment(kind):
        if kind == "write" and ((count := next(writes)) == room or (for_good and count > room)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return moment


@pytest.mark.exhaustive
@pytest.mark.parametrize("for_good", [True, False], ids=["stays full", "full for a moment"])
def test_a_full_disk_at_every_write(unbroken, tmp_path, for_good):
    moments = []
    with watching_writes(tmp_path, moments.append):
        train(out=tmp_path / "counted", **JOB)
    assert moments.count("write") > 15
    for room in range(moments.count("write")):
        out = tmp_path / str(room)
        with (
            watching_writes(out, disk_that_fills(room, for_good=for_good)),
            pytest.raises(sf.SurefootError, match=r"Cannot write .*No space left on device\. Free some space"),
        ):
            train(out=out, **JOB)
        assert not list(out.rglob("*.partial"))
        assert_finishes_like(unbroken, out)


def test_an_interrupt_on_a_full_disk_says_which_step_was_really_saved(tmp_path, capsys):
    with contextlib.ExitStack() as stack:

        def fill_and_interrupt(update):
            stack.enter_context(watching_writes(tmp_path, disk_that_fills(0)))
            signal.raise_signal(signal.SIGINT)

        with pytest.raises(KeyboardInterrupt):
            train(out=tmp_path, callback=fill_and_interrupt)
    assert "Saved at step 0." in capsys.readouterr().err
