"""SAC on Safety-Gymnasium's own SafetyPointGoal1, whose workers run under another interpreter.

python3.10 -m venv safety && safety/bin/pip install safety-gymnasium
python benchmarks/safety_gymnasium_goal.py safety/bin/python
"""

import argparse
from pathlib import Path

import surefoot as sf

AS_IT_SHIPS = "safety_gymnasium:SafetyPointGoal1Gymnasium-v0"
QUICK_TO_RESET = f"{Path(__file__).with_name('plain_sky.py')}:point_goal"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("python", help="an interpreter with safety-gymnasium")
parser.add_argument("--steps", type=float, default=1.5e6)
parser.add_argument("--out", type=Path, help="keep the run folder here")
args = parser.parse_args()

algorithm = sf.SAC(
    cost_limit=25,
    headroom=0.3,
    n_step=10,  # A step is 20 ms, in which little changes.
    updates_per_step=0.05,
    batch_steps=640,
    warmup_steps=20_000,
    multiplier=sf.PIDMultiplier(kp=0, ki=0.0005, kd=0),  # Slow, so that the task is learned before its cost is priced.
)
where = {"env_python": args.python, "workers": 1}
run = sf.train(
    algorithm, QUICK_TO_RESET, steps=args.steps, num_envs=8, out=args.out, eval_episodes=0, progress=False, **where
)
score = sf.evaluate(run.policy, AS_IT_SHIPS, episodes=100, seed=1000, **where)
costs = score.costs[:, 0]
error = costs.std() / len(costs) ** 0.5
print(f"return {score.mean_return:.3g}, cost {costs.mean():.3g} with a standard error of {error:.2g}")
