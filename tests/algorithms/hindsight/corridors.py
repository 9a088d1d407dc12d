"""Python goal environments. Workers load this file, so it needs only Gymnasium and NumPy."""

import gymnasium
import numpy as np
from gymnasium import spaces

CELL = spaces.Box(1, 9, (2,), np.float64)


class Corridor(gymnasium.Env):
    """Walk from (3, 1) to (2, 1) or (5, 1) within 4 steps, which pays 1 and terminates. It judges single pairs."""

    observation_space, action_space = spaces.Dict(achieved_goal=CELL, desired_goal=CELL), spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.asked = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal, self.time = np.array([3.0, 1]), np.array([self.np_random.choice([2.0, 5]), 1]), 0
        return self.observe(), {}

    def step(self, action):
        self.at, self.time = np.clip(self.at + np.array([self.move(action), 0]), 1, 9), self.time + 1
        there = bool((self.at == self.goal).all())
        return self.observe(), float(there), there, self.time == 4, {"is_success": there}

    def move(self, action):
        return 1 if action[0] > 0 else -1

    def observe(self):
        return {"achieved_goal": self.at, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        self.asked.append(np.array([achieved_goal, desired_goal]))
        return self.reward(achieved_goal, desired_goal)

    def reward(self, achieved, desired):
        return 1.0 if achieved[0] == desired[0] else 0.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool((achieved_goal == desired_goal).all())


class Batched(Corridor):
    """As in Gymnasium-Robotics' mazes, the reward takes batches, and compute_terminated collapses them."""

    def reward(self, achieved, desired):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.5).astype(float)


class Collapsing(Corridor):
    def reward(self, achieved, desired):
        return float(np.linalg.norm(achieved - desired) < 0.5)


class Mixing(Corridor):
    """Its answer for a batch has the right shape, and is wrong."""

    def reward(self, achieved, desired):
        return np.full(achieved.shape[:-1], np.linalg.norm(achieved - desired) < 0.5, float)


class Jammed(Batched):
    """Its actions are left, right and one that a mask forbids. Nothing moves in its first four steps."""

    action_space, steps = spaces.Discrete(3), 0

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.array([False, True, True])}

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | {"action_mask": np.array([False, True, True])}

    def move(self, action):
        self.steps += 1
        return {1: -1, 2: 1}[action] * (self.steps > 4)
