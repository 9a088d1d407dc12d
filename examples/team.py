"""A team of your own, in PettingZoo's parallel API: two walkers on a line must meet.

python examples/team.py
"""

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

import surefoot as sf

SEEN, MOVE = gym.spaces.Box(-10.0, 10.0, (2,)), gym.spaces.Box(-1.0, 1.0, (1,))


class Meet(ParallelEnv):
    """Each sees its own place and then the other's."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return MOVE

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        self.agents, self.places, self.time = list(self.possible_agents), self.random.uniform(-3, 3, 2), 0
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.places += [0.3 * actions[agent][0] for agent in self.agents]
        self.time += 1
        acted, over = self.agents, self.time == 20
        self.agents = [] if over else acted
        outcomes = (dict.fromkeys(acted, value) for value in (-np.ptp(self.places), False, over))
        return self.observe(), *outcomes, {agent: {} for agent in acted}

    def observe(self):
        return {"left": np.float32(self.places), "right": np.float32(self.places[::-1])}


def main(steps=30_000):
    run = sf.train(sf.MADDPG(warmup_steps=400), Meet, steps=steps)
    print(run.score, run.policy.act({"left": [-2.0, 2.0], "right": [2.0, -2.0]}))


if __name__ == "__main__":
    main()
