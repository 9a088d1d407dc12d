"""Teams: CPO on a task with a known constrained optimum, and how start-up grows with the number of agents.

python benchmarks/teams.py {cpo,start-up}
"""

import argparse
import os
import subprocess
import sys
import time

import jax.numpy as jnp
from gymnasium import spaces

import surefoot as sf

GAINS, LIMIT, STEPS = (1.0, 1.0, 2.0), 20, 10


class Allowance(sf.Env):
    """For ten steps, each agent takes an amount x and earns g·x − x²/2. The team's cost is Σx.

    At the optimum each takes its g less one price, which the limit sets.
    """

    possible_agents, max_episode_steps = (0, 1, 2), STEPS
    observation_space = dict.fromkeys(possible_agents, spaces.Box(0, STEPS, (1,)))
    action_space = dict.fromkeys(possible_agents, spaces.Box(-3, 3, (1,)))

    def reset(self, key):
        return jnp.zeros(1), dict.fromkeys(self.possible_agents, jnp.zeros(1))

    def step(self, time, action, key):
        rewards = {agent: GAINS[agent] * x - x**2 / 2 for agent, x in action.items()}
        seen = dict.fromkeys(self.possible_agents, time + 1)
        return time + 1, sf.Outcome(seen, rewards, info={"cost": sum(action.values())})


def cpo():
    price = (sum(GAINS) - LIMIT / STEPS) / len(GAINS)
    best = STEPS * sum(gain**2 - price**2 for gain in GAINS) / 2 / len(GAINS)
    for run in sf.train_many(sf.CPO(cost_limit=LIMIT), Allowance, seeds=range(3), steps=400_000, progress=False):
        score = sf.evaluate(run.policy, Allowance, episodes=1000, seed=1000)
        cost = f"cost {score.mean_costs[0]:.1f} of {LIMIT}, {run.verdict.status}"
        print(f"seed {run.seed}: {score.mean_return:.2f} of {best:.2f} ({score.mean_return / best:.0%}), {cost}")


def start_up():
    """The CPU seconds of a whole process that takes one update, with nothing in the compilation cache."""
    for algorithm in ("MATD3(batch_steps=8, warmup_steps=0, replay_size=1000)", "PPO(batch_steps=16)"):
        for agents in (3, 30):
            env = f"'pettingzoo/mpe2.simple_spread_v4', env_kwargs={{'N': {agents}}}"
            program = (
                f"import surefoot as sf; sf.train(sf.{algorithm}, {env}, steps=1, eval_episodes=0, progress=False)"
            )
            before, started = sum(os.times()[2:4]), time.perf_counter()
            uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
            subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True, env=uncached)
            seconds = f"{sum(os.times()[2:4]) - before:.0f} CPU s, {time.perf_counter() - started:.0f} s"
            print(f"{algorithm.partition('(')[0]} with {agents} agents: {seconds}", flush=True)


if __name__ == "__main__":
    rows = {"cpo": cpo, "start-up": start_up}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("row", choices=rows)
    rows[parser.parse_args().row]()
