"""How quickly a policy acts, what a second core gains, and how a large report opens. Run it on a quiet machine.

    python -m benchmarks.product [act] [stages] [report] [--out FOLDER]

The last needs playwright, and chromium on the PATH.
"""

import argparse
import shutil
import statistics
import tempfile
import time
import timeit
from pathlib import Path
from unittest import mock

import numpy as np

import surefoot as sf
from surefoot.cli.main import main
from tests.cli.logs import write_run


def act(_):
    """One greedy action."""
    policy = sf.train(sf.PPO(), "surefoot/Pendulum", steps=1, eval_episodes=0, progress=False).policy
    observation = np.array([1, 0, 0.5], np.float32)
    each = [1e3 * seconds for seconds in timeit.repeat(lambda: policy.act(observation), number=1000, repeat=21)[1:]]
    print(f"act: {statistics.median(each):.0f} µs ({min(each):.0f} to {max(each):.0f})")


def stages(_):
    """The default updates with the actor and the critic on a core each, and as one program."""

    def rate(algorithm):
        return sf.train(algorithm, "surefoot/CartPole", steps=300_000, eval_episodes=0, progress=False).steps_per_second

    for algorithm in (sf.TRPO(), sf.PPO()):
        staged = rate(algorithm)
        with mock.patch("surefoot.training.programs.single.has_cuts", return_value=False):
            whole = rate(algorithm)
        print(f"stages, {type(algorithm).__name__}: {staged:,.0f} against {whole:,.0f}: {staged / whole:.2f}x")


def report(out):
    """Five methods with ten seeds each, of 10,000 rows."""
    from playwright.sync_api import sync_playwright

    methods = [
        {},
        {"max_kl": 0.03},
        {"algorithm": "npg"},
        *({"algorithm": name, "cost_limit": 25.0} for name in ("cpo", "sac")),
    ]
    for i, settings in enumerate(methods):
        for seed in range(10):
            write_run(out / f"runs/{i}/{seed}", seed=seed, level=3 * seed - 15 * i, rows=10_000, **settings)
    started, page = time.perf_counter(), out.absolute() / "report.html"
    main(["report", str(out / "runs"), "--out", str(page)])
    written = time.perf_counter() - started
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        tab.goto(page.as_uri())
        tab.screenshot(path=out / "report.png", full_page=True)
        opened = time.perf_counter() - started
    size = page.stat().st_size / 1e6
    print(f"report: {size:.2f} MB, written in {written:.1f} s, drawn in {opened:.2f} s")


if __name__ == "__main__":
    rows = {row.__name__: row for row in (act, stages, report)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="+", choices=rows)
    parser.add_argument("--out", type=Path, help="keep the page and its screenshot here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.rows:
            rows[name](args.out or Path(scratch))
