"""Small Gymnasium environments whose right answers are known. Workers import this, so it must not import JAX."""

import os
import sys
import threading
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

MODES = ("NextStep", "SameStep", "Disabled")


class Counter(gymnasium.Env):
    """Shows 10 × episode + t, pays 1 and costs 0.5 a step, and ends at t = `length`. A seed restarts the count.

    With `reuse` it hands out one array and one dict for ever. With `masked`, only action t % 3 is allowed, any other
    raises, and the final observation allows nothing.
    """

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, length=2, ending="terminated", cost=0.5, reuse=False, masked=False, six=False, extra=None):
        self.length, self.ending, self.cost, self.extra = length, ending, cost, extra or {}
        self.reuse, self.masked, self.six = reuse, masked, six
        self.array, self.info, self.episode, self.t, self.closings = np.zeros(1, np.float32), {}, -1, 0, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = 0 if seed is not None else self.episode + 1, 0
        return self.show({})

    def step(self, action):
        assert self.t < self.length, "stepped after the end"
        assert not self.masked or action == self.t % 3, "a masked action was sent"
        self.t += 1
        end = self.t == self.length
        flags = end and self.ending != "truncated", end and self.ending != "terminated"
        costs = {} if self.six or self.cost is None else {"cost": self.cost}
        observation, info = self.show({"is_success": np.bool_(end), "t": self.t, **costs, **self.extra})
        return (observation, 1.0, self.cost, *flags, info) if self.six else (observation, 1.0, *flags, info)

    def show(self, info):
        if self.masked:
            info["action_mask"] = ((np.arange(3) == self.t % 3) & (self.t < self.length)).astype(np.int8)
        self.array[0] = 10 * self.episode + self.t
        self.info.clear()
        self.info.update(info)
        return (self.array, self.info) if self.reuse else (self.array.copy(), info)

    def close(self):
        self.closings += 1


def vector(mode, *rows, asynchronous=False, cls=Counter, **options):
    """A vector environment with a sub-environment for each dict of arguments."""
    makers = [partial(cls, **row) for row in rows or ({}, {})]
    if asynchronous:
        return AsyncVectorEnv(makers, autoreset_mode=mode, context="forkserver", **options)
    return SyncVectorEnv(makers, autoreset_mode=mode, **options)


class SixValueVector(gymnasium.vector.VectorEnv):
    """Two counters with the call shapes of Safety-Gymnasium's vector classes."""

    def __init__(self, mode="SameStep", final_key="final_observation"):
        self.num_envs, self.envs, self.final_key = 2, [Counter(six=True), Counter(six=True)], final_key
        self.single_observation_space, self.single_action_space = Counter.observation_space, Counter.action_space
        self.metadata = {"autoreset_mode": mode} if mode else {}

    def reset(self, *, seed=None, options=None):
        return np.stack([env.reset(seed=seed)[0] for env in self.envs]), {}

    def step(self, actions):
        *columns, infos = zip(*(env.step(action) for env, action in zip(self.envs, actions, strict=True)), strict=True)
        observation, reward, cost, terminated, truncated = map(np.array, columns)
        info = {key: np.array([own[key] for own in infos]) for key in infos[0]}
        if terminated.all():
            info = {self.final_key: np.empty(2, object), "final_info": np.array(infos)}
            info[self.final_key][:] = list(observation)
            observation = self.reset()[0]
        return observation, reward, cost, terminated, truncated, info


class Drawn(gymnasium.Env):
    """Episodes of two steps, each of which shows a number drawn at its start."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.t = self.np_random.random(1, np.float32), 0
        return self.number, {}

    def step(self, action):
        self.t += 1
        return self.number, 0.0, self.t == 2, False, {}


class Echo(gymnasium.Env):
    """Shows the last action, and raises if that is not in its space."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.action_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.t += 1
        return action, 0.0, self.t == 3, False, {}


class SensorError(Exception):
    """Calling its class with its `args` fails, as with many exceptions, so pickle alone cannot carry it."""

    def __init__(self, sensor, reading):
        super().__init__(f"{sensor} read {reading}")
        self.sensor = sensor


class Witness(gymnasium.Env):
    """Reports where it runs. Action 1 raises, 2 ends the process and 3 hangs; `folder` gets a file when it closes."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(4)

    def __init__(self, seconds=0.0, folder=None):
        self.seconds, self.folder, self.thread = seconds, folder, threading.get_ident()

    def reset(self, *, seed=None, options=None):
        assert threading.get_ident() == self.thread, "called on another thread"
        return np.array([os.getpid(), "jax" in sys.modules], float), {}

    def step(self, action):
        if action == 1:
            raise SensorError("lidar", 7)
        if action == 2:
            os._exit(3)
        if action == 3:
            print("hanging", flush=True)
            time.sleep(600)
        if self.seconds:
            time.sleep(self.seconds)
        return self.reset()[0], 0.0, False, False, {}

    def close(self):
        if self.folder:
            (self.folder / f"closed-{os.getpid()}").touch()
