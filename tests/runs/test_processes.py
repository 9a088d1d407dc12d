"""Real trainers in other processes: signals, kill -9 and terminals."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time

import numpy as np
import pytest

import surefoot as sf
from tests.runs.toys import ROOT, Drift, Spot, assert_same_run, checkpoint, resume, train

PATIENCE = 300
# One update would take eleven minutes.
SLOW = """
algorithm = Drift(batch_steps=32_000)
train(algorithm, Walk, env_kwargs={'seconds': 0.02}, steps=1e7, workers=0, progress=True, out=out)
"""


@contextlib.contextmanager
def trainer(script, out, *, terminal=False):
    """A process running `script`, and a function that reads its standard error until a pattern appears."""
    ours, theirs = pty.openpty() if terminal else os.pipe()
    if terminal:
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 50, 0, 0))
    hints = ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE")
    environment = {name: value for name, value in os.environ.items() if name not in hints} | {"TERM": "xterm"}
    command = [sys.executable, "-c", f"import sys; from tests.runs.toys import *; out = sys.argv[1]\n{script}", out]
    heard = bytearray()

    def read_until(pattern):
        deadline = time.monotonic() + PATIENCE
        while not re.search(pattern, text := heard.decode(errors="replace"), re.DOTALL):
            assert select.select([ours], [], [], max(0, deadline - time.monotonic()))[0], text
            more = os.read(ours, 65_536)
            assert more, text
            heard.extend(more)
        return text

    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": theirs}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **streams) as process:
        os.close(theirs)
        try:
            yield process, read_until
        finally:
            process.kill()
            os.close(ours)


@pytest.mark.exhaustive
def test_in_a_terminal_the_bar_moves_during_a_slow_collection_and_ctrl_c_saves(tmp_path):
    with trainer(SLOW, tmp_path, terminal=True) as (process, read_until):
        text = read_until(r"(\bleft\b.*){3}")
        process.send_signal(signal.SIGINT)
        read_until(rf"Saved at step 0\. To carry on:\s+surefoot resume {tmp_path} .*--env \S+:Walk.*KeyboardInterrupt")
        assert process.wait(PATIENCE) == -signal.SIGINT
    assert "━" in text
    assert len(set(re.findall(r"([\d,]+)/10,000,000", text))) >= 3


@pytest.mark.exhaustive
def test_without_a_terminal_there_are_plain_lines_and_sigterm_saves(tmp_path):
    with trainer(SLOW, tmp_path) as (process, read_until):
        read_until("left\n")
        process.terminate()
        text = read_until(r"Saved at step 0\. To carry on:\n  surefoot resume .*KeyboardInterrupt")
        process.wait(PATIENCE)
    lines = re.findall(r"^([\d,]+)/10,000,000 steps  [\d,]+ steps/s  .* left$", text, re.MULTILINE)
    first, last = (int(lines[i].replace(",", "")) for i in (0, -1))
    # Counted in the simulator's steps, the answer is prompt however busy the machine is: 250 are five seconds.
    assert 0 < first <= last < first + 250
    assert "\x1b" not in text
    assert checkpoint(tmp_path)[0]["totals"]["steps"] == 0


KILLED = """
import os, time, warnings

def report(update):
    if update.row["update"] == 5:
        warnings.simplefilter("ignore")
        if os.fork() == 0:  # As a simulator's own process would, it outlives the trainer.
            os.read(0, 1)
            os._exit(0)
        print("under way", file=sys.stderr, flush=True)

train(Drift(schedule="linear"), steps=1e7, out=out, checkpoint_seconds=0.01, callback=report)
"""


@pytest.mark.exhaustive
def test_a_killed_trainer_leaves_no_lock_and_a_run_that_resumes_exactly(tmp_path):
    with trainer(KILLED, tmp_path) as (process, read_until):
        read_until("under way")
        with pytest.raises(sf.SurefootError, match="Another trainer"):
            resume(tmp_path)
        process.kill()
        process.wait(PATIENCE)
        steps = checkpoint(tmp_path)[0]["totals"]["steps"] + 3200
        run = resume(tmp_path, steps)
    assert_same_run(run, train(Drift(schedule="linear"), steps=steps, horizon=1e7))


ACT = """
policy, seen = sf.load(out + "/policy.safetensors"), np.load(out + "/seen.npy")
before = policy.act(seen)
sf.evaluate(policy, Spot, episodes=2)
np.save(out + "/actions.npy", [before, policy.act(seen)])
print("done", file=sys.stderr)
"""


def test_a_policy_loaded_in_a_new_process_normalises_as_it_did_before_and_after_an_evaluation(tmp_path):
    policy = train(env=Spot, out=tmp_path).policy
    seen = np.random.default_rng(0).uniform(size=(50, 2)) * 100 + 1000
    np.save(tmp_path / "seen.npy", seen)
    with trainer(ACT, tmp_path) as (_, read_until):
        read_until("done\n")
    np.testing.assert_array_equal(np.load(tmp_path / "actions.npy"), [policy.act(seen)] * 2)
    assert len(np.unique(policy.act(seen))) > 25  # Unnormalised, they would all be at a bound.
