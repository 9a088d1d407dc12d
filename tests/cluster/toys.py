"""Environments that kill their own process, and commands in other processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from tests.runs.toys import ROOT, Walk


class Mortal(Walk):
    """Notes each step in a diary. The first copy to come to its step `fatal` kills its process there."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, folder, fatal=None, seconds=0.0):
        super().__init__(seconds=seconds)
        self.folder, self.fatal, self.steps = Path(folder), fatal, 0

    def step(self, action):
        if "RAY_RAYLET_PID" not in os.environ:  # A process that only looks at the environment.
            return super().step(action)
        self.steps += 1
        if self.steps == self.fatal:
            try:
                (self.folder / "killed").touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        with (self.folder / f"diary-{os.getpid()}").open("a") as diary:
            diary.write(".")
        return super().step(action)


def steps_elsewhere(folder):
    """The steps that each other process has really taken."""
    return [path.stat().st_size for path in folder.glob("diary-*") if path.name != f"diary-{os.getpid()}"]


def surefoot(*words):
    command = [sys.executable, "-m", "surefoot", *(word for text in words for word in str(text).split())]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_rows(folder, rows, process):
    deadline = time.monotonic() + 240
    while not (folder / "metrics.csv").exists() or len((folder / "metrics.csv").read_bytes().splitlines()) <= rows:
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def listeners():
    """The address of every listening TCP socket, in the kernel's hexadecimal."""
    tables = [path for path in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A"]


def beyond_loopback(addresses):
    return [each for each in addresses if not each.endswith(("0100007F", "00000000000000000000000001000000"))]


def whole_episodes(run):
    """Whether every episode in the log is one whole `Walk`."""
    lengths = run.metrics["episode_length"]
    return set(lengths[~np.isnan(lengths)]) == {7}
