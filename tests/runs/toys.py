"""An algorithm that compiles in a moment, small environments, and ways of comparing runs."""

import csv
import dataclasses
import time
from pathlib import Path
from typing import Any, ClassVar

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import surefoot as sf
from surefoot.maths.side_by_side import side_by_side
from surefoot.parts import Architecture, Metrics, Model, Schedule, Stream, Tally, collect
from surefoot.storage.arrays import read_arrays

ROOT = Path(__file__).parents[2]
TASK = "surefoot/CartPole"
QUIET = {"num_envs": 4, "eval_episodes": 0, "progress": False}


class DriftState(eqx.Module):
    model: Model
    stream: Stream
    schedule: Schedule
    updates: jax.Array
    key: jax.Array


class Drift(sf.Algorithm):
    """Learns nothing, but its weights depend on every observation, on its key and on its schedule."""

    batch_steps: int = 32
    rate: float = 0.1
    schedule: str = "constant"
    hidden_sizes: tuple[int, ...] = ()
    staged: bool = False
    diverge_at: int = 0
    stop_at: int = 0

    def init(self, envs, horizon, key):
        model_key, env_key, key = jax.random.split(key, 3)
        model = Model.make(envs.spec, Architecture(self.hidden_sizes), critic=False, key=model_key)
        stream = Stream.start(envs.batch(), model, env_key)
        return DriftState(model, stream, Schedule(horizon, self.schedule), jnp.int32(0), key)

    def step(self, envs, state):
        collect_key, key = jax.random.split(state.key)
        model, updates = state.model, state.updates + 1
        stream, rollout = collect(envs.batch(), model, state.stream, self.batch_steps // envs.num_envs, collect_key)
        factor = state.schedule(state.stream.env.steps.sum())
        push = self.rate * factor * jnp.sin(rollout.view.observation[0].sum())
        push = jnp.where(updates == self.diverge_at, jnp.nan, push)
        jobs = (
            lambda: jax.tree.map(lambda w: w + push * jnp.cos(jnp.arange(w.size)).reshape(w.shape), model.actor),
            lambda: model.normaliser.including(rollout.view.observation, rollout.average),
        )
        actor, normaliser = side_by_side(*jobs) if self.staged else (job() for job in jobs)
        model = dataclasses.replace(model, actor=actor, normaliser=normaliser)
        metrics = Metrics(Tally.of(rollout.transition), {"push": push, "factor": factor}, updates == self.stop_at)
        return DriftState(model, stream, state.schedule, updates, key), metrics

    def policy(self, state):
        return sf.Policy(state.model)


class Walk(gymnasium.Env):
    """Episodes of `length` steps that pay `pay` and cost 0.25, seen through noise. None never ends."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Discrete(2)

    def __init__(self, length=7, pay=1.0, seconds=0.0):
        self.length, self.pay, self.seconds, self.closed = length, pay, seconds, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        self.time += 1
        ended = self.time == self.length
        return self.observe(), self.pay, ended, False, {"cost": 0.25, "height": 3.0, "is_success": ended}

    def observe(self):
        return np.array([self.time, self.np_random.normal()], np.float32)

    def close(self):
        self.closed = True


class SimulatorError(Exception):
    pass


class Breaks(Walk):
    """The fourth one made, which is copy 2 after the one that is only looked at, fails at its step 137."""

    made: ClassVar[list] = []

    def __init__(self, fault):
        super().__init__()
        self.fault, self.steps = fault if len(self.made) == 3 else None, 0
        self.made.append(self)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.steps += 1
        match self.fault if self.steps == 137 else None:
            case "reward":
                reward = np.nan
            case "observation":
                observation[1] = np.inf
            case "cost":
                info["cost"] = np.nan
            case "exception":
                raise SimulatorError("the licence ran out")
        return observation, reward, terminated, truncated, info


class Spot(sf.Env):
    """Observations × 100 + 1,000. It pays 1 a step if `goal` is the tuple (1, 2), and NaN at step `nan_at`."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-1.0, 1.0, (1,))
    max_episode_steps = 5

    def __init__(self, goal: Any = (1, 2), nan_at=0):
        self.goal, self.nan_at = goal, nan_at

    def reset(self, key):
        return jnp.int32(0), 100 * jax.random.uniform(key, (2,)) + 1000

    def step(self, state, action, key):
        reward = jnp.where(state + 1 == self.nan_at, jnp.nan, float(self.goal == (1, 2)))
        return state + 1, sf.Outcome(self.reset(key)[1], reward)


def train(algorithm=None, env=TASK, **options):
    return sf.train(algorithm or Drift(), env, **{"steps": 320, **QUIET, **options})


def resume(out, steps=None, **again):
    return sf.resume(out, steps, **{"algorithm": Drift, "progress": False, **again})


def stop_after(updates):
    return lambda update: update.row["update"] == updates and update.stop()


def checkpoint(out):
    return read_arrays(Path(out) / "checkpoint.safetensors", "checkpoint")


def metrics_file(out):
    with (Path(out) / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in rows[0]}


def untimed(metrics):
    return {name: column for name, column in metrics.items() if name != "seconds"}


def assert_same_run(run, other):
    assert run.policy == other.policy
    np.testing.assert_equal(untimed(run.metrics), untimed(other.metrics))


def files_in(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}
