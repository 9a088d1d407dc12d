"""Steady steps a second, beside a peer doing the same work. Run it on a quiet machine.

    python benchmarks/speed.py [ROW ...] [--sb3-python PATH] [--rejax-python PATH] [--rounds N]

The two take turns, each in a fresh process, and each figure is the median over the rounds. The peer is first tried in
each of its set-ups (threads, subprocesses), and keeps its fastest.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PEERS = Path(__file__).parent / "peers"
PIXELS = f"{PEERS.resolve()}/pixels.py:Pixels"
TRPO = "--batch-steps 4096 --cg-steps 10 --fisher-fraction 1 --critic-epochs 10 --minibatch-size 128"
FLAGS = {
    "trpo": TRPO,
    "cpo": f"{TRPO} --cost-limit 5",
    "ppo": "--batch-steps 2048 --epochs 4 --critic-epochs 4 --minibatch-size 512",
    "ppo-images": "--batch-steps 1024 --epochs 4 --critic-epochs 4 --minibatch-size 256",
    "ars": "--directions 8",
}
# algorithm, our environment, our steps, the peer, its environment, its steps
ROWS = {
    "trpo-compiled": ("trpo", "surefoot/CartPole", 400_000, "sb3", "CartPole-v1", 16_384),
    "trpo-cartpole": ("trpo", "CartPole-v1", 400_000, "sb3", "CartPole-v1", 16_384),
    "trpo-hopper": ("trpo", "Hopper-v5", 50_000, "sb3", "Hopper-v5", 12_288),
    "trpo-hopper-bare": ("trpo", "Hopper-v5", 50_000, "bare", "Hopper-v5", 40_000),
    "ppo-compiled": ("ppo", "surefoot/CartPole", 600_000, "rejax", "CartPole-v1", 400_000),
    "ppo-cartpole": ("ppo", "CartPole-v1", 400_000, "sb3", "CartPole-v1", 32_768),
    "ppo-hopper": ("ppo", "Hopper-v5", 50_000, "sb3", "Hopper-v5", 16_384),
    "ppo-hopper-bare": ("ppo", "Hopper-v5", 50_000, "bare", "Hopper-v5", 40_000),
    "ppo-images": ("ppo-images", PIXELS, 4096, "sb3", "Pixels", 2048),
    "cpo-circle": ("cpo", "surefoot/PointCircle", 300_000, "trpo", "surefoot/PointCircle", 300_000),
    "ars-compiled": ("ars", "surefoot/CartPole", 5_000_000, "sb3", "CartPole-v1", 30_000),
}


def outcome(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def rate(command):
    return outcome(command)["steps_per_second"]


def surefoot_command(algorithm, env, steps, scratch):
    layers = "" if algorithm == "ars" else "--hidden-sizes 64,64"
    flags = f"{FLAGS[algorithm]} {layers} --steps {steps} --num-envs 16 --eval-episodes 0 --overwrite --json"
    return [sys.executable, "-m", "surefoot", "train", algorithm.split("-")[0], env, *flags.split(), "--out", scratch]


def measure(name, args, scratch):
    algorithm, env, steps, peer, peer_env, peer_steps = ROWS[name]
    ours = surefoot_command(algorithm, env, steps, scratch)
    theirs, setup = [args.rejax_python, PEERS / "rejax_ppo.py", peer_steps], ""
    if peer in FLAGS:
        theirs = surefoot_command(peer, peer_env, peer_steps, scratch)
    elif peer == "bare":
        theirs = [sys.executable, PEERS / "bare.py", peer_env, peer_steps]
    elif peer == "sb3":
        theirs = [args.sb3_python, PEERS / "sb3.py", algorithm, peer_env, peer_steps]
        setups = ["", "--threads 1"] + (["--threads 1 --subprocess"] if "Hopper" in env or algorithm == "ars" else [])
        setup = max(setups, key=lambda flags: rate(theirs + flags.split()))
    rounds = [(rate(ours), rate(theirs + setup.split())) for _ in range(args.rounds)]
    mine, its = (statistics.median(column) for column in zip(*rounds, strict=True))
    each = ", ".join(f"{a / b:.2f}" for a, b in rounds)
    print(f"{name}: {mine:,.0f} against {peer} {setup} {its:,.0f}: {mine / its:.2f}x (rounds: {each})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--sb3-python", default=sys.executable, help="an interpreter with sb3-contrib and MuJoCo")
    parser.add_argument("--rejax-python", default=sys.executable, help="an interpreter with rejax and gymnax 0.0.9")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.rows or ROWS:
            measure(name, args, scratch)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
