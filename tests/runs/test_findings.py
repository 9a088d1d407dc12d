"""What `train` says of an environment, from the steps that it takes anyway."""

import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.resolve import resolve
from surefoot.tools.checkup import examine


class Motor(sf.Env):
    """Each step is charged, and one in three trips it."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, alive=0.0):
        self.alive = alive

    def reset(self, key):
        return jnp.zeros(()), jnp.zeros(1)

    def step(self, state, action, key):
        tripped = jax.random.bernoulli(key, 1 / 3)
        return state, sf.Outcome(action, self.alive - 0.1 - action[0] ** 2, tripped)


def warnings_of(algorithm, env, **options):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        run = sf.train(algorithm, env, eval_episodes=0, progress=False, **options)
    return run, [str(each.message) for each in heard]


@pytest.mark.parametrize(("alive", "count"), [(0.0, 1), (2.0, 0)])
def test_train_and_check_both_say_once_that_dying_pays(alive, count):
    _, said = warnings_of(sf.A2C(hidden_sizes=()), Motor(alive), steps=50_000)
    found = [text for level, _, text in examine(resolve(Motor(alive), {})[1], 300).findings if level != "ok"]
    assert ["ending one sooner earns more" in text for text in said + found] == [True] * 2 * count


class Endless(sf.Env):
    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, max_episode_steps=None):
        self.max_episode_steps = max_episode_steps

    def reset(self, key):
        return jnp.zeros(()), jnp.zeros(1)

    def step(self, state, action, key):
        return state, sf.Outcome(3 * action, 0.1, info={"cost": 0.1})


def test_each_trouble_is_told_once_and_an_endless_episode_only_when_it_has_been_long():
    _, said = warnings_of(sf.A2C(hidden_sizes=()), Endless(), steps=100_000)
    assert [text[:16] for text in said] == ["The observation ", "Every step paid ", "No episode ended"]


def test_a_long_episodes_sums_lose_nothing_to_rounding():
    run, _ = warnings_of(sf.A2C(batch_steps=10_000, hidden_sizes=()), Endless(100_000), steps=100_000, num_envs=1)
    assert (run.metrics["episode_return"][-1], run.metrics["episode_cost"][-1]) == (10_000, 10_000)


class Family(gymnasium.Env):
    """It states no time limit. Episodes end after 10 steps, or in the tasks that training draws after `later`."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, later=10):
        self.later, self.episodes = later, 0

    def sample_task(self, rng):
        return int(rng.integers(2))

    def set_task(self, task):
        self.task = task

    def reset(self, *, seed=None, options=None):
        self.time, self.episodes = 0, self.episodes + 1
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        over = self.time == (10 if self.episodes <= 20 else self.later)
        return np.float32([self.time]), float(action == self.task), False, over, {}


@pytest.mark.parametrize(
    "algorithm",
    [sf.VariBAD(tasks=4, hidden_sizes=(4,), memory_size=4), sf.MAML(tasks=2, episodes=2)],
    ids=["variBAD", "MAML"],
)
@pytest.mark.exhaustive
def test_a_family_with_no_stated_limit_is_measured_and_a_longer_episode_is_not_cut_in_silence(algorithm):
    run, said = warnings_of(algorithm, Family, env_kwargs={"later": 15}, steps=400, num_envs=1)
    assert run.metrics["episode_length"][0] == 10
    assert ["outlasted the steps that were set aside" in text for text in said] == [True]
