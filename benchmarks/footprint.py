"""Wall time of a whole command, peak memory, and what saving a full replay costs. Linux only.

python benchmarks/footprint.py {command,memory,images,checkpoint} [--sb3-python PATH] [--rounds N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed import PEERS, PIXELS

TRAIN = [sys.executable, "-m", "surefoot", "train", "trpo"]


def measure(command, cache=None):
    """Seconds and peak megabytes. Compiled programs are kept in `cache`, or else in an empty folder."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        variables = os.environ | {"XDG_CACHE_HOME": cache or scratch}
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=scratch, stdout=output, stderr=output, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()}")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def command(args):
    """The peer has the speed benchmark's settings."""
    peer = [args.sb3_python, PEERS.resolve() / "sb3.py", "trpo", "CartPole-v1", "100000", "--cold"]
    print(f"surefoot --help: {measure([sys.executable, '-m', 'surefoot', '--help'])[0]:.2f} s")
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as cache:
            first, second = (measure([*TRAIN, "CartPole-v1", "--seed", seed], cache)[0] for seed in "01")
        theirs = measure(peer)[0]
        print(
            f"surefoot train trpo CartPole-v1: {first:.1f} s, then {second:.1f} s; sb3-contrib: {theirs:.1f} s "
            f"({theirs / first:.1f}x, {theirs / second:.1f}x)",
            flush=True,
        )


def images(args):
    peak = measure([*TRAIN[:-1], "ppo", PIXELS, "--steps", "4096", "--eval-episodes", "0"])[1]
    print(f"PPO's defaults on 84×84×4 images: {peak:.0f} MB")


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
    rows = {row.__name__: row for row in (command, memory, images, checkpoint)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=rows)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sb3-python", default=sys.executable, help="an interpreter with sb3-contrib")
    parser.add_argument("--env", default="surefoot/CartPole", help="for the memory runs")
    arguments = parser.parse_args()
    rows[arguments.what](arguments)
