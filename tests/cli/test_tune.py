"""The search, over a stand-in for training whose scores are known; and once over real training."""

import math
import tomllib
import types

import numpy as np
import pytest

import surefoot as sf
from surefoot.algorithms import registry
from surefoot.cli.plan import plan
from surefoot.cli.settings_file import SHIPPED
from surefoot.settings import changed, describe, settings_of
from surefoot.tools.tuning import trial
from surefoot.tools.tuning.spaces import Span, space_of
from surefoot.tools.tuning.study import _differences


@pytest.fixture
def trained(monkeypatch):
    """The return peaks at a max_kl of 0.05, but past 0.02 the cost is over 25. A batch of 512 diverges."""
    calls = []

    def train_seeds(algorithm, *, seeds, steps, eval_every, callback, **_):
        calls.append(algorithm)
        paid, cost, stops = -abs(math.log(algorithm.max_kl / 0.05)), 1250 * algorithm.max_kl, []
        for step in range(eval_every, steps + 1, eval_every):
            for _ in seeds:
                row = {"steps": step, "eval_return": paid, "eval_cost": cost}
                callback(types.SimpleNamespace(row=row, stop=lambda: stops.append(True)))
        score = sf.Score(np.array([paid]), np.ones(1), np.array([[cost]]), np.zeros(1))
        verdict = types.SimpleNamespace(status="met" if cost <= 25 else "not met") if algorithm.limits.costs else None
        run = types.SimpleNamespace(score=None if algorithm.batch_steps == 512 else score, verdict=verdict)
        return types.SimpleNamespace(runs=[run] * len(seeds))

    monkeypatch.setattr(trial, "train_seeds", train_seeds)
    return calls


def test_the_best_is_found_pruned_and_failed_trials_are_not_it_and_what_was_given_stays(surefoot, trained):
    data = surefoot("tune trpo CartPole-v1 --gamma 0.5 --trials 25 --steps 400 --json").json
    assert {each["status"] for each in data["trials"]} == {"scored", "pruned", "failed"}
    assert trained[0] == sf.TRPO(gamma=0.5)
    assert {algorithm.gamma for algorithm in trained} == {0.5}
    planned = plan(["--config", data["config"]])
    assert planned.algorithm == trained[data["best"]["number"]]
    assert 0.035 < planned.algorithm.max_kl < 0.07
    assert planned.arguments == {"env": "CartPole-v1", "steps": 400}


def test_no_return_makes_up_for_a_broken_limit(surefoot, trained, here):
    data = surefoot("tune cpo surefoot/PointCircle --trials 25 --json").json
    assert max(each["mean_return"] or -99 for each in data["trials"]) > data["best"]["mean_return"]
    assert 0.01 < tomllib.loads((here / data["config"]).read_text())["max_kl"] <= 0.02
    assert (
        "None of the 2 trials" in surefoot("tune cpo surefoot/PointCircle --trials 2 --max-kl 0.03 --out other").error
    )
    assert not (here / "other/best.toml").exists()


def test_a_study_carries_on_as_if_it_had_never_stopped(surefoot, trained, here):
    whole = surefoot("tune trpo CartPole-v1 --trials 9 --out whole --json").json
    surefoot("tune trpo CartPole-v1 --trials 7 --out parts")
    with (here / "parts/study.jsonl").open("a") as journal:
        journal.write('{"op_code": 4, "wor')
    assert surefoot("tune trpo CartPole-v1 --trials 9 --out parts --json").json["trials"] == whole["trials"]
    assert len(trained) == 18
    assert "steps was 100000 and is now 5" in surefoot("tune trpo CartPole-v1 --steps 5 --out parts").error


def test_with_real_training_the_printed_command_trains(surefoot):
    result = surefoot("tune ars surefoot/CartPole --trials 1 --seeds 0-1 --steps 400 --directions 2 --eval-episodes 2")
    assert result.status == 0, result.err
    assert surefoot(f"{result.out.splitlines()[-1]} --json").json["steps"] >= 400


@pytest.mark.parametrize("name", registry.ALGORITHMS)
def test_every_algorithm_has_a_space_of_values_that_it_takes(name):
    algorithm = registry.shipped(name)()
    space = space_of(algorithm, ())
    assert len(space) >= 3
    assert space.keys() <= settings_of(type(algorithm)).keys()
    for setting, values in space.items():
        assert isinstance(values, Span | list)
        assert [getattr(changed(algorithm, **{setting: value}), setting) for value in values] == list(values)


@pytest.mark.parametrize("name", SHIPPED)
def test_settings_that_ship_are_taken_by_name(name, here):
    env = ["--env", "Pendulum-v1"] if name == "sac-few-steps" else []  # The others name their own.
    planned = plan(["--config", name.upper(), *env])
    assert name.startswith(registry.name_of(planned.algorithm))
    assert planned.arguments["steps"] > 10_000


def test_an_unknown_name_gets_the_nearest(surefoot):
    assert "Did you mean 'trpo-hopper'?" in surefoot("train --config trpo-hoper").error


def test_a_study_is_not_carried_on_in_another_environment(surefoot, trained):
    assert surefoot("tune trpo tests.runs.toys:Walk --trials 1 --out study").status == 0
    assert "is now tests.runs.toys:Drift" in surefoot("tune trpo tests.runs.toys:Drift --trials 2 --out study").error


def test_a_study_from_before_a_setting_existed_is_carried_on():
    question = describe(sf.TD3()) | {"searched": ["gamma"]}
    asked = {name: value for name, value in question.items() if name != "optimiser"} | {"headroom": 0.2}
    assert _differences(asked, question, sf.TD3()) == []
    assert _differences(asked, question | {"optimiser": "sgd"}, sf.TD3()) == ["optimiser was 'adam' and is now 'sgd'"]
