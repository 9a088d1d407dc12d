"""CPO on Safety-Gymnasium's own SafetyPointGoal1, whose workers run under another interpreter.

python3.10 -m venv safety && safety/bin/pip install safety-gymnasium
python benchmarks/safety_gymnasium_cpo.py safety/bin/python
"""

import argparse

import numpy as np

import surefoot as sf

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("python", help="an interpreter with safety-gymnasium")
parser.add_argument("--steps", type=float, default=1e6)
args = parser.parse_args()

env = "safety_gymnasium:SafetyPointGoal1Gymnasium-v0"
run = sf.train(sf.CPO(cost_limit=25, verdict_episodes=16), env, steps=args.steps, env_python=args.python)
for column in ("episode_return", "episode_cost"):
    print(
        f"{column}, by fifths of the run:",
        [f"{np.nanmean(part):.3g}" for part in np.array_split(run.metrics[column], 5)],
    )
print(run.verdict)
