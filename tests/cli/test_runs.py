"""`train`, `resume` and `eval` on real run folders."""

import concurrent.futures
import contextlib
import csv
import io
import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import surefoot as sf
from surefoot.cli.main import main
from surefoot.cli.saved_run import SavedRun
from surefoot.cli.train import fresh_folder

OWN = Path(__file__).with_name("own.py")
TINY = "--steps 64 --batch-steps 32 --num-envs 2 --hidden-sizes 4 --no-critic --no-progress"


def trained(folder, line):
    """What `surefoot train` prints, in `folder`."""
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(["train", *shlex.split(line)]) == 0
    return out.getvalue()


@pytest.fixture(scope="module")
def plain_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    flags = "--eval-episodes 2 --keep-every 32 --eval-max-steps 5 --json"
    kwargs = "--env-kwargs max_episode_steps=4 sutton_barto_reward=false --eval-env-kwargs sutton_barto_reward=true"
    return folder, json.loads(trained(folder, f"trpo CartPole-v1 {TINY} {flags} {kwargs}"))


@pytest.fixture
def plain(plain_original, here):
    folder, printed = plain_original
    return Path(shutil.copytree(folder / printed["out"], "run"))


@pytest.fixture(scope="module")
def own_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    shutil.copy(OWN, folder / "mine.py")
    own = "--encoder mine.py:network --step-rule mine.py:Rule --step-rule.rate 0.5 --env-kwargs pay=2 noisy=true"
    return folder, trained(folder, f"trpo mine.py:Paid {TINY} {own} --eval-episodes 0 --out 'my [b]run'")


@pytest.fixture
def own(own_original, here):
    """A copy of a run that used the user's own code, none of which has been imported."""
    folder = own_original[0]
    for name, module in list(sys.modules.items()):
        if name.startswith("mine") and module.__file__.endswith("mine.py"):
            del sys.modules[name]
    shutil.copy(OWN, "mine.py")
    (folder / "mine.marker").unlink(missing_ok=True)
    shutil.copytree(folder / "my [b]run", "my [b]run")
    return lambda: (folder / "mine.marker").exists() or Path("mine.marker").exists()


def test_train_prints_the_documented_object(plain_original):
    folder, printed = plain_original
    assert printed.keys() == {"steps", "seconds", "steps_per_second", "out", "eval", "best"}
    assert printed["steps"] >= 64
    assert printed["out"] == "runs/trpo-CartPole-v1-1"
    assert printed["eval"].items() >= {"mean_return": 0, "mean_costs": [], "success_rate": None, "episodes": 2}.items()
    assert (folder / printed["out"] / "policy.safetensors").exists()


def test_fresh_folders_never_collide(here):
    (here / "runs/trpo-MyEnv-7").mkdir(parents=True)

    def make(_):
        with fresh_folder("trpo", "../my env.py:MyEnv") as folder:
            (folder / "config.toml").touch(exist_ok=False)
            return folder.name

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert set(pool.map(make, range(16))) == {f"trpo-MyEnv-{number}" for number in range(8, 24)}


def test_a_run_is_not_overwritten_unasked(surefoot, plain):
    assert "--overwrite" in surefoot("train trpo CartPole-v1 --out run").error


def test_a_runs_config_repeats_it(surefoot, plain):
    assert surefoot("train --config run/config.toml --out again").status == 0
    for name in ("policy.safetensors", "config.toml"):
        assert Path("again", name).read_bytes() == (plain / name).read_bytes()


def test_eval_uses_the_runs_evaluation_environment(surefoot, plain):
    printed = surefoot("eval --deterministic run --episodes 2 --trace steps.csv --json").json
    assert printed["env_kwargs"] == {"max_episode_steps": 4, "sutton_barto_reward": True}
    assert (printed["eval"]["returns"], printed["steps"]) == ([0, 0], 8)
    assert len(list(csv.DictReader(Path("steps.csv").read_text().splitlines()))) == 8
    assert (
        "Return 4 ± 0 over 2 episodes" in surefoot("eval run --episodes 2 --env-kwargs sutton_barto_reward=false").out
    )


def test_eval_of_a_policy_file_finds_its_run_even_without_the_checkpoint(surefoot, plain):
    (plain / "checkpoint.safetensors").unlink()
    for path in (plain / "best.safetensors", next(plain.glob("snapshots/*"))):
        assert surefoot(f"eval {path} --episodes 2 --json").json["eval"]["mean_length"] == 4


def test_eval_of_a_lone_policy_file_needs_an_environment(surefoot, plain):
    shutil.copy(plain / "policy.safetensors", "lone.safetensors")
    assert "Add --env" in surefoot("eval lone.safetensors").error
    assert surefoot("eval lone.safetensors --env cartpole --episodes 2 --json").json["eval"]["mean_length"] > 5


def test_arguments_go_only_to_the_environment_that_had_them():
    record = {"env": "a.py:Train", "env_kwargs": {"a": 1}, "eval_env": "Test-v0", "eval_env_kwargs": {"b": 2}}
    scenes = [SavedRun(record, []).scene(env) for env in (None, "Test-v0", "moved/a.py:Train", "Other-v0")]
    assert [scene.kwargs for scene in scenes] == [{"b": 2}, {"b": 2}, {"a": 1}, {}]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval", "Name a run folder"),
        ("eval nowhere", "nowhere"),
        ("eval run/config.toml", "not a Surefoot policy"),
        ("eval run --episode 3", "Did you mean '--episodes'?"),
        ("eval run --episodes 0", "episodes must be"),
        ("eval run --env Pendulum-v1", "same spaces"),
        ("resume", "Name the run folder"),
        ("resume nowhere", "There is no run in nowhere"),
        ("resume run --step 5", "Did you mean '--steps'?"),
        ("resume run --seed 5", "seed was 0 and is now 5"),
    ],
)
def test_mistakes(surefoot, plain, line, message):
    assert message in surefoot(line).error


@pytest.mark.parametrize(("name", "value"), [("env_python", "./python"), ("cost", "my.py:toll")])
def test_an_interpreter_or_a_cost_that_a_config_names_is_asked_for_again(surefoot, plain, name, value):
    (plain / "checkpoint.safetensors").unlink()
    config = plain / "config.toml"
    config.write_text(config.read_text().replace(f'{name} = "none"', f'{name} = "{value}"'))
    assert surefoot("eval run").error.endswith(f"surefoot eval run --{name.replace('_', '-')} {value}\n")


@pytest.mark.parametrize(
    "line",
    [
        "eval 'my [b]run'",
        "eval 'my [b]run/best.safetensors' --episodes 1",
        "eval 'my [b]run' --env CartPole-v1",
        "resume 'my [b]run' --steps 128",
        "train --config 'my [b]run'",
    ],
)
def test_opening_a_run_never_runs_its_code(surefoot, own, line):
    command = surefoot(line).error.splitlines()[-1]
    assert command.startswith(f"  surefoot {line} --encoder ")
    Path("my [b]run/checkpoint.safetensors").unlink()
    assert surefoot(line).status == 2
    assert not own()


def test_the_printed_commands_work(surefoot, own, own_original):
    evaluate, resume = own_original[1].splitlines()[-2:]
    result = surefoot(f"{evaluate} --json --episodes 2")
    assert result.json["eval"]["mean_return"] == 6
    assert all(f"from {source}\n" in result.err for source in ("Python", "a descriptor", "C"))
    assert own()
    before = int(shlex.split(resume)[4]) // 2
    printed = surefoot(f"{resume} --json --no-progress").json
    assert printed["steps"] >= 2 * before
    assert printed["eval"] is None


def test_an_argument_that_was_an_object_is_named_again(surefoot, own):
    from mine import Paid, seven

    algorithm = sf.TRPO(hidden_sizes=(4,), batch_steps=8, critic=False)
    sf.train(algorithm, Paid, steps=8, num_envs=2, env_kwargs={"pay": seven}, eval_episodes=0, out="r", progress=False)
    command = surefoot("eval r --episodes 2 --json").error.splitlines()[-1]
    assert surefoot(command).json["eval"]["mean_return"] == 21
    assert "mine.py:seven" in surefoot("resume r").error
