"""Other people's environments, as they ship, with default settings: seeds 0, 1, 2 on fresh episodes.

python benchmarks/third_party.py ROW [--seeds N ...]

It needs the `bench` extra.
"""

import argparse
import collections
import statistics
import sys

import numpy as np

import surefoot as sf


def minigrid(seed):
    run = sf.train(sf.PPO(), "MiniGrid-Empty-5x5-v0", steps=100_000, seed=seed, eval_episodes=20, progress=False)
    return run.score.mean_return


def parking(seed):
    """Training stops once 70 of its last 100 episodes have succeeded."""
    recent = collections.deque(maxlen=100)

    def stop_when_parking(update):
        recent.extend([update.row["success_rate"]] * int(update.row["episodes"]))
        if sum(recent) >= 70:
            update.stop()

    options = {"eval_episodes": 100, "callback": stop_when_parking, "progress": False}
    run = sf.train(sf.SAC(hindsight="future"), "parking-v0", steps=100_000, seed=seed, **options)
    print(f"  parking, seed {seed}: {run.score.success_rate} after {run.steps:,} steps", file=sys.stderr, flush=True)
    return run.score.success_rate


def reactor():
    """pc-gym's CSTR, as in its quick start: the coolant's temperature must make a concentration follow a set point."""
    import pcgym

    steps = 60
    return pcgym.make_env(
        {
            "model": "cstr",
            "N": steps,
            "tsim": 26,
            "SP": {"Ca": [0.85] * (steps // 3) + [0.9] * (steps // 3) + [0.87] * (steps // 3)},
            "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
            "a_space": {"low": np.array([295]), "high": np.array([302])},
            "x0": np.array([0.8, 330, 0.8]),
        }
    )


class PI:
    """It works in pc-gym's normalised units, with anti-windup."""

    def __init__(self, proportional, integral):
        self.gains = proportional, integral

    def reset(self):
        self.sum = 0.0

    def __call__(self, observation):
        error = (0.85 + 0.15 * observation[0]) - (0.85 + 0.05 * observation[2])
        self.sum = np.clip(self.sum + self.gains[1] * error, -1, 1)
        return [self.gains[0] * error + self.sum]


def cstr_pi(_):
    """The best of a grid of gains, chosen on the very episode that scores it: the plant has no noise."""
    grid = ((p, i) for p in (0, 5, 10, 20, 40, 80, 160) for i in (0, 1, 2, 5, 10, 20, 40))
    return max(sf.evaluate(PI(*gains), reactor, episodes=1).mean_return for gains in grid)


def cstr_sac(seed):
    return sf.train(sf.SAC(), reactor, steps=30_000, seed=seed, eval_episodes=1, progress=False).score.mean_return


ROWS = {"minigrid": minigrid, "parking": parking, "cstr-pi": cstr_pi, "cstr-sac": cstr_sac}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    scores = [ROWS[args.row](seed) for seed in args.seeds]
    print(f"{args.row}: {statistics.mean(scores):.4g} (seeds: {', '.join(f'{score:.4g}' for score in scores)})")
