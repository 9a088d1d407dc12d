"""From flags to the arguments of `train`. Nothing here trains."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import surefoot as sf
from surefoot.algorithms import registry
from surefoot.cli.flags import flag, typed_value
from surefoot.cli.plan import plan
from surefoot.settings import settings_of


def planned(flags, start="trpo CartPole-v1"):
    return plan(shlex.split(f"{start} {flags}"))


@pytest.fixture
def own(here):
    shutil.copy(Path(__file__).with_name("own.py"), here)


@pytest.mark.parametrize("name", registry.ALGORITHMS)
def test_help_lists_every_setting_with_its_help_and_default(surefoot, name):
    entries = {
        entry.split()[0]: "".join(entry.split()) for entry in re.split(r"\n  (?=--)", surefoot(f"train {name} -h").out)
    }
    for setting in settings_of(registry.shipped(name)).values():
        assert "".join(setting.about.help.split()) in entries[flag(setting.name)]
        assert re.search(r"\(default:|\(required\)", entries[flag(setting.name)])
    assert {flag(argument) for argument in inspect.signature(sf.train).parameters} - entries.keys() == {"--callback"}


def test_help_shows_the_settings_of_the_chosen_part(surefoot):
    assert "--step-rule.accept" in surefoot("train trpo --help").out
    assert "--step-rule.noise-std" in surefoot("train trpo --step-rule hessian-noise --help").out


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        *((spelling, {"max_kl": 0.02}) for spelling in ("--max-kl 0.02", "--max_kl=2e-2", "--MAX-KL .02")),
        ("--max-kl 1 --max-kl 0.02", {"max_kl": 0.02}),
        *((spelling, {"recurrent": True}) for spelling in ("--recurrent", "--recurrent True", "--recurrent=yes")),
        *((spelling, {"critic": False}) for spelling in ("--no-critic", "--no_critic", "--critic false")),
        *((f"--hidden-sizes {sizes}", {"hidden_sizes": (8, 4)}) for sizes in ("8 4", "8,4", "8, 4", "[8, 4]", "'8 4'")),
        ("--hidden-sizes []", {"hidden_sizes": ()}),
        ("--batch-steps 1e3 --minibatch-size none", {"batch_steps": 1000, "minibatch_size": None}),
        ("--activation ReLU", {"activation": "relu"}),
        ("--step-rule.shrink 0.5 --step-rule adam-direction", {"step_rule": sf.AdamDirection(shrink=0.5)}),
        ("--step_rule.tries 3", {"step_rule": sf.TrustRegion(tries=3)}),
        ("--step-rule HessianNoise --step-rule.momentum 0.5", {"step_rule": sf.HessianNoise(momentum=0.5)}),
    ],
)
def test_spellings(flags, settings):
    assert planned(flags).algorithm == sf.TRPO(**settings)


def test_a_list_of_numbers_ends_at_a_name():
    found = planned("--hidden-sizes 8 4 --cost-limit 5 surefoot/PointCircle", "cpo")
    assert found.algorithm == sf.CPO(hidden_sizes=(8, 4), cost_limit=5)
    assert found.arguments == {"env": "surefoot/PointCircle-v0"}


def test_run_options_and_names():
    found = planned("--log-info a b,c --no-progress --eval-env pendulum", "--steps 1e6 --json TRPO surefoot/cartpole")
    assert found.arguments == {
        "env": "surefoot/CartPole-v0",
        "eval_env": "Pendulum-v1",
        "steps": 1_000_000,
        "log_info": ("a", "b", "c"),
        "progress": False,
    }


def test_env_kwargs_are_typed_and_keep_their_spelling():
    found = planned("--env-kwargs g=9.8 Name=x low=-1e-3 --env_kwargs is-on=True size=[1,2] CartPole-v1", "trpo")
    assert found.arguments["env_kwargs"] == {"g": 9.8, "Name": "x", "low": -1e-3, "is-on": True, "size": [1, 2]}


@pytest.mark.parametrize(
    ("text", "value"),
    [("3", 3), (".5", 0.5), ('"3"', "3"), ("None", None), ("", ""), ("a=b", "a=b"), ("2024-01-02", "2024-01-02"),
     ("1#2", "1#2"), ("{a = 1}", {"a": 1}), ("1\nb = 2", "1\nb = 2")],
)  # fmt: skip
def test_typed_value(text, value):
    assert repr(typed_value(text)) == repr(value)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name an algorithm and an environment"),
        ("trpo", "Name an environment"),
        ("trop CartPole-v1", "'trop'. Did you mean 'trpo'?"),
        ("trpo CartPol-v1", "'CartPol-v1'. Did you mean 'CartPole-v1'?"),
        ("trpo CartPole-v1 1000", "No flag takes the word '1000'"),
        ("trpo CartPole-v1 --max-k 0.1", "no flag --max-k. Did you mean '--max-kl'?"),
        ("trpo CartPole-v1 --step 5", "no flag --step. Did you mean '--steps'?"),
        ("trpo CartPole-v1 -steps 5", "no flag -steps. Did you mean '--steps'?"),
        ("trpo CartPole-v1 --zzz", "See `surefoot train --help`"),
        ("trpo CartPole-v1 --steps --seed 1", "--steps needs a value"),
        ("trpo CartPole-v1 --steps 1.5", "steps must be a whole number"),
        ("trpo CartPole-v1 --steps 100.000", "no thousands separators"),
        ("trpo CartPole-v1 --gamma 0,9", "with a decimal point"),
        ("trpo CartPole-v1 --hidden-sizes 1,024", "no thousands separators"),
        ("trpo CartPole-v1 --max-kl -1e-3", "max_kl must be a finite number above 0, but it is '-1e-3'"),
        ("trpo CartPole-v1 --activation [red]x[/red]", "'[red]x[/red]'"),
        ("trpo CartPole-v1 --step-rule adam-directon", "Did you mean 'adam_direction'?"),
        ("trpo CartPole-v1 --step-rule.shrnk 1", "Did you mean '--step-rule.shrink'?"),
        ("trpo CartPole-v1 --step-rule.shrink 2", "step_rule.shrink must be"),
        ("trpo CartPole-v1 --encoder Net", "my_file.py:Name"),
        ("trpo CartPole-v1 --env-kwargs g 9", "--env-kwargs needs a value: --env-kwargs NAME=VALUE"),
        ("trpo CartPole-v1 --env-kwargs g=9,8", "could mean several things"),
        ("trpo CartPole-v1 --env-kwargs g=9,m=1", "could mean several things"),
        ("trpo Pendulum-v1 --env-kwargs gg=9", "'gg', which Pendulum-v1 does not take. Did you mean 'g'?"),
        ("trpo CartPole-v1 --resume-if-exists", "Add --out"),
        ("missing.py:Mine CartPole-v1", "There is no file"),
    ],
)
def test_mistakes(surefoot, here, words, message):
    assert message in surefoot(f"train {words}").error
    assert not list(here.iterdir())


def test_own_parts_and_networks_are_loaded(own):
    algorithm = planned("--step-rule own.py:Rule --step-rule.rate 0.5 --encoder own.py:network").algorithm
    assert (type(algorithm.step_rule).__name__, algorithm.step_rule.rate) == ("Rule", 0.5)
    assert algorithm.encoder.__name__ == "network"


def test_flags_follow_from_an_algorithms_class(surefoot, own):
    def limited(flags):
        return planned(flags, "own.py:Limited CartPole-v1").algorithm

    assert limited("--cost-limit -2.5e-1").cost_limit == -0.25
    assert limited("--cost-limit -1 -2e0").cost_limit == (-1.0, -2.0)
    assert limited("--cost-limit 1 --anything 3").anything == 3
    assert limited("--cost-limit 1 --search.tries 2").search == sf.TrustRegion(shrink=0.25, tries=2)
    assert limited("--cost-limit 1 --spare adam-direction --spare.tries 2").spare == sf.AdamDirection(tries=2)
    assert limited("--cost-limit 1 --spare none").spare is None
    assert "Limited needs --cost-limit. The most" in surefoot("train own.py:Limited CartPole-v1").error
    assert "The 100% step." in surefoot("train own.py:Limited --search own.py:Rule --help").out
    assert "'json' has the name of a flag" in surefoot("train own.py:Clashing CartPole-v1").error
