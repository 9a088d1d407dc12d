"""Model-assisted gradients on CartPoleBalance: real steps until the policy scores 950, and variances.

python benchmarks/assisted.py [defaults] [simulator] [adversarial] [variance] [learned] [--seeds N]
"""

import argparse
import tempfile

import jax
import numpy as np

import surefoot as sf

BALANCE, SOLVED, MOST_STEPS = "surefoot/CartPoleBalance", 950, 400_000
RATES = (0.05, 0.1, 0.2, 0.4)
HALF_WAY, QUIET = 16_000, {"eval_episodes": 0, "progress": False}


def stop_when_solved(update):
    if update.row["eval_return"] >= SOLVED:
        update.stop()


def steps_to_solve(label, algorithm, seeds, env=BALANCE):
    """The greedy policy plays 20 episodes after each update. A seed that never gets there counts as infinite."""
    options = {"eval_every": 1, "eval_episodes": 20, "progress": False, "callback": stop_when_solved, "workers": 0}
    runs = sf.train_many(algorithm, env, steps=MOST_STEPS, seeds=range(seeds), **options)
    found = [run.steps if run.metrics["eval_return"][-1] >= SOLVED else np.inf for run in runs]
    print(f"{label}: median {np.median(found):,.0f} steps, from {min(found):,} to {max(found):,}", flush=True)
    return np.median(found)


def defaults(seeds):
    for env in (BALANCE, "InvertedPendulum-v5"):
        steps_to_solve(f"defaults on {env}", sf.PicCoLO(), seeds, env)


def simulator(seeds):
    best = [
        min(steps_to_solve(f"{label}, rate {rate}", sf.PicCoLO(learning_rate=rate, **own), seeds) for rate in RATES)
        for label, own in (
            ("base learner", {"rule": "model-free"}),
            ("20% off", {"perturbation": 0.2, "predict_first": True}),
        )
    ]
    print(f"simulator: {best[1] / best[0]:.2f} of the base learner's steps")


def adversarial(seeds):
    for rule in ("piccolo", "dyna"):
        steps_to_solve(f"adversarial {rule}", sf.PicCoLO(rule=rule, predictor="adversarial"), seeds)


def error_shares(label, run, seed, **options):
    """Each estimator's error as a share of the state baseline's."""
    errors = sf.diagnose(run, BALANCE, seed=seed, time=10, samples=(3, 3, 3), **options).errors
    shares = {name: error / errors["state"] for name, error in errors.items()}
    print(f"  seed {seed}, {label}: {np.round(list(shares.values()), 3)}", flush=True)
    return shares


def summarise(label, by_seed):
    for name in by_seed[0]:
        each = [shares[name] for shares in by_seed]
        print(f"{label}, {name}: {np.median(each):.3g} ({min(each):.3g} to {max(each):.3g})")


def variance(seeds):
    """With the true model, in which the critic is fitted too, as in the papers. A warm-up leaves the actor alone."""
    fitting = sf.PicCoLO(
        rule="model-free",
        simulator="same",
        critic_data="simulated",
        simulated_steps=100_000,
        critic_epochs=3,
        normaliser_steps=1,
        warmup_steps=MOST_STEPS,
        schedule="linear",
    )
    estimators = {
        "no_baseline": sf.NoBaseline(),
        "state": sf.StateBaseline(),
        "state_action": sf.StateActionBaseline(),
        "trajectory_wise": sf.TrajectoryWise(),
        "dr_pg": sf.DoublyRobust(rollouts=24, rollout_decay=0.95),
    }
    options, found = {"simulator": "same", "estimators": estimators, "episodes": 40, "reference_episodes": 2000}, []
    for seed in range(seeds):
        policy = sf.train(sf.PicCoLO(), BALANCE, steps=HALF_WAY, seed=seed, **QUIET).policy
        policy = sf.train(fitting, BALANCE, steps=80_000, seed=seed, start_from=policy, **QUIET).policy
        found.append(error_shares("true model", policy, seed, **options))
    summarise("true model", found)


def learned(seeds):
    """With a critic that has seen only the real steps, beside the true simulator and one learned from those steps."""
    algorithm = sf.PicCoLO(simulator="learned", predictor="last-batch", estimator="state_action", model_updates=1024)
    found = {"same": [], "learned": []}
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as out:
            sf.train(algorithm, BALANCE, steps=HALF_WAY, seed=seed, out=out, **QUIET)
            for model, own in found.items():
                own.append(error_shares(model, out, seed, simulator=model, episodes=50, reference_episodes=1000))
    for model, own in found.items():
        summarise(model, own)


if __name__ == "__main__":
    rows = {row.__name__: row for row in (defaults, simulator, adversarial, variance, learned)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(rows)}; all by default")
    parser.add_argument("--seeds", type=int, default=8)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        jax.config.update("jax_compilation_cache_dir", cache)  # Seeds share one program.
        for name in args.rows or rows:
            rows[name](args.seeds)
