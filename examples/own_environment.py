"""An environment of your own: keep a tank at a level, against an outflow that drifts.

surefoot check examples/own_environment.py:Tank
surefoot train trpo examples/own_environment.py:Tank
python examples/own_environment.py
"""

import gymnasium as gym
import numpy as np

import surefoot as sf


class Tank(gym.Env):
    """It sees the level in metres and the outflow in litres a second, and sets the pump. Nothing needs scaling."""

    observation_space = gym.spaces.Box(np.float32([0, 0]), np.float32([2, 30]))
    action_space = gym.spaces.Box(0.0, 50.0, (1,))
    target = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # Seeds self.np_random, from which everything random must come.
        self.level, self.outflow, self.time = self.np_random.uniform(0.2, 1.8), self.np_random.uniform(5, 25), 0
        return self.observe(), {}

    def step(self, action):
        self.level = np.clip(self.level + (float(action[0]) - self.outflow) / 200, 0, 2)
        self.outflow = np.clip(self.outflow + self.np_random.normal(0, 0.5), 0, 30)
        self.time += 1
        # The tank would go on after 50 steps, so that is a truncation and not a termination.
        return self.observe(), -abs(self.level - self.target), False, self.time == 50, {}

    def observe(self):
        return np.float32([self.level, self.outflow])


def by_hand(observation):
    level, outflow = observation
    return [outflow + 20 * (Tank.target - level)]


def main(steps=300_000):
    run = sf.train(sf.TRPO(), Tank, steps=steps)
    for name, controller in {"learned": run.policy, "proportional": by_hand}.items():
        print(name, sf.evaluate(controller, Tank, episodes=50))


if __name__ == "__main__":
    main()
