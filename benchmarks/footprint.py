"""Whole commands from a cold start: wall time beside sb3-contrib, and peak memory against run length. Linux only.

python benchmarks/footprint.py {cold,memory} [--sb3-python PATH]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = [sys.executable, "-m", "surefoot", "train", "trpo"]


def measure(command):
    """Seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=scratch, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()}")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def cold(args):
    peer = [args.sb3_python, str(Path(__file__).resolve().parent / "peers/sb3.py"), "trpo", "CartPole-v1", "100000"]
    commands = {
        "surefoot --help": [sys.executable, "-m", "surefoot", "--help"],
        "surefoot train trpo CartPole-v1": [*TRAIN, "CartPole-v1"],
        "sb3-contrib, 16 copies (the speed benchmark's settings)": [*peer, "--cold"],
    }
    for name, command in commands.items():
        print(f"{name}: {measure(command)[0]:.2f} s", flush=True)


def memory(args):
    short, long = (measure([*TRAIN, args.env, "--steps", steps])[1] for steps in ("1e6", "1e7"))
    print(f"{args.env}: {short:.0f} MB at 1M steps, {long:.0f} MB at 10M ({long / short - 1:+.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["cold", "memory"])
    parser.add_argument("--sb3-python", default=sys.executable, help="an interpreter with sb3-contrib")
    parser.add_argument("--env", default="surefoot/CartPole", help="for the memory runs")
    arguments = parser.parse_args()
    {"cold": cold, "memory": memory}[arguments.what](arguments)
