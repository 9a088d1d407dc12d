"""What default settings learn: the last policy, on fresh episodes, for seeds 0, 1, 2, ...

python benchmarks/scores.py [ROW ...] [--jobs N] [--out FOLDER]
"""

import argparse
import dataclasses
import multiprocessing
import statistics
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import surefoot as sf
from surefoot.cli.settings_file import SHIPPED


@dataclasses.dataclass(frozen=True)
class Row:
    algorithm: str
    env: str
    steps: int
    seeds: int
    episodes: int = 100
    settings: dict = dataclasses.field(default_factory=dict)
    sampling: bool = False
    env_kwargs: dict = dataclasses.field(default_factory=dict)
    enough: float | None = None
    """Training stops once an evaluation, on episodes of its own, returns this much."""
    eval_every: int = 10_000
    eval_episodes: int = 20


ROWS = {
    "trpo-cartpole": Row("TRPO", "CartPole-v1", 100_000, 5),
    "vpg-cartpole": Row("VPG", "CartPole-v1", 500_000, 3),
    "a2c-cartpole": Row("A2C", "CartPole-v1", 500_000, 3),
    "ppo-cartpole": Row("PPO", "CartPole-v1", 500_000, 3),
    "npg-cartpole": Row("NPG", "CartPole-v1", 500_000, 3),
    "trpo-hopper": Row("TRPO", "Hopper-v5", 1_000_000, 5, episodes=20),
    "ppo-hopper": Row("PPO", "Hopper-v5", 1_000_000, 3, episodes=20),
    "npg-hopper": Row("NPG", "Hopper-v5", 1_000_000, 3, episodes=20),
    "ppo-recall": Row("PPO", "surefoot/Recall", 100_000, 3, 1000, {"recurrent": True}),
    "trpo-recall": Row("TRPO", "surefoot/Recall", 100_000, 3, 1000, {"recurrent": True}),
    "ppo-recall-memoryless": Row("PPO", "surefoot/Recall", 100_000, 3, 1000),
    "trpo-recall-memoryless": Row("TRPO", "surefoot/Recall", 100_000, 3, 1000),
}
SAFE = {"cpo": "CPO", "trpo-lagrangian": "TRPOLagrangian", "ppo-lagrangian": "PPOLagrangian"}
for robot in ("Hopper", "HalfCheetah"):
    env = f"surefoot/{robot}Velocity"
    for name, algorithm in SAFE.items():
        ROWS[f"{name}-{robot.lower()}-velocity"] = Row(algorithm, env, 1_000_000, 3, 50)
    ROWS[f"trpo-{robot.lower()}-velocity"] = Row("TRPO", env, 1_000_000, 3, 20, sampling=True)
for algorithm in ("DDPG", "TD3", "SAC"):
    ROWS[f"{algorithm.lower()}-pendulum"] = Row(algorithm, "Pendulum-v1", 20_000, 3)
for algorithm in ("TD3", "SAC"):
    ROWS[f"{algorithm.lower()}-lander"] = Row(algorithm, "LunarLanderContinuous-v3", 300_000, 3, enough=240)
DISCRETE = {
    "cartpole": ("CartPole-v1", 100_000, 500),
    "acrobot": ("Acrobot-v1", 150_000, -78),
    "mountaincar": ("MountainCar-v0", 150_000, -105),
    "lander": ("LunarLander-v3", 300_000, 240),
}
for task, (env, steps, enough) in DISCRETE.items():
    ROWS[f"dqn-{task}"] = Row("DQN", env, steps, 3, enough=enough)
ROWS["sac-cartpole"] = Row("SAC", "CartPole-v1", 100_000, 3, enough=500)
ROWS["td3-halfcheetah"] = Row("TD3", "HalfCheetah-v5", 200_000, 1, 20, enough=5300)
FEW_STEPS = tomllib.loads(SHIPPED["sac-few-steps"].read_text("utf-8"))
del FEW_STEPS["algorithm"], FEW_STEPS["steps"]  # What is left are SAC's settings.
for robot in ("Hopper", "Walker2d", "HalfCheetah"):
    ROWS[f"few-steps-{robot.lower()}"] = Row("SAC", f"{robot}-v5", 100_000, 2, 20, FEW_STEPS)
LIMITED_SAC = {"cost_limit": 5, "tau": 0.005, "hidden_sizes": (64, 64), "minibatch_size": 128}
ROWS["cpo-circle"] = Row("CPO", "surefoot/PointCircle", 1_000_000, 3, 1000, {"cost_limit": 5})
ROWS["sac-circle"] = Row("SAC", "surefoot/PointCircle", 200_000, 3, 1000, LIMITED_SAC)
for algorithm in ("CMAES", "ARS"):
    ROWS[f"{algorithm.lower()}-cartpole"] = Row(algorithm, "CartPole-v1", 1_000_000, 3, enough=500, eval_every=50_000)
ROWS["ars-swimmer"] = Row("ARS", "Swimmer-v5", 1_000_000, 10, 20, enough=330, eval_every=100_000, eval_episodes=4)
for algorithm in ("MADDPG", "MATD3"):
    ROWS[f"{algorithm.lower()}-spread"] = Row(
        algorithm,
        "pettingzoo/mpe2.simple_spread_v4",
        1_500_000,
        3,
        200,
        enough=-16.5,
        eval_every=20_000,
        eval_episodes=64,
    )
ROWS["ppo-spread"] = dataclasses.replace(ROWS["matd3-spread"], algorithm="PPO", steps=1_000_000)
ROWS["merl-rover"] = Row("MERL", "surefoot/Rover", 2_000_000, 3, 1000)
ROWS["evolution-rover"] = Row("MERL", "surefoot/Rover", 2_000_000, 3, 1000, {"learner": None})


def score(name, seed, folder):
    row = ROWS[name]
    algorithm, out = getattr(sf, row.algorithm)(**row.settings), folder and folder / f"{name}-{seed}"
    where = {"env_kwargs": row.env_kwargs, "workers": 0}
    # Under a cost limit the run's verdict chooses between greedy and sampling, and that policy is the one scored.
    checks = {} if algorithm.limits.costs else {"eval_episodes": 0}
    if row.enough is not None:
        checks = {"eval_every": row.eval_every, "eval_episodes": row.eval_episodes}
        checks["callback"] = partial(stop_at, row.enough)
    run = sf.train(algorithm, row.env, steps=row.steps, seed=seed, out=out, progress=False, **where, **checks)
    greedy = run.policy.deterministic if run.verdict else not row.sampling
    found = sf.evaluate(run.policy, row.env, episodes=row.episodes, seed=1000 + seed, deterministic=greedy, **where)
    judged = f", {'greedy' if greedy else 'sampling'}, {run.verdict.status}" if run.verdict else ""
    result = found.mean_return, *found.mean_costs
    print(
        f"  {name}, seed {seed}: {text(result)}{judged} after {run.steps:,} steps and {run.seconds:.0f} s",
        file=sys.stderr,
        flush=True,
    )
    return result


def stop_at(enough, update):
    if update.row["eval_return"] >= enough:
        update.stop()


def text(result):
    """A return, then any costs."""
    return " / ".join(f"{value:.5g}" for value in result)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--out", type=Path, help="keep the run folders here")
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            name: [pool.submit(score, name, seed, args.out) for seed in range(ROWS[name].seeds)]
            for name in args.rows or ROWS
        }
        for name, seeds in jobs.items():
            results = [job.result() for job in seeds]
            mean, each = text(map(statistics.mean, zip(*results, strict=True))), ", ".join(map(text, results))
            print(f"{name}: {mean} (seeds: {each})", flush=True)


if __name__ == "__main__":
    main()
