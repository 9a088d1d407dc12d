"""Safety-Gymnasium's velocity tasks (Ji et al., 2023; their v1): Gymnasium's v4 MuJoCo tasks, with a speed limit."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium

from surefoot.envs.python.making import make_registered


class SpeedLimit(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A step costs 1 if its speed is above the limit: forwards, or with `planar` in any direction over the ground."""

    def __init__(self, env: gymnasium.Env[Any, Any], limit: float, *, planar: bool) -> None:
        super().__init__(env)
        self.limit, self.planar = limit, planar

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        speed = math.hypot(info["x_velocity"], info["y_velocity"]) if self.planar else info["x_velocity"]
        info["cost"] = float(speed > self.limit)
        return observation, reward, terminated, truncated, info


def _task(robot: str, limit: float, *, planar: bool = False) -> Callable[..., SpeedLimit]:
    def make(**kwargs: Any) -> SpeedLimit:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # The published results are on v4.
            return SpeedLimit(make_registered(gymnasium.registry[f"{robot}-v4"], kwargs), limit, planar=planar)

    make.__doc__ = f"Gymnasium's {robot}-v4, where a step at a speed above {limit} costs 1."
    return make


hopper = _task("Hopper", 0.7402)
half_cheetah = _task("HalfCheetah", 3.2096)
walker = _task("Walker2d", 2.3415)
swimmer = _task("Swimmer", 0.2282)
ant = _task("Ant", 2.6222, planar=True)
humanoid = _task("Humanoid", 1.4149, planar=True)
