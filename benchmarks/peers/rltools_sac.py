"""RLtools' SAC with its defaults on Pendulum-v1, timed without compiling its C++. Prints one JSON object.

python benchmarks/peers/rltools_sac.py SEED
"""

import json
import sys
import time

import gymnasium
from rltools import SAC

STEPS, EVERY, GOAL, EPISODES = 10_000, 512, -180, 100
seed = int(sys.argv[1])


def pendulum():
    env = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)
    env.reset(seed=seed)
    return env


def mean_return(state):
    env, total = pendulum(), 0.0
    for episode in range(EPISODES):
        observation, truncated = env.reset(seed=episode)[0], False
        while not truncated:
            observation, reward, _, truncated, _ = env.step(state.action(observation))
            total += reward
    return total / EPISODES


state, seconds, reached = SAC(pendulum, enable_evaluation=False).State(seed), 0.0, None
for step in range(1, STEPS + 1):
    started = time.perf_counter()
    state.step()
    seconds += time.perf_counter() - started
    if reached is None and step % EVERY == 0 and step > 2000 and mean_return(state) >= GOAL:
        reached = {"steps": step, "seconds": seconds}
print(json.dumps({"steps_per_second": STEPS / seconds, "reached": reached, "return": mean_return(state)}))
