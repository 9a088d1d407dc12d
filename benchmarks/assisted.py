"""Model-assisted gradients on CartPoleBalance: real steps until the policy scores 950, and variances.

python benchmarks/assisted.py [defaults] [simulator] [adversarial] [variance] [--seeds N]
"""

import argparse
import tempfile

import jax
import numpy as np

import surefoot as sf

BALANCE, SOLVED, MOST_STEPS = "surefoot/CartPoleBalance", 950, 400_000
RATES = (0.05, 0.1, 0.2, 0.4)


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
    print(f"simulator: {best[1] / best[0]:.2f} of the base learner's steps (target: at most 2/3)")


def adversarial(seeds):
    for rule in ("piccolo", "dyna"):
        steps_to_solve(f"adversarial {rule}", sf.PicCoLO(rule=rule, predictor="adversarial"), seeds)


def variance(seeds):
    """Each estimator's error as a share of the state baseline's, half way through learning."""
    algorithm = sf.PicCoLO(simulator="learned", predictor="last-batch", estimator="state_action", model_updates=1024)
    shares = {"same": [], "learned": []}
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as out:
            sf.train(algorithm, BALANCE, steps=16_000, seed=seed, out=out, eval_episodes=0, progress=False)
            for model, own in shares.items():
                sizes = {"episodes": 50, "reference_episodes": 1000, "time": 10, "samples": (3, 3, 3)}
                errors = sf.diagnose(out, BALANCE, simulator=model, seed=seed, **sizes).errors
                own.append([error / errors["state"] for error in errors.values()])
                print(f"  seed {seed}, {model}: {np.round(own[-1], 3)}", flush=True)
    for model, own in shares.items():
        for name, each in zip(errors, np.transpose(own), strict=True):
            print(f"{model}, {name}: {np.median(each):.3g} ({each.min():.3g} to {each.max():.3g})")


if __name__ == "__main__":
    rows = {row.__name__: row for row in (defaults, simulator, adversarial, variance)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(rows)}; all by default")
    parser.add_argument("--seeds", type=int, default=8)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        jax.config.update("jax_compilation_cache_dir", cache)  # Seeds share one program.
        for name in args.rows or rows:
            rows[name](args.seeds)
