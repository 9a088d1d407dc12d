"""Success of the greedy policy on sparse goals, on fresh episodes, for seeds 0, 1, 2.

    python -m venv fetch && fetch/bin/pip install gymnasium-robotics==1.4.2 mujoco==3.3.7
    python benchmarks/goals.py [ROW ...] [--fetch-python fetch/bin/python]

Training stops once every episode of an evaluation succeeds, or when the row's steps run out. With Surefoot installed
beside the Fetch tasks, --fetch-python is not needed.
"""

import argparse
import dataclasses
import statistics
from pathlib import Path

import surefoot as sf

REACH = "gymnasium_robotics:FetchReach-v4"
PUSH = "gymnasium_robotics:FetchPush-v4"


@dataclasses.dataclass(frozen=True)
class Row:
    algorithm: sf.Algorithm
    env: str
    steps: int
    env_kwargs: dict = dataclasses.field(default_factory=dict)
    seeds: int = 3
    eval_every: int = 5000
    start_from: "Row | None" = None


def bit_flip(algorithm, steps, **env_kwargs):
    return Row(algorithm, "surefoot/BitFlip", steps, env_kwargs)


REACHER = sf.HTRPO(
    batch_steps=400, goals=64, goal_filter=True, hidden_sizes=(64, 64), activation="tanh", max_kl=0.01, initial_std=0.6
)
PUSHER = sf.HTRPO(
    batch_steps=3200,
    goals=100,
    keep_original=False,
    goal_filter=True,
    sample_steps=32_768,
    hidden_sizes=(128, 128, 128),
    activation="tanh",
    skip_connection=False,
    relative_goals=False,
    max_kl=0.006,
    cg_damping=0.1,
    fisher_fraction=0.25,
    critic_epochs=2,
    minibatch_size=2048,
)
ARRIVER = dataclasses.replace(
    PUSHER,
    keep_original=True,
    max_kl=0.01,
    schedule="linear",
    entropy_weight=0.002,
    critic_learning_rate=1e-3,
    minibatch_size=1024,
)
STAYER = dataclasses.replace(ARRIVER, reward="staying", gamma=0.96)
ROWS = {
    "bits-16": bit_flip(sf.HTRPO(), 200_000, bits=16),
    "bits-16-dqn": bit_flip(sf.DQN(hindsight="future"), 200_000, bits=16),
    "bits-48": bit_flip(sf.HTRPO(), 200_000, bits=48),
    "bits-100-defaults": bit_flip(sf.HTRPO(), 200_000, bits=100),
    "bits-100": bit_flip(sf.HTRPO(hidden_sizes=(), batch_steps=400, barrier_weight=0.1), 200_000, bits=100),
    "bits-100-trpo": bit_flip(sf.TRPO(), 200_000, bits=100),
    "bits-24-random": bit_flip(sf.HTRPO(), 500_000, bits=24, random_start=True),
    "reach-htrpo": Row(REACHER, REACH, 100_000),
    "reach-sac": Row(sf.SAC(hindsight="future", n_step=1, gamma=0.95, warmup_steps=1000), REACH, 100_000),
    "push-htrpo-one-stage": Row(ARRIVER, PUSH, 2_000_000, seeds=1, eval_every=2_000_000),
    "push-htrpo": Row(
        STAYER,
        PUSH,
        640_000,
        seeds=1,
        eval_every=160_000,
        start_from=Row(PUSHER, PUSH, 480_000, eval_every=480_000),
    ),
}


def stop_when_solved(update):
    if update.row["eval_success_rate"] == 1:
        update.stop()


def trained(row, seed, fetch_python, out):
    """The policy and its success rate."""
    start = (
        row.start_from and trained(row.start_from, seed, fetch_python, out and out.with_name(f"{out.name}-first"))[0]
    )
    compiled = row.env.startswith("surefoot/")
    where = {"env_kwargs": row.env_kwargs, "env_python": None if compiled else fetch_python}
    checks = {"eval_every": row.eval_every, "eval_episodes": 200 if compiled else 48, "callback": stop_when_solved}
    run = sf.train(
        row.algorithm, row.env, steps=row.steps, seed=seed, start_from=start, out=out, progress=False, **where, **checks
    )
    score = sf.evaluate(run.policy, row.env, episodes=500, seed=1000 + seed, **where)
    ever = (score.returns > -score.lengths).mean()  # Every step pays −1, but for those at the goal.
    rates = f"{score.success_rate:.3g} at the last step and {ever:.3g} at any"
    print(f"  seed {seed}: {rates}, after {run.steps:,} steps and {run.seconds:.0f} s", flush=True)
    return run.policy, score.success_rate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--fetch-python", help="an interpreter with gymnasium-robotics and mujoco 3.3.7")
    parser.add_argument("--out", type=Path, help="keep the run folders here")
    args = parser.parse_args()
    for name in args.rows or ROWS:
        outs = [args.out and args.out / f"{name}-{seed}" for seed in range(ROWS[name].seeds)]
        rates = [trained(ROWS[name], seed, args.fetch_python, out)[1] for seed, out in enumerate(outs)]
        print(f"{name}: {statistics.mean(rates):.3g}", flush=True)
