"""Wall time from a cold start, peak memory against run length, and what saving a full replay costs. Linux only.

python benchmarks/footprint.py {cold,memory,checkpoint} [--sb3-python PATH]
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
        "sb3-contrib, 16 environments (the speed benchmark's settings)": [*peer, "--cold"],
    }
    for name, command in commands.items():
        print(f"{name}: {measure(command)[0]:.2f} s", flush=True)


def memory(args):
    short, long = (measure([*TRAIN, args.env, "--steps", steps])[1] for steps in ("1e6", "1e7"))
    print(f"{args.env}: {short:.0f} MB at 1M steps, {long:.0f} MB at 10M ({long / short - 1:+.1%})")


def checkpoint(args):
    """A replay of a million steps of HalfCheetah's size is filled, and then saved three times."""
    import numpy as np
    from gymnasium import spaces

    import surefoot as sf
    from surefoot.training.recorder import RunRecorder

    class Wide(sf.Env):
        observation_space, action_space = spaces.Box(-np.inf, np.inf, (17,)), spaces.Box(-1, 1, (6,))
        max_episode_steps = 1000

        def reset(self, key):
            return (np.zeros(17, np.float32),) * 2

        def step(self, state, action, key):
            return (after := 0.9 * state + action[np.arange(17) % 6]), sf.Outcome(after, after[0])

    save, saves = RunRecorder.save, []

    def timed_save(recorder):
        started = time.perf_counter()
        save(recorder)
        saves.append(time.perf_counter() - started)

    RunRecorder.save = timed_save
    algorithm = sf.SAC(warmup_steps=10**6, batch_steps=10_000, updates_per_step=0.002)
    with tempfile.TemporaryDirectory(dir=".") as out:
        sf.train(algorithm, Wide, steps=1_050_000, num_envs=100, out=out, eval_episodes=0, progress=False)
        for extra in range(1, 3):
            sf.resume(out, steps=1_050_000 + 10_000 * extra, env=Wide, progress=False)
        size = (Path(out) / "checkpoint.safetensors").stat().st_size / 1e6
    each = ", ".join(f"{seconds:.2f} s ({seconds / 30:.1%})" for seconds in saves[-3:])
    print(f"Saving {size:.0f} MB, and its share of the 30 s between checkpoints: {each}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["cold", "memory", "checkpoint"])
    parser.add_argument("--sb3-python", default=sys.executable, help="an interpreter with sb3-contrib")
    parser.add_argument("--env", default="surefoot/CartPole", help="for the memory runs")
    arguments = parser.parse_args()
    {"cold": cold, "memory": memory, "checkpoint": checkpoint}[arguments.what](arguments)
