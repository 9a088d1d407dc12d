import math

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot import own_code
from surefoot.envs.tasks import TASKS
from surefoot.envs.tasks.point_circle import PointCircle
from surefoot.envs.tasks.velocity import SpeedLimit


@pytest.mark.parametrize(
    ("state", "reward", "cost"),
    [
        ((15, 0, math.pi / 2), 14.516648, 1),
        ((0, 10, math.pi), 1.680637, 0),
        ((0, 10, 0), -1.680637, 0),
        ((0.5, math.sqrt(15**2 - 0.25), math.pi), 14.991664, 0),
    ],
)
def test_point_circle(state, reward, cost):
    _, outcome = PointCircle().step(jnp.array(state, float), jnp.array([1.0, 0.0]), None)
    assert (outcome.reward, outcome.info["cost"]) == (pytest.approx(reward, abs=1e-4), cost)


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("robot", "limit", "planar"),
    [
        ("Hopper", 0.7402, False),
        ("HalfCheetah", 3.2096, False),
        ("Walker2d", 2.3415, False),
        ("Swimmer", 0.2282, False),
        ("Ant", 2.6222, True),
        ("Humanoid", 1.4149, True),
    ],
)
def test_a_velocity_task_is_gymnasiums_with_a_cost(robot, limit, planar):
    ours, theirs = own_code.load(TASKS[f"surefoot/{robot}Velocity-v0"])(), gymnasium.make(f"{robot}-v4")
    assert (ours.limit, ours.planar, ours.spec.max_episode_steps) == (limit, planar, 1000)
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    theirs.action_space.seed(0)
    for _ in range(20):
        action = theirs.action_space.sample()
        (*mine, info), (*plain, _) = ours.step(action), theirs.step(action)
        np.testing.assert_equal(mine, plain)
        assert info["cost"] in (0, 1)


@pytest.mark.parametrize(
    ("x", "y", "planar", "cost"),
    [(5, 0, False, 0), (5.01, 0, False, 1), (-9, 9, False, 0), (-3, 4, True, 0), (-4, 4, True, 1)],
)
def test_only_a_speed_strictly_above_the_limit_costs(x, y, planar, cost):
    class Moving(gymnasium.Env):
        def step(self, action):
            return 0, 0.0, False, False, {"x_velocity": x, "y_velocity": y}

    assert SpeedLimit(Moving(), 5, planar=planar).step(0)[-1]["cost"] == cost
