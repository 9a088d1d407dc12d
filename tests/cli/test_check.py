import re
import time

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from tests.runs.toys import Walk


class Flawed(Walk):
    """Sound, but for one `flaw`."""

    def __init__(self, flaw=None):
        super().__init__(length=None)
        self.flaw = flaw
        self.observation_space = Box(-1, 1, (2,)) if flaw == "outside" else Box(-np.inf, np.inf, (2,))

    def observe(self):
        noise = (np.random.default_rng() if self.flaw == "unseeded" else self.np_random).normal()
        return np.array([self.time, 1e5 * noise if self.flaw == "huge" else noise], np.float32)

    def step(self, action):
        observation, *_, info = super().step(action)
        reward = {"unpaid": 0.0, "rich": 1e6 * action, "broken": np.nan if self.time == 9 else 1.0}.get(
            self.flaw, action
        )
        over = self.time == 10 and self.flaw != "endless"
        return observation, float(reward), over and self.flaw == "clock", over and self.flaw != "clock", info


def check(surefoot, flaw):
    return surefoot(f"check {__name__}:Flawed --env-kwargs flaw={flaw} --steps 100 --json")


def test_a_sound_environment_gets_a_command_that_runs(surefoot):
    data = check(surefoot, "no").json
    assert [finding["topic"] for finding in data["findings"] if finding["level"] == "ok"][-6:] == [
        "observations",
        "rewards",
        "episodes",
        "costs",
        "seeding",
        "speed",
    ]
    assert {"cpo", "trpo", "ars", "dqn", "sac"} <= set(data["algorithms"])
    assert not {"td3", "maml", "maddpg", "htrpo"} & set(data["algorithms"])
    assert data["command"].startswith("surefoot train cpo")
    assert surefoot(f"{data['command']} --help").status == 0


@pytest.mark.parametrize(
    ("flaw", "topic", "words"),
    [
        ("outside", "observations", "leaves its space"),
        ("outside", "Gymnasium", "not within the observation space"),
        ("outside", "Gymnasium", "float64 values in a float32 space"),
        ("unseeded", "seeding", "self.np_random"),
        ("unpaid", "rewards", "nothing to learn"),
        ("endless", "episodes", "No episode ended"),
        ("clock", "episodes", "report it as truncated"),
    ],
)
def test_each_flaw_is_found(surefoot, flaw, topic, words):
    found = [each for each in check(surefoot, flaw).json["findings"] if each["level"] == "warning"]
    assert any(each["topic"] == topic and words in each["text"] for each in found), found
    assert {each["topic"] for each in found} <= {topic, "Gymnasium", "observations"}


@pytest.mark.parametrize("flaw", ["huge", "rich"])
def test_units_are_no_flaw(surefoot, flaw):
    assert {each["level"] for each in check(surefoot, flaw).json["findings"] if each["topic"] != "Gymnasium"} == {"ok"}


class Slow(Flawed):
    def __init__(self):
        super().__init__()
        self.action_space = Box(-1, 1, (1,))

    def step(self, action):
        time.sleep(0.02)
        return super().step(action[0])


def test_a_slow_environment_gets_one_command_that_suits_it_with_its_time(surefoot):
    data = surefoot(f"check {__name__}:Slow --steps 10 --json").json
    assert data["command"].startswith(f"surefoot train sac {__name__}:Slow --steps 5e4 --cost-limit")
    assert data["expected_seconds"] > 5e4 * 0.02
    assert re.search(
        r"should take about \d+ minutes:\n  surefoot train sac", surefoot(f"check {__name__}:Slow --steps 10").out
    )


def test_a_nan_is_a_problem(surefoot):
    assert "reward is NaN or infinite in step 9" in " ".join(check(surefoot, "broken").error.split())


@pytest.mark.parametrize(
    ("env", "first", "topic"),
    [
        ("cartpole-v1", "trpo", "Gymnasium"),
        ("surefoot/BitFlip", "htrpo", "goals"),
        ("surefoot/Bandit", "maml", "tasks"),
        ("pettingzoo/mpe2.simple_spread_v4", "ppo", "PettingZoo"),
    ],
)
def test_each_kind_is_recognised(surefoot, env, first, topic):
    data = surefoot(f"check {env} --steps 60 --json").json
    assert data["command"].split()[2] == first
    assert {each["level"] for each in data["findings"] if each["topic"] == topic} == {"ok"}
    assert "cpo" not in data["algorithms"]


def toll(observation, action, next_observation, info):
    return 2.0


def two_cartpoles():
    return gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync")


def test_a_cost_function_is_priced_over_whole_episodes(surefoot):
    data = surefoot(f"check {__name__}:Flawed --cost {__name__}:toll --steps 25 --json").json
    assert "costs 20 an episode" in next(each["text"] for each in data["findings"] if each["topic"] == "costs")
    assert data["command"].endswith(f"--cost {__name__}:toll")


def test_methods_that_pause_copies_are_not_offered_a_vector_environment(surefoot):
    fitting = surefoot(f"check {__name__}:two_cartpoles --steps 20 --json").json["algorithms"]
    assert "trpo" in fitting
    assert not {"ars", "cmaes"} & set(fitting)
