"""Tiny tasks with known answers."""

from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.env import Env, Outcome

_NO_COST = {"cost": 0.0}


class MaskedChoice(gymnasium.Env[int, int]):
    """One step. Action −2 earns 1 after cue 5, and action 1 after cue 6. A mask forbids one of the other actions."""

    def __init__(self) -> None:
        self.observation_space = spaces.Discrete(2, start=5)  # type: ignore[assignment]
        self.action_space = spaces.Discrete(4, start=-2)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._forbidden = 5 + int(self.np_random.integers(2)), int(self.np_random.integers(-1, 1))
        return self._cue, {"action_mask": np.arange(-2, 2) != self._forbidden}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action == self._forbidden or not self.action_space.contains(action):
            raise AssertionError(f"The environment was sent {action!r}, which its mask or its space forbids.")
        reward = float(action == (-2 if self._cue == 5 else 1))
        return self._cue, reward, True, False, {"action_mask": np.zeros(4, bool), **_NO_COST}


class Aim(Env):
    """One step. The observation is 1000 ± 100; the best action is (2.5 ± 0.15, −30, 3), in awkward bounds."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(np.array([2, -50, -np.inf], np.float32), np.array([3, 10, np.inf], np.float32))
    scale = np.array([0.3, 20, 1.5], np.float32)

    def __init__(self, *, bounded: bool = False) -> None:
        if bounded:
            self.action_space = spaces.Box(np.array([2, -50, -1], np.float32), np.array([3, 10, 5], np.float32))

    @staticmethod
    def best(side: Any) -> Array:
        return jnp.array([2.5 + 0.15 * side, -30, 3])

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        side = jax.random.rademacher(key, (), float)
        return side, 1000 + 100 * side[None]

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        reward = -jnp.sum(((action - self.best(state)) / self.scale) ** 2)
        return state, Outcome(1000 + 100 * state[None], reward, terminated=True, info=_NO_COST)


class Gauges(gymnasium.Env[Any, Any]):
    """One step. Three readings are each high or low: a tiny one, a huge one, and one that 32 bits cannot resolve.

    Each entry of the best action is ±0.5, as its reading is, and the reward is in units of `unit`.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Box(-1.0, 1.0, (3,))

    def __init__(self, unit: float = 1.0) -> None:
        self._unit = unit

    @staticmethod
    def reading(sides: np.ndarray) -> np.ndarray:
        return np.array([0, 0, 1.8e9]) + np.array([1e-4, 1e4, 30]) * sides

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._sides = np.sign(self.np_random.random(3) - 0.5)
        return self.reading(self._sides), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = -self._unit * float(np.sum((action - self._sides / 2) ** 2))
        return self.reading(self._sides), reward, True, False, dict(_NO_COST)


class EverySpace(gymnasium.Env[Any, Any]):
    """Every kind of space, nested, as both observation and action. It checks each action that it is sent.

    With `bounded`, the actions are all continuous and bounded; with `discrete`, they are all discrete.
    """

    def __init__(self, *, bounded: bool = False, discrete: bool = False) -> None:
        common: dict[str, spaces.Space[Any]] = {
            "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[1, -1])]),
            "flags": spaces.MultiBinary([2, 2]),
            "boxes": spaces.Dict(
                whole=spaces.Box(-1, 2, (2,), np.int64),
                wide=spaces.Box(0, 1000, (1,), np.int32),
                fine=spaces.Box(0.1, 0.3, (2, 1), np.float64),
                half=spaces.Box(1.0, np.inf, (1,)),
            ),
        }
        kept = ("wide", "fine") if bounded else ("whole",) if discrete else ("whole", "wide", "fine", "half")
        boxes = spaces.Dict({name: common["boxes"][name] for name in kept})  # type: ignore[index]
        self.action_space = spaces.Dict({**({} if bounded else common), "boxes": boxes})
        self.observation_space = spaces.Dict({**common, "camera": spaces.Box(0, 255, (8, 8, 3), np.uint8)})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.observation_space.seed(seed)
        self._shown, self._time = self.observation_space.sample(), 0
        return self._shown, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise AssertionError(f"The environment was sent {action!r}, which is not in its action space.")
        self._time += 1
        reward = action["boxes"].get("fine", action["boxes"].get("whole")).sum()
        return self._shown, float(reward), False, self._time == 8, dict(_NO_COST)


class TwoEndings(Env):
    """From 0, stay in 1 until the time limit. From 2, pass through 3 and terminate in 1. States 1 and 3 earn 1.

    With γ = 0.9, V(0) = 9 only if a time limit bootstraps from the true last state, and V(2) = 0.9 only if a
    termination does not.
    """

    observation_space = spaces.Discrete(4)
    action_space = spaces.Box(-1.0, 1.0, (1,))
    max_episode_steps = 5

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        state = 2 * jax.random.randint(key, (), 0, 2)
        return state, state

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        after = jnp.where(state == 2, 3, 1).astype(state.dtype)
        return after, Outcome(after, state % 2, terminated=state == 3, info=_NO_COST)


class Drift(Env):
    """A random walk for seven steps, whose reward is −`weight` times the distance from zero."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))
    max_episode_steps = 7

    def __init__(self, weight: float = 1.0) -> None:
        self.weight = weight

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        state = jax.random.normal(key, (1,))
        return state, state

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        state = state + action + jax.random.uniform(key, (1,), minval=-0.1, maxval=0.1)
        return state, Outcome(state, -self.weight * jnp.abs(state[0]), info=_NO_COST)


class GoalDrift(Env):
    """`Drift` as a goal environment: each step that ends far from a random goal has reward −`weight`."""

    observation_space = spaces.Dict(achieved_goal=Drift.observation_space, desired_goal=Drift.observation_space)
    action_space = Drift.action_space
    max_episode_steps = Drift.max_episode_steps

    def __init__(self, weight: float = 1.0) -> None:
        self.weight = weight

    def reset(self, key: PRNGKeyArray) -> tuple[dict[str, Array], dict[str, Array]]:
        start, goal = jax.random.uniform(key, (2, 1), minval=-2, maxval=2)
        return ({"achieved_goal": start, "desired_goal": goal},) * 2

    def step(self, state: dict[str, Array], action: Array, key: PRNGKeyArray) -> tuple[dict[str, Array], Outcome]:
        state = {**state, "achieved_goal": Drift().step(state["achieved_goal"], action / 2, key)[0]}
        reward = self.compute_reward(state["achieved_goal"], state["desired_goal"], {})
        return state, Outcome(state, reward, info=_NO_COST)

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return -self.weight * (jnp.abs(achieved_goal - desired_goal)[0] > 0.2)
