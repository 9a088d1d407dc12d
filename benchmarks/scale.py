"""Many seeds at once, Ray's workers, and DDPG through the replay actor. The first two want a quiet machine.

    python benchmarks/scale.py seeds [--rejax-python PATH] [--rounds N]
    python tests/cluster/namespace.py python benchmarks/scale.py workers replay

The second form gives Ray a network with nothing but loopback. Rates leave compilation out.
"""

import argparse
import socket
import statistics
import sys
import tempfile
import time

import gymnasium
from speed import PEERS, rate, surefoot_command

import surefoot as sf

SEEDS, STEPS_A_SEED, WAIT_SECONDS = 16, 200_000, 0.005
QUIET = {"eval_episodes": 0, "progress": False}


def seeds(args):
    with tempfile.TemporaryDirectory() as scratch:
        sides = {
            "together": [*surefoot_command("ppo", "surefoot/CartPole", STEPS_A_SEED, scratch), "--seeds", f"1-{SEEDS}"],
            "one at a time": surefoot_command("ppo", "surefoot/CartPole", 5 * STEPS_A_SEED, f"{scratch}/alone"),
            "Rejax": [args.rejax_python, PEERS / "rejax_ppo.py", STEPS_A_SEED // 2, SEEDS],
        }
        rounds = [{name: rate(command) for name, command in sides.items()} for _ in range(args.rounds)]
    ours = statistics.median(each["together"] for each in rounds)
    for name in ("Rejax", "one at a time"):
        theirs = statistics.median(each[name] for each in rounds)
        ratios = ", ".join(f"{each['together'] / each[name]:.2f}" for each in rounds)
        print(f"seeds: {ours:,.0f} against {name}, {theirs:,.0f}: {ours / theirs:.2f}x ({ratios})")


class Waiting(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(WAIT_SECONDS)
        return super().step(action)


def workers(args):
    """The whole of PPO's training is timed, with its default 16 environments and with more."""

    def steady(count, num_envs):
        algorithm = sf.PPO(batch_steps=1024, epochs=4, critic_epochs=4, minibatch_size=512)
        where = {"ray": "local", "workers": count, "num_envs": num_envs}
        return sf.train(algorithm, Waiting, steps=1024 * (2 + count), **where, **QUIET).steps_per_second

    for num_envs in (16, 128):
        rounds = [(steady(8, num_envs), steady(1, num_envs)) for _ in range(args.rounds)]
        eight, one = map(statistics.median, zip(*rounds, strict=True))
        ratios = ", ".join(f"{a / b:.2f}" for a, b in rounds)
        print(f"workers, {num_envs} environments: {eight:,.0f} against {one:,.0f}: {eight / one:.2f}x ({ratios})")


def replay(args):
    scores = []
    for seed in range(3):
        run = sf.train(sf.DDPG(), "Pendulum-v1", steps=20_000, seed=seed, ray="local", collectors=2, **QUIET)
        scores.append(sf.evaluate(run.policy, "Pendulum-v1", episodes=100, seed=1000 + seed).mean_return)
    print(f"replay: {statistics.mean(scores):.0f} ({', '.join(f'{score:.0f}' for score in scores)})")


if __name__ == "__main__":
    rows = {row.__name__: row for row in (seeds, workers, replay)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="+", choices=rows)
    parser.add_argument("--rejax-python", default=sys.executable, help="an interpreter with rejax and gymnax 0.0.9")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.rows != ["seeds"] and [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("Ray would send packets off this machine. Start this through tests/cluster/namespace.py.")
    for name in args.rows:
        rows[name](args)
