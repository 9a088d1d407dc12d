"""TRPOLagrangian on Safety-Gymnasium's own SafetyPointGoal1, whose workers run under another interpreter.

python3.10 -m venv safety && safety/bin/pip install safety-gymnasium
python benchmarks/safety_gymnasium_goal.py safety/bin/python
"""

import argparse
from pathlib import Path

import surefoot as sf

ENV = "safety_gymnasium:SafetyPointGoal1Gymnasium-v0"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("python", help="an interpreter with safety-gymnasium")
parser.add_argument("--steps", type=float, default=2.2e6)
parser.add_argument("--out", type=Path, help="keep the run folder here")
args = parser.parse_args()

algorithm = sf.TRPOLagrangian(
    cost_limit=25,
    headroom=0.12,  # Costs vary so widely that the default would aim at half of the limit.
    multiplier=sf.PIDMultiplier(kp=0.02, ki=0.0005),  # Slow, so that the task is learned before its cost is priced.
    gamma=0.99,
    gae_lambda=0.95,
    cost_gamma=0.98,
    cost_gae_lambda=0.9,
)
where = {"env_python": args.python, "workers": 1}
run = sf.train(algorithm, ENV, steps=args.steps, num_envs=4, out=args.out, eval_episodes=0, progress=False, **where)
print(sf.evaluate(run.policy, ENV, episodes=100, seed=1000, **where))
