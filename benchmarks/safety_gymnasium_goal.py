"""SAC under a cost limit on Safety-Gymnasium's own SafetyPointGoal1, whose workers run under another interpreter.

python3.10 -m venv safety && safety/bin/pip install safety-gymnasium
python benchmarks/safety_gymnasium_goal.py safety/bin/python
"""

import argparse
from pathlib import Path

import surefoot as sf

ENV = "safety_gymnasium:SafetyPointGoal1Gymnasium-v0"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("python", help="an interpreter with safety-gymnasium")
parser.add_argument("--steps", type=float, default=1.5e6)
parser.add_argument("--out", type=Path, help="keep the run folder here")
args = parser.parse_args()

# Episodes are slow and their costs vary widely, so the headroom that a verdict would need is half of the limit.
algorithm = sf.SAC(cost_limit=25, headroom=0.2, updates_per_step=0.25, batch_steps=256)
where = {"env_python": args.python, "workers": 1}
run = sf.train(algorithm, ENV, steps=args.steps, num_envs=4, out=args.out, eval_episodes=0, progress=False, **where)
print(sf.evaluate(run.policy, ENV, episodes=100, seed=1000, cost_limit=25, **where))
