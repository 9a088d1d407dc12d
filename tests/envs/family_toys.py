"""Task families that show and pay their task, so that a record tells which one was played."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import surefoot as sf


class Paid(gymnasium.Env):
    """Episodes of two steps. It observes its task and a random start. The nth episode of a task pays n times it."""

    observation_space, action_space = spaces.Box(-99.0, 99.0, (2,)), spaces.Discrete(2)
    trial_episodes = 3

    def sample_task(self, rng):
        return rng.uniform()

    def set_task(self, task):
        self.pay, self.episode = task, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation, self.left = np.array([self.pay, self.np_random.uniform()], np.float32), 2
        self.episode += 1
        return self.observation, {}

    def step(self, action):
        self.left -= 1
        return self.observation, self.episode * self.pay, self.left == 0, False, {}


class CompiledPaid(sf.Env):
    """As `Paid`, but every step pays the task."""

    observation_space, action_space = Paid.observation_space, Paid.action_space
    max_episode_steps, trial_episodes = 2, 3

    def sample_task(self, key):
        return jax.random.uniform(key)

    def set_task(self, task):
        self.pay = task

    def reset(self, key):
        return (jnp.stack([self.pay, jax.random.uniform(key)]),) * 2

    def step(self, state, action, key):
        return state, sf.Outcome(state, self.pay)


def variant(base, **members):
    return type(base.__name__, (base,), members)


def with_tasks(base, sample, pay, **members):
    """A family whose tasks are drawn by `sample`, and stand for the number that `pay` makes of them."""

    def set_task(self, task):
        base.set_task(self, pay(task))

    return variant(base, sample_task=lambda self, rng: sample(rng), set_task=set_task, **members)


def idle(observation):
    return 0
