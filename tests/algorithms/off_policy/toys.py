"""An environment that remembers what it was sent, and an algorithm that only watches its minibatches."""

from typing import final

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

import surefoot as sf
from surefoot.algorithms.off_policy.base import AbstractOffPolicy
from surefoot.settings import part_from

LOW, HIGH = np.float32([2, -50]), np.float32([3, 10])
SHOWN = []


class Diary(gymnasium.Env):
    """It shows the time in its episode, pays 1, costs (1, 0), and is cut after `length` steps. Its bounds are lopsided.

    `before_step` is called with the number of actions that it has been sent.
    """

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Box(LOW, HIGH)

    def __init__(self, length=5, before_step=lambda count: None):
        self.length, self.before_step, self.sent = length, before_step, []

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.before_step(len(self.sent))
        self.sent.append(np.array(action))
        self.time += 1
        return np.float32([self.time]), 1.0, False, self.time == self.length, {"cost": np.float32([1, 0])}

    def last_actions(self, count):
        """On the scale where the bounds are ±1."""
        return (np.array(self.sent[-count:]) - LOW) / (HIGH - LOW) * 2 - 1


@final
class Watcher(AbstractOffPolicy):
    """It learns nothing, and adds each update's (minibatch, noise) to SHOWN."""

    noise_std: float = 0.1

    def init_learner(self, spec, key):
        return part_from(self, sf.DDPG).init_learner(spec, key)

    def update(self, learner, batch, noise, decay=1.0):
        jax.debug.callback(lambda *shown: SHOWN.append(jax.device_get(shown)), batch, noise)
        return learner, {"decay": decay, "number": learner.updates.astype(float)}


def train(algorithm, env, **options):
    return sf.train(algorithm, env, **{"eval_episodes": 0, "progress": False, **options})
