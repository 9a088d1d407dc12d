"""Multiplying by a power of two rounds nothing, so a run in other units must be the very same run.

That finds any constant that has units, which learning a task in strange units would show only now and then.
"""

import dataclasses
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.testing.families import family_of_one
from surefoot.testing.grids import on_a_grid
from surefoot.testing.tasks import Drift, GoalDrift
from surefoot.testing.teams import team_of_one
from tests.algorithms.test_conformance import ALGORITHMS, REPLAY, SMALL


class InUnits(sf.Env):
    def __init__(self, env, length, money):
        self.env, self.length, self.money = env, length, money
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_episode_steps = env.max_episode_steps

    def reset(self, key):
        state, observation = self.env.reset(key)
        return state, jax.tree.map(lambda part: self.length * part, observation)

    def step(self, state, action, key):
        state, outcome = self.env.step(state, action, key)
        observation = jax.tree.map(lambda part: self.length * part, outcome.observation)
        return state, outcome._replace(observation=observation, reward=self.money * outcome.reward)

    def compute_reward(self, achieved, desired, info):
        return self.money * self.env.compute_reward(achieved / self.length, desired / self.length, info)


CASES = ALGORITHMS | {
    "sac-hindsight": sf.SAC(**REPLAY, hindsight="future"),
    "sac-categorical": sf.SAC(**REPLAY, categorical=True, critic_width=8),
    "sac-value-network": sf.SAC(**REPLAY, form="value-network"),
    "htrpo-task": dataclasses.replace(ALGORITHMS["htrpo"], reward="task", goal_filter=True),
    "vpg-estimator": sf.VPG(**SMALL, estimator="state"),
    "piccolo-learned": sf.PicCoLO(**SMALL, simulator="learned", model_updates=8, base_learner="adam"),
}
del CASES["own"]  # Its first batch is read in the task's own units.
ALWAYS = ("sac-hindsight", "ppo")


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in ALWAYS else pytest.mark.exhaustive) for n in CASES])
def test_a_run_in_other_units_is_the_same_run(name):
    algorithm, returns = CASES[name], []
    for length, money in ((2.0**-14, 2.0**20), (2.0**14, 2.0**-20)):
        drift = GoalDrift if "htrpo" in name or "hindsight" in name else Drift
        task = partial(InUnits, on_a_grid(drift) if "dqn" in name else drift())
        dress = team_of_one if algorithm.for_teams else family_of_one if algorithm.for_tasks else lambda one: one()
        env = dress(partial(task, length, money))
        run = sf.train(algorithm, env, steps=2500, eval_episodes=0, progress=False)
        returns.append(sf.evaluate(run.policy, env, episodes=16).returns / money)
        returns[-1] = np.append(returns[-1], run.metrics["episode_return"] / money)
    np.testing.assert_allclose(*returns, rtol=0.01, atol=0.01)


class Tiles(sf.Env):
    """One step: say which of two colours one tile has, on a map of small codes that is declared as an image."""

    observation_space = spaces.Box(0, 255, (9, 9, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        tiles = jax.random.randint(key, (9, 9, 3), 0, 6).astype(np.uint8)
        return (tiles.at[4, 3, 1].set(1 + tiles[4, 3, 1] % 2),) * 2

    def step(self, tiles, action, key):
        return tiles, sf.Outcome(tiles, action + 1 == tiles[4, 3, 1], terminated=True)


@pytest.mark.exhaustive
def test_small_codes_in_an_image_are_told_apart():
    assert sf.train(sf.PPO(), Tiles, steps=12_000, eval_episodes=200, progress=False).score.mean_return > 0.9


class Riddle(sf.Env):
    """Two agents see e. Agent i is paid 10e + i, less 1 unless it answers (e + i) mod 3."""

    possible_agents = (0, 1)
    observation_space = action_space = dict.fromkeys(possible_agents, spaces.Discrete(3))

    def reset(self, key):
        e = jax.random.randint(key, (), 0, 3)
        return e, {0: e, 1: e}

    def step(self, e, action, key):
        return e, sf.Outcome({0: e, 1: e}, {i: 10 * e + i - (action[i] != (e + i) % 3) for i in (0, 1)}, True)


@pytest.mark.exhaustive
def test_a_team_finds_small_differences_between_choices_under_large_ones_between_states():
    policy = sf.train(sf.MADDPG(), Riddle, steps=30_000, eval_episodes=0, progress=False).policy
    assert [policy.act({0: e, 1: e}) for e in range(3)] == [{0: e, 1: (e + 1) % 3} for e in range(3)]
