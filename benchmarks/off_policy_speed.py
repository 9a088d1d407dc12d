"""SAC, TD3 and DQN beside their peers, and beside the machine's matrix rate. Run it on a quiet machine.

    python benchmarks/off_policy_speed.py {large,small,dqn} [--peer-python PATH] [--rounds N]

`small` is SAC beside RLtools on Pendulum-v1: at that library's sizes, and then with each one's defaults until the
return is −180.

`large` has one Pendulum-v1, 256×256 networks, minibatches of 256, and one gradient step for each environment step. Each
library is timed taking those steps in turn (every 1), and taking 64 of one kind and then 64 of the other (every 64).

`dqn` is plain DQN on CartPole-v1 beside Stable-Baselines3's: both with its default sizes, and both with ours.
"""

import argparse
import itertools
import statistics
import sys
import time

import jax
import jax.numpy as jnp
from speed import PEERS, outcome, rate

import surefoot as sf

WIDTH, ROWS, OBSERVATION, ACTION, WARMUP, STEPS = 256, 256, 3, 1, 256, 1024
DQN_SIZES = {  # Width, minibatch, steps in a round, and gradient steps in a round.
    "their defaults": (64, 32, 4, 1),
    "our defaults": (128, 128, 64, 32),
}
CONTENDERS = {"sac": ("surefoot", "sbx", "stable_baselines3"), "td3": ("surefoot", "sbx")}


def operations(algorithm):
    """The floating-point operations in the matrix products of one update."""

    def passes(inputs, outputs):
        """Forward, or the weights' gradients; and the gradients that flow back to the first hidden layer."""
        later = 2 * ROWS * (WIDTH * WIDTH + WIDTH * outputs)
        return later + 2 * ROWS * inputs * WIDTH, later

    actor, actor_back = passes(OBSERVATION, ACTION * (2 if algorithm == "sac" else 1))
    critic, critic_back = passes(OBSERVATION + ACTION, 1)
    critic_step = actor + 2 * critic + 2 * (2 * critic + critic_back)
    actor_step = 2 * actor + actor_back + (2 if algorithm == "sac" else 1) * 2 * critic
    return critic_step + actor_step / (1 if algorithm == "sac" else 2)


def matrix_rate():
    """Operations a second in float32 products, at the better of the update's size and a large one."""
    rates = []
    for size, repeats in ((WIDTH, 1000), (2048, 2)):
        matrix = jnp.full((size, size), 1 / size)
        power = jax.jit(lambda a, n=repeats: jax.lax.fori_loop(0, n, lambda _, x: x @ a, a)).lower(matrix)
        for options in ({}, {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}):
            program = power.compile(options)
            program(matrix).block_until_ready()
            started = time.perf_counter()
            program(matrix).block_until_ready()
            rates.append(2 * size**3 * repeats / (time.perf_counter() - started))
    return max(rates)


def ours(algorithm, every, width=WIDTH, rows=ROWS):
    settings = {"hidden_sizes": (width, width), "minibatch_size": rows, "n_step": 1, "warmup_steps": WARMUP}
    chosen = getattr(sf, algorithm.upper())(batch_steps=every, **settings)
    log = sf.train(chosen, "Pendulum-v1", steps=WARMUP + 128 + STEPS, eval_episodes=0, progress=False).metrics
    return STEPS / (log["seconds"][-1] - log["seconds"][-1 - STEPS // every])


def until_swung_up(seed):
    """The first try at which 100 episodes reach the goal. Its seconds include the start, and leave the tries out."""
    found, trying, started = {}, 0.0, time.perf_counter()

    def try_out(update):
        nonlocal trying
        now, steps = time.perf_counter(), int(update.row["steps"])
        if steps % 512 == 0 and steps > 2000:
            if sf.evaluate(update.policy, "Pendulum-v1", episodes=100, seed=0).mean_return >= -180:
                found.update(steps=steps, seconds=round(now - started - trying, 1))
                update.stop()
            trying += time.perf_counter() - now

    sf.train(sf.SAC(), "Pendulum-v1", steps=10_000, seed=seed, callback=try_out, eval_episodes=0, progress=False)
    return found


def small(args):
    until_swung_up(args.rounds)  # Fills the cache.
    for seed in range(args.rounds):
        theirs = outcome([args.peer_python, PEERS / "rltools_sac.py", seed])
        mine, its = ours("sac", 1, width=64, rows=100), theirs["steps_per_second"]
        print(f"64×64: {mine:,.0f} steps/s against RLtools' {its:,.0f}: {mine / its:.2f}x")
        jax.clear_caches()
        print(f"to −180: {until_swung_up(seed)} against {theirs['reached']}", flush=True)


def large(args):
    def timed(algorithm, library, every):
        if library == "surefoot":
            return ours(algorithm, every)
        return rate(
            [args.peer_python, PEERS / "off_policy.py", library, algorithm, "Pendulum-v1", STEPS, "--every", every]
        )

    for algorithm, libraries in CONTENDERS.items():
        cases = list(itertools.product(libraries, (1, 64)))
        rounds = [[*(timed(algorithm, *case) for case in cases), matrix_rate()] for _ in range(args.rounds)]
        *columns, peaks = zip(*rounds, strict=True)
        peak, work = statistics.median(peaks), operations(algorithm)
        print(f"{algorithm}: {work / 1e6:.0f} MFLOP an update; the machine does {peak / 1e9:.0f} GFLOP/s")
        for (library, every), rates in zip(cases, columns, strict=True):
            median, each = statistics.median(rates), ", ".join(f"{one:.0f}" for one in rates)
            print(f"  {library}, every {every}: {median:.0f} steps/s ({each}), {median * work / peak:.0%}", flush=True)


def dqn(args):
    def mine(width, rows, every, updates):
        sizes = {"hidden_sizes": (width, width), "minibatch_size": rows, "updates_per_step": updates / every}
        plain = {
            "double": False,
            "dueling": False,
            "n_step": 1,
            "loss": "huber",
            "tau": 1,
            "target_update_interval": 2500,
        }
        chosen = sf.DQN(batch_steps=every, warmup_steps=WARMUP, **sizes, **plain)
        log = sf.train(chosen, "CartPole-v1", steps=WARMUP + 128 + 8 * STEPS, eval_episodes=0, progress=False).metrics
        return 8 * STEPS / (log["seconds"][-1] - log["seconds"][-1 - 8 * STEPS // every])

    for name, (width, rows, every, updates) in DQN_SIZES.items():
        peer = [args.peer_python, PEERS / "off_policy.py", "stable_baselines3", "dqn", "CartPole-v1", 8 * STEPS]
        peer += ["--every", every, "--updates", updates, "--width", width, "--rows", rows]
        for _ in range(args.rounds):
            own, theirs = mine(width, rows, every, updates), rate(peer)
            print(f"{name}: {own:,.0f} steps/s against {theirs:,.0f}: {own / theirs:.2f}x", flush=True)


if __name__ == "__main__":
    rows = {row.__name__: row for row in (large, small, dqn)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("row", choices=rows)
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter with the bench extra")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows[arguments.row](arguments)
