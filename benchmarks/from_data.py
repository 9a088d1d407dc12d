"""Starting from what the user has: a controller, a model of Stable-Baselines3, or logs. Default settings.

    python benchmarks/from_data.py {lander,cstr,hopper-offline,hopper-sac,load} [--seeds N ...] [--keep FOLDER]

`lander` and `cstr` need the `bench` extra. The teacher and the log are made once, and kept in FOLDER.
"""

import argparse
import csv
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from third_party import PI, reactor

import surefoot as sf
from surefoot.experience.logs.reading import read_data

HOPPER, LANDER, QUIET = "Hopper-v5", "LunarLander-v3", {"progress": False, "workers": 0}


def taught(algorithm, env, teacher, steps, episodes, seeds):
    """Every evaluation plays the same episodes, as the teacher does."""

    def score(policy):
        return sf.evaluate(policy, env, episodes=episodes, seed=1000, workers=0).mean_return

    print(f"The teacher: {score(teacher):.4g}", flush=True)
    for seed in seeds:
        scores = []

        def look(update, scores=scores):
            if update.row["steps"] >= len(scores) * steps / 10:  # The actor stands still in the first update.
                scores.append(score(update.policy))

        sf.train(algorithm, env, steps=steps, seed=seed, start_from=teacher, callback=look, eval_episodes=0, **QUIET)
        each = ", ".join(f"{one:.4g}" for one in scores)
        print(
            f"seed {seed}: first {scores[0]:.4g}, worst {min(scores):.4g}, last {scores[-1]:.4g} ({each})", flush=True
        )


def lander(args):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    if not (path := args.keep / "lander.zip").exists():  # RL Zoo's settings, for 60% of its steps.
        zoo = {"n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01}
        PPO("MlpPolicy", make_vec_env(LANDER, 16, seed=0), seed=0, device="cpu", **zoo).learn(600_000).save(path)
    taught(sf.PPO(), LANDER, PPO.load(path, device="cpu"), 300_000, 100, args.seeds)


def cstr(args):
    taught(sf.SAC(), reactor, PI(40, 1), 30_000, 1, args.seeds)  # The best of third_party.py's grid.


def hopper_log(folder):
    """A trace with 100k steps of a half-trained policy, which samples, and 100k of random actions."""
    if not (path := folder / "hopper.csv").exists():
        random = np.random.default_rng(0)

        def stop_halfway(update):
            if update.row["episode_return"] >= 1500:
                update.stop()

        half = sf.train(sf.TRPO(), HOPPER, steps=1e6, seed=100, callback=stop_halfway, eval_episodes=0, **QUIET).policy
        players = (half, 400), (lambda _: random.uniform(-1, 1, 3), 6000)
        with path.open("w", newline="") as file:
            for number, (player, episodes) in enumerate(players):
                sf.evaluate(
                    player, HOPPER, episodes=episodes, deterministic=False, trace=folder / "part.csv", workers=0
                )
                header, *rows = csv.reader((folder / "part.csv").read_text().splitlines())
                csv.writer(file).writerows([header] + [[f"{number}-{row[0]}", *row[1:]] for row in rows[:100_000]])
    return path


def hopper_offline(args):
    logs = read_data(path := hopper_log(args.keep), {}, None)
    returns = np.add.reduceat(logs.reward, starts := np.flatnonzero(logs.first))
    by_steps = np.average(returns, weights=np.diff(starts, append=len(logs)))
    print(f"The log's mean return: {returns.mean():.0f} by episode, {by_steps:.0f} by step", flush=True)
    for algorithm in (sf.BC, sf.IQL):
        for seed in args.seeds:
            run = sf.train(algorithm(), data=path, steps=30_000, seed=seed, progress=False)
            score = sf.evaluate(run.policy, HOPPER, episodes=30, seed=1000 + seed, workers=0).mean_return
            print(f"{algorithm.__name__}, seed {seed}: {score:.0f} after {run.seconds:.0f} s", flush=True)


def hopper_sac(args):
    for data, steps in ((hopper_log(args.keep), 50_000), (None, 100_000)):
        for seed in args.seeds:
            run = sf.train(sf.SAC(), HOPPER, data=data, steps=steps, seed=seed, eval_episodes=30, **QUIET)
            print(
                f"{steps:,} steps {'with' if data else 'without'} the log, seed {seed}: {run.score.mean_return:.0f}",
                flush=True,
            )


def load(args):
    """Hopper's 18 columns, with semicolons and decimal commas."""
    names = [*(f"observation.{i}" for i in range(11)), *(f"action.{i}" for i in range(3)), "reward"]
    block = np.random.default_rng(0).normal(size=(1000, len(names))).astype(np.float32)
    lines = [";".join(map(str, row)).replace(".", ",") for row in block]
    for thousands in (100, 1000):
        with (path := args.keep / "large.csv").open("w") as file:
            file.write(";".join(["episode", *names, "terminated", "truncated"]) + "\n")
            for episode in range(thousands):
                file.writelines(f"{episode};{line};0;0\n" for line in lines)
        started = time.perf_counter()
        read_data(path, {}, None)
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{thousands * 1000:,} rows: {seconds:.1f} s, and the process has peaked at {peak:.0f} MB")
        path.unlink()


if __name__ == "__main__":
    rows = {row.__name__.replace("_", "-"): row for row in (lander, cstr, hopper_offline, hopper_sac, load)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("row", choices=rows)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, default=Path(tempfile.gettempdir()) / "surefoot-from-data")
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    rows[arguments.row](arguments)
