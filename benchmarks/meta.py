"""MAML and variBAD on the task families, for seeds 0, 1, 2; and MAML's speed, which wants a quiet machine.

python benchmarks/meta.py [ROW ...] [--out FOLDER]
"""

import argparse
import dataclasses
import statistics
from pathlib import Path

import numpy as np

import surefoot as sf

NAVIGATION, GRID = "surefoot/Navigation2D", "surefoot/GridGoal"
RL2 = sf.VariBAD(inputs=("latent",), joint=True, reward_decoder=None, latent_relu=True, latent_size=32)


@dataclasses.dataclass(frozen=True)
class Row:
    algorithm: sf.Algorithm
    env: str
    steps: int
    seeds: int = 3
    seconds: float = np.inf
    tasks: int = 200


ROWS = {
    "maml-navigation": Row(sf.MAML(), NAVIGATION, 8_000_000),
    "maml-cheetah": Row(sf.MAML(), "surefoot/HalfCheetahDirection", 10**9, seeds=1, seconds=1800, tasks=10),
    "varibad-grid": Row(sf.VariBAD(), GRID, 4_000_000),
    "rl2-grid": Row(RL2, GRID, 4_000_000, seeds=1),
    "oracle-grid": Row(sf.VariBAD(inputs=("state", "task")), GRID, 4_000_000, seeds=1),
}


def score(row, seed, out):
    """MAML's mean return after 0 to 3 updates, on 40 episodes each as in its paper.

    For the others, each episode's greedy return over all 21 goals, and their sum.
    """

    def stop_in_time(update):
        if update.row["seconds"] >= row.seconds:
            update.stop()

    options = {"callback": stop_in_time if row.seconds < np.inf else None, "eval_episodes": 0, "progress": False}
    run = sf.train(row.algorithm, row.env, steps=row.steps, seed=seed, out=out, **options)
    if isinstance(row.algorithm, sf.MAML):
        found = sf.adapt(run.policy, row.env, tasks=row.tasks, episodes=40, seed=1000 + seed).mean_returns
    else:
        by_episode = sf.evaluate(run.policy, row.env, episodes=21).episode_returns.mean(axis=0)
        found = np.append(by_episode, by_episode.sum())
    print(f"  seed {seed}: {text(found)} after {run.steps:,} steps and {run.seconds:.0f} s", flush=True)
    return found


def speed():
    """20 tasks × 20 episodes × 100 steps, 64×64. In the first updates hardly any episode ends early."""
    for fraction in (sf.MAML().fisher_fraction, 1.0):
        algorithm = sf.MAML(tasks=20, episodes=20, hidden_sizes=(64, 64), fisher_fraction=fraction)
        run = sf.train(algorithm, NAVIGATION, steps=1_200_000, eval_episodes=0, progress=False, callback=lambda _: None)
        each = np.diff(run.metrics["seconds"])
        spread = f"{each.min():.2f} to {each.max():.2f}"
        print(f"maml-speed, fisher_fraction={fraction}: {statistics.median(each):.2f} s ({spread})")


def text(figures):
    return ", ".join(f"{figure:.4g}" for figure in figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"maml-speed or any of {', '.join(ROWS)}; all by default"
    )
    parser.add_argument("--out", type=Path, help="keep the run folders here")
    args = parser.parse_args()
    for name in args.rows or ["maml-speed", *ROWS]:
        if name == "maml-speed":
            speed()
            continue
        results = [
            score(ROWS[name], seed, args.out and args.out / f"{name}-{seed}") for seed in range(ROWS[name].seeds)
        ]
        print(f"{name}: {text(np.mean(results, axis=0))}", flush=True)
