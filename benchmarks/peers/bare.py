"""An environment stepped with random actions on every core at once, with no learner. Prints one JSON object.

python benchmarks/peers/bare.py ENV STEPS
"""

import json
import multiprocessing
import os
import sys
import time

import gymnasium


def rate(name, steps):
    env = gymnasium.make(name)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(steps)]
    started = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.perf_counter() - started)


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.Pool(cores) as pool:
        rates = pool.starmap(rate, [(sys.argv[1], int(sys.argv[2]) // cores)] * cores)
    print(json.dumps({"steps_per_second": sum(rates)}))
