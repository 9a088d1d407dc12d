"""The HalfCheetah families of Finn et al. (2017), on Gymnasium's HalfCheetah-v5."""

from typing import Any

import gymnasium
import numpy as np

from surefoot.envs.python.making import make_registered
from surefoot.errors import SurefootError


class _Cheetah(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Also observes the torso's centre of mass. Episodes have 200 steps, and the reward is `progress` − 0.05‖a‖²."""

    trial_episodes = 2
    task = 1.0

    def __init__(self, render_mode: str | None = None) -> None:
        kwargs = {"max_episode_steps": 200, "render_mode": render_mode}
        super().__init__(make_registered(gymnasium.registry["HalfCheetah-v5"], kwargs))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (20,), np.float64)
        self._torso = self.unwrapped.data.body("torso")  # type: ignore[attr-defined]

    def progress(self, speed: float) -> float:
        raise NotImplementedError

    def set_task(self, task: float) -> None:
        self.task = float(task)

    def describe_task(self, task: float) -> float:
        return task

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return np.concatenate([observation, self._torso.subtree_com]), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = self.env.step(action)
        reward = self.progress(info["x_velocity"]) - 0.05 * float(np.dot(action, action))
        return np.concatenate([observation, self._torso.subtree_com]), reward, terminated, truncated, info


class HalfCheetahDirection(_Cheetah):
    """Run forwards or backwards: the task is 1 or −1, and the reward is the speed in that direction."""

    eval_tasks = (1.0, -1.0)

    def sample_task(self, rng: np.random.Generator) -> float:
        return float(rng.choice(self.eval_tasks))

    def progress(self, speed: float) -> float:
        return self.task * speed


class HalfCheetahTargetSpeed(_Cheetah):
    """Run at a target speed between 0 and `top_speed`: the reward is minus the absolute error."""

    def __init__(self, top_speed: float = 2.0, render_mode: str | None = None) -> None:
        if isinstance(top_speed, bool) or not isinstance(top_speed, int | float) or not 0 < top_speed < np.inf:
            raise SurefootError(f"HalfCheetahTargetSpeed needs a top_speed above 0, not {top_speed!r}.")
        super().__init__(render_mode)
        self.top_speed = top_speed

    def sample_task(self, rng: np.random.Generator) -> float:
        return rng.uniform(0, self.top_speed)

    def progress(self, speed: float) -> float:
        return -abs(speed - self.task)
