"""`adapt` and `eval` on a task family, with a policy that has not been trained."""

import re

import jax
import numpy as np
import pytest

import surefoot as sf
from tests.envs.driving import source_of
from tests.envs.family_toys import Paid, with_tasks


class Arms(with_tasks(Paid, lambda rng: {"arm": rng.integers(2, size=1)}, lambda task: task["arm"][0])):
    """One pull, which pays 1 on the arm that the task names."""

    eval_tasks = ({"arm": np.array([0])}, {"arm": np.array([1])})

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), self.prize * (action == self.pay), True, False, {}


ARMS = "maml.safetensors --env tests.cli.test_adapt:Arms"
PAID = "maml.safetensors --env tests.envs.family_toys:Paid"


@pytest.fixture(autouse=True)
def saved(here):
    algorithm = sf.MAML(hidden_sizes=(), episode_steps=1)
    sf.save(sf.Policy(algorithm.init_model(source_of(Paid).spec, jax.random.key(0))), here / "maml.safetensors")


def test_each_task_gets_a_policy_of_its_own(surefoot, here):
    data = surefoot(f"adapt {ARMS} --tasks 2 --updates 2 --episodes 16 --learning-rate 20 --out fits --json").json
    assert (data["tasks"], data["steps"], data["out"]) == ([{"arm": [0]}, {"arm": [1]}], 3 * 2 * 16, "fits")
    assert data["returns"][1:] == [[1, 1], [1, 1]]
    assert data["mean_returns"] == [np.mean(data["returns"][0]), 1, 1]
    assert 0.2 < data["mean_returns"][0] < 0.8
    assert [sf.load(path).act(np.zeros(2)) for path in sorted((here / "fits").iterdir())] == [0, 1]

    score = surefoot("eval fits/task-1.safetensors --env tests.cli.test_adapt:Arms --episodes 2 --json").json["eval"]
    assert score["returns"] == [0, 3]
    assert "fits is in use" in surefoot(f"adapt {ARMS} --out fits").error


def test_the_text_has_a_line_for_each_number_of_updates(surefoot):
    flags = """--task '{"arm": [1]}' --updates 1 --episodes 16 --learning-rate 20 --env-kwargs prize=5 --out fit"""
    lines = surefoot(f"adapt {ARMS} {flags}").out.splitlines()
    assert lines[0] == "maml.safetensors on tests.cli.test_adapt:Arms prize=5"
    assert lines[1].startswith("Mean return over 1 task,")
    assert re.fullmatch(r"  after 0 updates: [1-3][.\d]* ± 0", lines[2])
    assert lines[3:] == ["  after 1 update: 5 ± 0", "The adapted policies are in fit."]
    assert sf.load("fit/task-0.safetensors").act(np.zeros(2)) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "surefoot adapt runs/"),
        ("maml.safetensors", "Add --env ENV"),
        ("maml.safetensors --env CartPole-v1", "def sample_task"),
        ("maml.safetensors --env surefoot/Navigation2D", "The policy"),
        (f"{ARMS} --task left", "read as JSON"),
        (f"{ARMS} --task 1", "must be like what sample_task returns"),
        (f"{PAID} --task 1 --tasks 2", "either tasks"),
        (f"{ARMS} --tasks 0", "at least 1"),
        (f"{ARMS} --updates -1", "at least 0"),
        (f"{ARMS} --out maml.safetensors", "is in use"),
        (f"{ARMS} --out maml.safetensors/fits", "maml.safetensors is a file"),
    ],
)
def test_a_mistake_is_named(surefoot, words, message):
    assert message in surefoot(f"adapt {words}").error


def test_eval_gives_the_return_of_each_episode_of_a_trial(surefoot):
    text = surefoot(f"eval {PAID} --task 0.5 --episodes 2").out
    assert "Return 6 ± 0; by episode 1, 2, 3 over 2 trials (mean length 6.0)." in text
    score = surefoot(f"eval {PAID} --episodes 2 --json").json["eval"]
    assert score["returns"][0] != score["returns"][1]
    assert score["episode_returns"] == pytest.approx(score["mean_return"] * np.array([1, 2, 3]) / 6)


class Long(Paid):
    trial_episodes = 100


def test_a_long_trial_is_shown_by_its_two_ends(surefoot):
    line = "eval maml.safetensors --env tests.cli.test_adapt:Long --task 0.5 --episodes 1"
    assert "by episode 1, 2, 3, 4, 5, ..., 96, 97, 98, 99, 100 over 1 trial " in surefoot(line).out
    assert len(surefoot(f"{line} --json").json["eval"]["episode_returns"]) == 100
