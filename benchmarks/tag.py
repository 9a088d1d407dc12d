"""Contacts an episode on simple_tag_v4: trained predators, and random ones against the same trained prey.

python benchmarks/tag.py [--algorithm MADDPG] [--steps N] [--seeds N]
"""

import argparse
import statistics

import numpy as np

import surefoot as sf

TAG, PREY, PREDATOR = "pettingzoo/mpe2.simple_tag_v4", "agent_0", "adversary_0"
PAY_FOR_A_CONTACT, ACTIONS, EPISODES = 10, 5, 400


def contacts(controller, seed):
    score = sf.evaluate(controller, TAG, episodes=EPISODES, seed=1000 + seed, workers=0)
    return score.agent_returns[PREDATOR].mean() / PAY_FOR_A_CONTACT


def measure(algorithm, steps, seed):
    policy = sf.train(algorithm, TAG, steps=steps, seed=seed, workers=0, eval_episodes=0, progress=False).policy
    random = np.random.default_rng(seed)

    def random_predators(observations):
        return {agent: random.integers(ACTIONS) for agent in observations} | policy.act({PREY: observations[PREY]})

    found = contacts(policy, seed), contacts(random_predators, seed)
    print(f"  seed {seed}: {found[0]:.3g} against {found[1]:.3g}", flush=True)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--algorithm", choices=("MADDPG", "MATD3"), default="MADDPG")
    parser.add_argument("--steps", type=int, default=80_000)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    results = [measure(getattr(sf, args.algorithm)(), args.steps, seed) for seed in range(args.seeds)]
    trained, random = map(statistics.mean, zip(*results, strict=True))
    print(f"{args.algorithm}: {trained:.3g} against {random:.3g}: {trained / random:.1f}x")
