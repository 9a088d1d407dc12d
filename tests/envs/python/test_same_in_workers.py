"""Where an environment runs must change nothing: not a setting changed after importing, and not a random draw."""

import importlib
import itertools
import random
import sys
import textwrap

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv

import surefoot as sf
from surefoot.envs import python_sources
from surefoot.envs.python.launch import Launch
from surefoot.envs.python.pool import PooledSimulator
from surefoot.envs.resolve import resolve
from tests.envs.driving import history, opened, source_of

PLANT = """
    import time, gymnasium, plant_settings

    PAY = 1
    def bonus():
        return 0

    class Plant(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)
        gain = 1

        def __init__(self, number=0):
            self.number = number

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            time.sleep(0.0005)
            return 0, self.gain * PAY * plant_settings.TABLE["price"] + bonus() + self.number, False, True, {}
"""
CHANGES = {
    "global": lambda plant: setattr(plant, "PAY", 7),
    "class attribute": lambda plant: setattr(plant.Plant, "gain", 7),
    "another module": lambda plant: plant.plant_settings.TABLE.update(price=7),
    "function": lambda plant: setattr(plant, "bonus", lambda: 6),
}


@pytest.fixture
def plant(tmp_path, monkeypatch):
    (tmp_path / "plant.py").write_text(textwrap.dedent(PLANT))
    (tmp_path / "plant_settings.py").write_text("TABLE = {'price': 1}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(python_sources, "usable_cores", lambda: 2)
    yield importlib.import_module("plant")
    del sys.modules["plant"], sys.modules["plant_settings"]


def rewards(env, workers, **need):
    with opened(source_of(env), 2, workers, steps=10**5, **need) as simulator:
        return history(simulator, 1)["reward"][-1].tolist(), isinstance(simulator, PooledSimulator)


def test_an_environment_that_is_as_imported_gets_workers_unless_a_callback_might_change_it(plant):
    assert rewards(plant.Plant, None) == ([1, 1], True)
    assert rewards(plant.Plant, None, watched=True) == ([1, 1], False)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_keeps_copies_here_or_goes_with_them(plant, change):
    CHANGES[change](plant)
    assert rewards(plant.Plant, None) == ([7, 7], False)
    assert rewards(plant.Plant, 2) == ([7, 7], True)


@pytest.mark.exhaustive
def test_a_change_goes_with_seeds_to_their_processes(plant):
    plant.PAY = 7
    runs = sf.train_many(
        sf.A2C(batch_steps=8, hidden_sizes=()), plant.Plant, seeds=[0, 1], steps=8, num_envs=2, progress=False
    )
    assert [run.score.mean_return for run in runs] == [7, 7]


def test_a_factory_that_counts_its_copies_stays_here(plant):
    numbers = itertools.count()
    assert rewards(lambda: plant.Plant(next(numbers)), None) == ([2, 3], False)


def test_a_file_that_was_edited_after_being_imported_is_not_run_by_workers(plant, tmp_path):
    (tmp_path / "plant.py").write_text(textwrap.dedent(PLANT).replace("return 0\n", "return 100\n"))
    assert rewards(plant.Plant, None) == ([1, 1], False)
    with pytest.raises(sf.SurefootError, match="The file of plant has changed since it was imported"):
        rewards(plant.Plant, 1)


@pytest.mark.parametrize("name", ["Hopper-v5", "pettingzoo/mpe2.simple_spread_v4", "surefoot/HopperVelocity"])
def test_installed_environments_are_not_kept_here_by_mistake(name):
    assert Launch(resolve(name, {})[1].factory).scout().changes_nothing(watched=True)


class Careless(gymnasium.Env):
    """It draws from every generator but its own: when it is made, and at each step but the first few."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.made = np.random.rand()

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        draws = [np.random.rand(), random.random()] if self.time > 10 else [0, 0]
        return np.float32([self.made, *draws, self.observation_space.sample()[0]]), 0.0, False, False, {}


@pytest.mark.exhaustive
def test_global_generators_follow_the_seed_with_a_stream_for_each_copy():
    def draws(workers):
        with opened(source_of(Careless), 3, workers) as simulator:
            return history(simulator, 12)["successor0"][-1]

    np.random.seed(5)
    here = draws(0)
    assert np.random.rand() == np.random.RandomState(5).rand()  # The caller's own stream is left alone.
    assert len(set(here.ravel())) == here.size
    for workers in (0, 2):
        np.testing.assert_array_equal(draws(workers), here)


def test_the_processes_of_an_asynchronous_vector_are_seeded_too():
    env, seen = AsyncVectorEnv([Careless] * 2, context="forkserver"), []
    for _ in range(2):
        with opened(source_of(env)) as simulator:
            seen.append(history(simulator, 12)["successor0"][-1, :, 1:3])
    env.close()
    np.testing.assert_array_equal(*seen)
    assert len(set(seen[0].ravel())) == 4
