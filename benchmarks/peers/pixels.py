"""An environment of 84×84×4 images that costs next to nothing to step."""

import gymnasium
import numpy as np


class Pixels(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8), gymnasium.spaces.Discrete(4)
    FRAMES = np.random.default_rng(0).integers(256, size=(32, 4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.frame = 0, self.np_random.integers(len(self.FRAMES))
        return self.FRAMES[self.frame], {}

    def step(self, action):
        reward = float(action == self.frame % 4)
        self.time, self.frame = self.time + 1, self.np_random.integers(len(self.FRAMES))
        return self.FRAMES[self.frame], reward, False, self.time == 100, {}
