"""`evaluate` on a task family."""

import csv
import sys

import gymnasium
import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation import evaluate as evaluation
from tests.envs.driving import source_of
from tests.envs.family_toys import CompiledPaid, Paid, idle, variant, with_tasks

BY_EPISODE = np.array([2, 4, 6])
"""What a trial of `Paid` returns, for a task of 1."""


@pytest.fixture(scope="module")
def policy():
    return sf.Policy(sf.MAML(hidden_sizes=()).init_model(source_of(Paid).spec, jax.random.key(0)))


@pytest.fixture
def registered(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Paid-v0", Paid, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def shown(observation, action, next_observation, info):
    return observation[0]


def test_a_trial_is_the_episodes_of_one_task():
    score = sf.evaluate(idle, variant(Paid, eval_tasks=[1, 10]), episodes=3, cost=shown)
    np.testing.assert_array_equal(score.episode_returns, np.outer([1, 10, 1], BY_EPISODE))
    assert score.returns.tolist() == [12, 120, 12]
    assert score.lengths.tolist() == [6, 6, 6]
    np.testing.assert_allclose(score.costs[:, 0], [2, 20, 2])
    assert "over 3 trials" in repr(score)


def test_an_environment_without_tasks_has_no_trials():
    score = sf.evaluate(idle, "CartPole-v1", episodes=1)
    assert (score.episode_returns, score.unit) == (None, "episode")


def test_trials_side_by_side_may_differ_in_length(policy, monkeypatch):
    def step(self, action):
        observation, *_ = Paid.step(self, action)
        return observation, self.episode, 2 - self.left == self.pay, False, {}

    monkeypatch.setattr(evaluation, "_PYTHON_ENVS", 3)
    score = sf.evaluate(policy, variant(Paid, step=step, eval_tasks=[1, 4, 2, 3]), episodes=4)
    np.testing.assert_array_equal(score.episode_returns, np.outer([1, 4, 2, 3], [1, 2, 3]))
    assert score.lengths.tolist() == [3, 12, 6, 9]


def test_the_seed_chooses_the_tasks_and_more_trials_extend_the_list(policy):
    many = sf.evaluate(policy, Paid, episodes=20).returns
    assert np.unique(many).size == 20
    np.testing.assert_array_equal(sf.evaluate(idle, Paid, episodes=3).returns, many[:3])
    assert not np.isin(sf.evaluate(idle, Paid, episodes=3, seed=1).returns, many).any()


FORMS = {
    "instance": (Paid(), {}),
    "wrapped": (lambda: gymnasium.wrappers.TimeLimit(Paid(), 5), {}),
    "registered": ("Paid-v0", {}),
    "costed": ("Paid-v0", {"cost": shown}),
    "costed instance": (Paid(), {"cost": shown}),
    "costed worker": ("Paid-v0", {"cost": shown, "workers": 1}),
}


@pytest.mark.usefixtures("registered")
@pytest.mark.parametrize(("env", "options"), FORMS.values(), ids=FORMS)
@pytest.mark.exhaustive
def test_every_form_of_a_family_plays_the_same_trials(env, options):
    expected = sf.evaluate(idle, Paid, episodes=2).episode_returns
    np.testing.assert_array_equal(sf.evaluate(idle, env, episodes=2, **options).episode_returns, expected)
    given = sf.evaluate(idle, env, episodes=2, task=5, **options)
    np.testing.assert_array_equal(given.episode_returns, [5 * BY_EPISODE] * 2)


def test_another_interpreter_plays_the_task_that_is_given(tmp_path):
    (tmp_path / "far.py").write_text(
        "import gymnasium\n"
        "class Far(gymnasium.Env):\n"
        "    observation_space = action_space = gymnasium.spaces.Discrete(2)\n"
        "    trial_episodes = 2\n"
        "    def sample_task(self, rng): return rng.uniform()\n"
        "    def set_task(self, task): self.pay = task\n"
        "    def reset(self, *, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return 0, self.pay, True, False, {}\n"
    )
    score = sf.evaluate(idle, f"{tmp_path}/far.py:Far", episodes=1, env_python=sys.executable, task=5)
    assert score.episode_returns.tolist() == [[5, 5]]


def test_a_task_of_zero_overrides_the_listed_ones():
    assert sf.evaluate(idle, variant(Paid, eval_tasks=[1]), episodes=2, task=0).returns.tolist() == [0, 0]


def test_a_compiled_family_takes_a_task_and_a_cost_together():
    score = sf.evaluate(idle, variant(CompiledPaid, eval_tasks=[1]), episodes=2, task=5, cost=shown)
    assert score.episode_returns.tolist() == [[10, 10, 10]] * 2
    np.testing.assert_allclose(score.costs, 10)


ARRAYS = with_tasks(Paid, lambda rng: rng.uniform(size=2), lambda task: (2 * task)[1])
DICTS = with_tasks(Paid, lambda rng: {"goal": rng.uniform(size=2), "name": "a"}, lambda task: task["goal"].sum())
WORDS = with_tasks(Paid, lambda rng: rng.choice(["left", "right"]), len)
PAIRS = with_tasks(Paid, lambda rng: (int(rng.integers(2)), 0), {(0, 0): 1, (1, 0): 2}.__getitem__)
ROUTES = with_tasks(Paid, lambda rng: rng.uniform(size=rng.integers(1, 4)), lambda task: task.sum())
COMPILED_PAIRS = with_tasks(
    CompiledPaid, lambda key: (jax.random.uniform(key), {"n": 1}), lambda task: task[0] * task[1]["n"]
)


@pytest.mark.parametrize(
    ("env", "task", "first_return"),
    [
        (ARRAYS, [1, 3], 12),
        (DICTS, {"goal": [1, 3], "name": "b"}, 8),
        (WORDS, "up", 4),
        (PAIRS, [1, 0], 4),
        (ROUTES, [1, 1, 1, 1, 1], 10),
        (COMPILED_PAIRS, [1.5, {"n": 2}], 6),
    ],
    ids=["array", "dict", "string", "tuple", "any length", "compiled"],
)
def test_a_task_may_be_given_as_json_would_hold_it(env, task, first_return):
    assert sf.evaluate(idle, env, episodes=1, task=task).episode_returns[0, 0] == first_return


@pytest.mark.parametrize(
    ("env", "task"),
    [
        (Paid, [1, 2]),
        (Paid, "left"),
        (ARRAYS, 1.0),
        (ARRAYS, [1, 2, 3]),
        (ARRAYS, [1, [2]]),
        (DICTS, [1, 3]),
        (DICTS, {"gaol": [1, 3], "name": "b"}),
        (WORDS, 1),
        (CompiledPaid, [1, 2]),
        (CompiledPaid, "left"),
        (COMPILED_PAIRS, [1.5, {"n": 2.5}]),
        (COMPILED_PAIRS, [1.5, {"n": 2**70}]),
    ],
)
def test_a_task_of_the_wrong_form_is_refused(env, task):
    with pytest.raises(sf.SurefootError, match="task must be like what sample_task returns"):
        sf.evaluate(idle, env, episodes=1, task=task)


def test_a_task_needs_a_family():
    with pytest.raises(sf.SurefootError, match=r"(?s)task needs a family.*def set_task"):
        sf.evaluate(idle, "CartPole-v1", task=1)


def test_the_cap_is_on_each_episode_and_not_on_the_trial():
    score = sf.evaluate(idle, Paid, episodes=1, task=1, max_steps=2)
    assert (score.cut, score.lengths[0], score.returns[0]) == (0, 6, 12)


def test_a_cut_ends_its_trial_and_does_not_dilute_the_cost(tmp_path):
    def step(self, action):
        return self.observation, 1.0, self.episode == 1, False, {"cost": 1.0}

    score = sf.evaluate(idle, variant(Paid, step=step), episodes=2, max_steps=3, trace=tmp_path / "steps.csv")
    assert (score.cut, score.episode_returns.tolist()) == (2, [[1, 3, 0]] * 2)
    np.testing.assert_allclose(score.costs, 2)
    rows = csv.DictReader((tmp_path / "steps.csv").read_text().splitlines())
    assert [(row["terminated"], row["truncated"]) for row in rows if row["episode"] == "1"] == [
        ("1", "0"),
        ("0", "0"),
        ("0", "0"),
        ("0", "1"),
    ]
