"""The command as a whole: help, exit statuses, and what goes to which stream."""

import json
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest

import surefoot as sf
from surefoot.algorithms import registry
from surefoot.cli import listing
from surefoot.cli.main import COMMANDS
from surefoot.cli.output import Report
from surefoot.envs.tasks import TASKS
from surefoot.errors import SurefootWarning

OWN = Path(__file__).with_name("own.py")


def test_help_and_version_import_nothing_heavy():
    script = """
import runpy, sys
for sys.argv[1:] in (["--help"], ["--version"], []):
    try:
        runpy.run_module("surefoot", run_name="__main__")
    except SystemExit as end:
        assert end.code == 0
assert not {"jax", "numpy", "gymnasium", "equinox"} & sys.modules.keys()
"""
    out = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert f"surefoot {sf.__version__}" in out
    assert all(f"\n  {name} " in out for name in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(surefoot, command):
    result = surefoot(f"{command} --json --help")
    assert result.status == 0
    assert result.out.startswith(f"usage: surefoot {command}")
    assert surefoot(f"help {command}").out == result.out


def test_an_unknown_command_is_named_with_the_nearest(surefoot):
    assert "'trian'. Did you mean 'train'?" in surefoot("trian trpo").error
    assert "Did you mean 'eval'?" in surefoot("evaluate runs/x").error


def test_list_shows_everything_that_ships(surefoot):
    text, data = surefoot("list").out, surefoot("list --json").json
    assert all(name in text for name in [*registry.ALGORITHMS, *TASKS, "CartPole-v1"])
    assert list(data["algorithms"]) == list(registry.ALGORITHMS)
    assert list(data["tasks"]) == list(TASKS)


def test_a_warning_is_one_line_and_a_third_partys_keeps_its_source(surefoot, monkeypatch):
    def run(words):
        warnings.warn("mind [bold]the\n  gap", SurefootWarning, stacklevel=1)
        warnings.warn_explicit("\x1b[33mWARN: old\x1b[0m", FutureWarning, "plant.py", 12)
        return Report("done", {})

    monkeypatch.setattr(listing, "run", run)
    assert surefoot("list").err == "surefoot: warning: mind [bold]the gap\nplant.py:12: FutureWarning: old\n"


def test_json_is_strict(surefoot, monkeypatch):
    monkeypatch.setattr(listing, "run", lambda words: Report("", {"a": [float("nan"), 1.5], "b": float("inf")}))
    assert surefoot("list --json").json == {"a": [None, 1.5], "b": None}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_before_anything_is_saved_leaves_nothing(surefoot, here, number):
    (here / "slow.py").write_text(f"import signal\ndef make():\n    signal.raise_signal({int(number)})\n")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    try:
        result = surefoot("train trpo slow.py:make")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (result.status, result.out, result.err) == (130, "", "surefoot: interrupted\n")
    assert not (here / "runs").exists()


def test_an_exception_in_the_environment_reaches_the_user_as_itself(surefoot, here):
    shutil.copy(OWN, here)
    with pytest.raises(ZeroDivisionError, match="the simulator broke"):
        surefoot("train trpo own.py:Paid --env-kwargs broken=true --json")


def test_json_stays_alone_on_standard_output_until_the_process_ends(here):
    script = """
import atexit, ctypes, os, subprocess, sys
from surefoot.cli import process
atexit.register(print, "at exit")
with process.reserved_stdout(for_good=True) as stdout:
    print("from Python")
    print("from its first stream", file=sys.__stdout__)
    subprocess.run(["echo", "from a child"])
    process.say("{}", stdout)
ctypes.CDLL(None).printf(b"from C")
"""
    done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    assert json.loads(done.stdout) == {}
    assert all(text in done.stderr for text in ("at exit", "from Python", "first stream", "from a child", "from C"))


def test_sigterm_saves_and_exits_with_130(here):
    line = "train trpo surefoot/CartPole --steps 1e11 --hidden-sizes 4 --batch-steps 64 --json --out"
    command = [sys.executable, "-m", "surefoot", *line.split(), "my run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            deadline = time.monotonic() + 300
            while not (here / "my run/metrics.csv").exists() and child.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
            child.terminate()
            out, err = child.communicate(timeout=300)
        finally:
            child.kill()
    assert (child.returncode, out) == (130, "")
    assert "surefoot resume 'my run'" in err
    assert "Traceback" not in err
