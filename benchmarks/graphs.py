"""The walker's filtered test MRR on public knowledge graphs, with default settings; and loading a million triples.

    python benchmarks/graphs.py [load] [kinship] [umls] [nell] [--data FOLDER] [--seed N] [--out FOLDER]

The folder holds kinship/ and umls/, as MultiHop released them, and nell-995-fewshot/, Meta-KGR's split with its
few_shot.txt. They do not ship with Surefoot.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import surefoot as sf
from surefoot.cli.graph_text import table
from surefoot.graph.env.walk import GraphWalk


def load():
    """200,000 entities and 200 relations, with one hub of 100,000 edges."""
    facts = np.random.default_rng(0).integers([200_000, 200, 200_000], size=(1_000_000, 3))
    facts[:100_000, 0] = 0
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(
            path := Path(folder, "train.txt"), facts, "concept:entity_%d\tconcept:relation_%d\tconcept:entity_%d"
        )
        started = time.monotonic()
        edges = GraphWalk(data=path).graph.shape.edges
    seconds, peak = time.monotonic() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"load: {edges:,} edges in {seconds:.0f} s and {peak:.2f} GB")


def score(name, data, seed, out):
    started, options = time.monotonic(), {"seed": seed, "out": out and out / f"{name}-{seed}", "progress": False}
    if name == "nell":
        data /= "nell-995-fewshot"
        run = sf.graph.train(data, columns="head,tail,relation", few_shot=data / "few_shot.txt", **options)
        fit = sf.graph.adapt(run, seed=seed)
        print(f"Before adapting:\n{table(fit.before, 'test')}\nAfter:\n{table(fit.after, 'test')}")
    else:
        run = sf.graph.train(data / name, **options)
        print(table(sf.graph.evaluate(run), "test"))
    print(f"{name}: {run.steps:,} steps, {(time.monotonic() - started) / 60:.1f} minutes", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="+", choices=["load", "kinship", "umls", "nell"])
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="keep the run folders here")
    args = parser.parse_args()
    for row in args.rows:
        load() if row == "load" else score(row, args.data, args.seed, args.out)
