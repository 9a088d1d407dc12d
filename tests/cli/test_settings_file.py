"""`--config`: the same run however the file was saved or typed, or a message that names the line."""

import shlex
import shutil
from pathlib import Path

import pytest

import surefoot as sf
from surefoot.algorithms import registry
from surefoot.cli.plan import plan
from surefoot.envs.resolve import resolve
from surefoot.options import RunOptions
from surefoot.settings import settings_of
from surefoot.storage.records import to_toml
from surefoot.training.spec import Environments, RunSpec

SAMPLE = """\
algorithm = "trpo"  # It's the "default" [choice
env = "Pendulum-v1"
steps = 1000000
out = "café # True"
hidden_sizes = [
  32, 32,
]
normalise_rewards = false
minibatch_size = "none"

[step_rule]
name = "adam_direction"
shrink = 0.5

[env_kwargs]
Max-Torque = 2
True = true
"""
ALGORITHM = sf.TRPO(
    hidden_sizes=(32, 32), normalise_rewards=False, minibatch_size=None, step_rule=sf.AdamDirection(shrink=0.5)
)
ARGUMENTS = {"env": "Pendulum-v1", "steps": 10**6, "out": "café # True", "env_kwargs": {"Max-Torque": 2, "True": True}}

pytestmark = pytest.mark.usefixtures("here")


def planned(content, flags=""):
    Path("c.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return plan(["--config", "c.toml", *shlex.split(flags)])


def refusal(content, flags=""):
    with pytest.raises(sf.SurefootError) as caught:
        planned(content, flags)
    return str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_however_it_was_saved(encoding, line_end):
    found = planned(SAMPLE.replace("\n", line_end).encode(encoding))
    assert (found.algorithm, found.arguments) == (ALGORITHM, ARGUMENTS)


@pytest.mark.parametrize(
    ("usual", "typed"),
    [
        *(("1000000", number) for number in ("1e6", "1_000_000", '"1e6"', "1000000.0")),
        ("hidden_sizes", "Hidden-Sizes"),
        ("[step_rule]\nname", "[Step-Rule]\nNAME"),
        ("[env_kwargs]", "[ENV-KWARGS]"),
        ("trpo", "TRPO"),
        ("trpo", "ｔｒｐｏ"),
        ("Pendulum-v1", "pendulum"),
        ("adam_direction", "Adam-Direction"),
        ("steps = ", "steps =\t"),
        ('[step_rule]\nname = "adam_direction"\nshrink = 0.5', 'step_rule = {name = "adam_direction", shrink = 0.5}'),
    ],
)
def test_however_it_was_typed(usual, typed):
    assert usual in SAMPLE
    found = planned(SAMPLE.replace(usual, typed))
    assert (found.algorithm, found.arguments) == (ALGORITHM, ARGUMENTS)


@pytest.mark.parametrize(
    ("usual", "typed", "line", "message"),
    [
        ("normalise_rewards = false", "gamma = 2", 8, "gamma must be a finite number at least 0 and at most 1"),
        ("normalise_rewards = false", "gama = 0.9", 8, "no setting 'gama'. Did you mean 'gamma'?"),
        ("normalise_rewards = false", "gamma = 0,9", 8, "with a decimal point"),
        ("normalise_rewards = false", 'gamma = "0,9"', 8, "with a decimal point"),
        ("normalise_rewards = false", "gamma: 0.9", 8, "name = value"),
        ("normalise_rewards = false", "activation = relu", 8, "Put text in quotes"),
        ("normalise_rewards = false", "activation = “relu”", 8, "straight quotes"),
        ("normalise_rewards = false", r'start_from = "C:\Users\me"', 8, "single quotes"),
        ("normalise_rewards = false", "HIDDEN-SIZES = [1]", 8, "the same setting as 'hidden_sizes' on line 5"),
        ("normalise_rewards = false", "steps = 5", 8, "an earlier line has set"),
        ("false", "FALSE", 8, "in lower case"),
        ('"none"', "None", 9, '"none" in quotes'),
        ("steps = ", "steps\xa0= ", 3, "invisible character"),
        ("algorithm", "```toml\nalgorithm", 1, "Remove the code fences"),
        ("normalise_rewards = false", "api_token = hunter2", 8, "'api_token = <secret>'"),
        ("1000000", "1,000,000", 3, "no thousands separators"),
        ("1000000", "100.000", 3, "no thousands separators"),
        ("32,\n]", "32,\n", 8, "Cannot read"),
        ("algorithm", "algoritm", 1, "Did you mean 'algorithm'?"),
        ("trpo", "trop", 1, "Did you mean 'trpo'?"),
        ("Pendulum", "Pendlum", 2, "Did you mean 'Pendulum-v1'?"),
        ("adam_direction", "adam_directon", 12, "Did you mean 'adam_direction'?"),
        ("shrink = 0.5", "shrink = 5", 13, "shrink must be"),
        ("shrink = 0.5", "shrnk = 0.5", 13, "Did you mean 'step_rule.shrink'?"),
        ("shrink = 0.5", "seed = 1", 13, "Move it above"),
        ("True = true", "[versions]\nseed = 1", 18, "Move it above"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_names_its_line(usual, typed, line, message):
    error = refusal(SAMPLE.replace(usual, typed))
    assert error.startswith(f"c.toml, line {line}: ")
    assert message in error


def test_files_that_hold_no_settings(surefoot):
    assert "the most for a settings file" in refusal("# padding\n" * 100_000)
    assert "not a text file" in refusal(b"PK\3\4\0\0\x81")
    assert "nested too deeply" in refusal("seed = " + "[" * 5000)
    assert "names no algorithm" in refusal("")
    assert "Cannot read the settings file nowhere.toml" in surefoot("train --config nowhere.toml").error


def test_flags_override_the_file_and_tables_merge():
    found = planned(
        SAMPLE, "--normalise-rewards --step-rule.tries 2 --steps 5 --env-kwargs Max-Torque=3 g=1 --env CartPole-v1"
    )
    assert (found.algorithm.normalise_rewards, found.algorithm.step_rule) == (
        True,
        sf.AdamDirection(shrink=0.5, tries=2),
    )
    changed = {"steps": 5, "env": "CartPole-v1", "env_kwargs": {"Max-Torque": 3, "True": True, "g": 1}}
    assert found.arguments == ARGUMENTS | changed


def test_another_part_does_not_inherit_the_files_settings():
    assert planned(SAMPLE, "--step-rule natural-gradient").algorithm.step_rule == sf.NaturalGradient()
    assert planned(SAMPLE, "--step-rule adam-direction").algorithm == ALGORITHM


def test_a_recorded_horizon_follows_the_steps_only_if_it_equalled_them():
    assert "horizon" not in planned(f"horizon = 1e6\n{SAMPLE}", "--steps 2e6").arguments
    assert planned(f"horizon = 3e6\n{SAMPLE}", "--steps 2e6").arguments["horizon"] == 3 * 10**6


def test_a_start_that_was_never_saved_is_asked_for():
    content = f'start_from = "a policy in memory"\n{SAMPLE}'
    assert "--start-from none" in refusal(content)
    assert planned(content, "--start-from none").arguments["start_from"] is None


@pytest.mark.parametrize("name", registry.ALGORITHMS)
def test_what_a_run_records_is_read_back(name):
    cls = registry.shipped(name)
    algorithm = cls(**{"cost_limit": 1.0} if "cost_limit" in settings_of(cls) else {})
    options = RunOptions(log_info=["a"], env_kwargs={"mode": None, "walls": [{"x": 1}, {"x": 2}], "a b": {"c": "1\n2"}})
    source = resolve("surefoot/CartPole", {})[1]
    record = RunSpec(algorithm, "CartPole-v1", options, found=Environments("CartPole-v1", source, None, source)).header[
        "record"
    ]
    found = planned(to_toml(record | {"start_from": None, "versions": {"jax": "0.1", "threads": 2}}))
    assert found.algorithm == algorithm
    assert RunOptions(**{name: found.arguments[name] for name in settings_of(RunOptions)}) == options


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        ('algorithm = "own.py:Limited"\ncost_limit = 1\nEncoder = "own.py:network"',
         "--algorithm own.py:Limited --encoder own.py:network"),
        ('algorithm = "trpo"\nEVAL-ENV = "own.py:Paid"', "--eval-env own.py:Paid"),
        ('algorithm = "trpo"\neval_env = "own:Paid-v0"', "--eval-env own:Paid-v0"),
        ('algorithm = "trpo"\nenv-python = "./my python"', "--env-python './my python'"),
        ('algorithm = "trpo"\nencoder = "own.py:network"', "--encoder own.py:network"),
        ('algorithm = "trpo"\nstep_rule = "own.py:Rule"', "--step-rule own.py:Rule"),
        ('algorithm = "trpo"\n[Step-Rule]\nName = "own.py:Rule"\nrate = 0.5', "--step-rule own.py:Rule"),
    ],
)  # fmt: skip
def test_code_that_a_file_names_runs_only_once_it_is_typed(here, lines, flags):
    shutil.copy(Path(__file__).with_name("own.py"), here)
    content = f'env = "CartPole-v1"\n{lines}'
    assert refusal(content, "--seed 1").endswith(f"\n  surefoot train --config c.toml --seed 1 {flags}")
    assert not (here / "own.marker").exists()
    found = planned(content, flags)
    assert found.arguments["env"] == "CartPole-v1"
    if "rate" in lines:
        assert found.algorithm.step_rule.rate == 0.5


def test_a_runs_own_file_repeats_its_tuples_and_the_text_none():
    kwargs = {"size": (3, (4, 5)), "mode": "none", "nothing": None, "list": [1, 2]}
    record = {"algorithm": "trpo", "env": "Pendulum-v1", "env_kwargs": kwargs}
    assert planned(to_toml(record)).arguments["env_kwargs"] == kwargs
