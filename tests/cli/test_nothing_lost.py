"""What is never written, what is never written over, and paths that cannot be used."""

import errno
import fcntl
import io
import json
import multiprocessing
import shutil
import time
import zipfile
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.storage import folder
from surefoot.storage.arrays import read_arrays, write_arrays
from tests.runs.toys import QUIET, Drift, Walk

pytestmark = pytest.mark.usefixtures("here")
VERSION_1 = Path(__file__).parents[1] / "runs" / "version_1"


class Remote(Walk):
    def __init__(self, api_token="", terrain=(), max_tokens=0):
        super().__init__()
        assert "<" not in api_token
        assert len(terrain) != 1


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    """Only for these tests, since workers import the module of every environment that is registered."""
    monkeypatch.setitem(gymnasium.registry, "Remote-v0", gymnasium.envs.registration.EnvSpec("Remote-v0", Remote))


def everything_written():
    return b"".join(bytes(path) + path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_a_secret_is_neither_written_nor_printed_and_a_new_one_is_taken(surefoot):
    small = "--hidden-sizes 2 --batch-steps 16 --num-envs 2 --workers 0 --steps 16"
    said = [surefoot(f"train a2c Remote-v0 {small} --out r --env-kwargs api_token=hunter2 max_tokens=5")]
    for command in ("eval r", "resume r --steps 32", "train --config r --out again"):
        said += [surefoot(command), surefoot(f"{command} --env-kwargs api_token=hunter3")]
        assert "api_token=..." in said[-2].error
        assert said[-1].status == 0
    said += [
        surefoot("eval r --json --env-kwargs api_token=hunter3"),
        surefoot("check Remote-v0 --steps 20 --env-kwargs api_token=hunter3"),
    ]
    said += [surefoot("resume r --env-kwargs api_token=hunter3 max_tokens=6")]
    assert "max_tokens was 5 and is now 6" in said[-1].error
    assert b"hunter" not in everything_written() + str(said).encode()


def test_a_report_leaves_out_the_secrets_of_an_older_folder(surefoot):
    config = shutil.copytree(VERSION_1 / "td3", Path("old")) / "config.toml"
    config.write_text(config.read_text().replace("[env_kwargs]", '[env_kwargs]\napi_token = "hunter2"'))
    assert surefoot("report old --csv scores.csv --figures figures --formats svg").status == 0
    shutil.rmtree("old")
    assert b"api_token" in everything_written()
    assert b"hunter2" not in everything_written()


def test_a_bulky_argument_is_recorded_by_its_digest_and_checked_on_resuming():
    terrain, settings = np.arange(1e6), []
    options = {
        "env_kwargs": {"terrain": terrain, "max_tokens": 5},
        "callback": lambda update: settings.append(update.settings),
    }
    sf.train(Drift(), Remote, steps=1, out="r", **options, **QUIET)
    assert len(everything_written()) + len(str(settings)) < 100_000
    again = {"env": Remote, "algorithm": Drift(), "progress": False}
    with pytest.raises(sf.SurefootError, match="terrain was '<bulky"):
        sf.resume("r", 100, env_kwargs={"terrain": terrain + 1}, **again)
    assert sf.resume("r", 100, env_kwargs={"terrain": terrain}, **again).steps >= 100


@pytest.mark.parametrize(
    "name", ["r/checkpoint.safetensors", "r/metrics.csv", "r/policy.safetensors", "link", "prices.csv"]
)
def test_nothing_writes_over_a_run_or_a_file_of_another_kind(name):
    policy = sf.load(shutil.copytree(VERSION_1 / "td3", "r"))
    Path("link").symlink_to("r/config.toml")
    Path("prices.csv").write_text("price,volume")
    before = everything_written()
    for write in (lambda: sf.save(policy, name), lambda: sf.evaluate(policy, "Pendulum-v1", trace=name)):
        with pytest.raises(sf.SurefootError, match=r"belongs to the run|is there already"):
            write()
    assert everything_written() == before


def test_a_file_of_the_same_kind_is_replaced_whatever_its_name():
    policy = sf.load(VERSION_1 / "td3")
    for steps in (1, 2):
        sf.save(policy, "mine")
        sf.evaluate(policy, "Pendulum-v1", episodes=1, max_steps=steps, trace="steps.txt")
    assert len(Path("steps.txt").read_text().splitlines()) == 3


def test_resuming_a_finished_run_without_an_evaluation_keeps_its_score():
    sf.train(Drift(), Walk, steps=1, out="r", progress=False)
    before = Path("r/score.json").read_text()
    sf.resume("r", env=Walk, algorithm=Drift(), eval_episodes=0, progress=False)
    assert Path("r/score.json").read_text() == before


@pytest.mark.parametrize(
    "command",
    ["eval {}", "resume {}", "report {}", "train --config {}", "graph train {}", "train a2c CartPole-v1 --out {}"],
)
@pytest.mark.parametrize("path", ["x" * 300, "missing/" + "x" * 300, "~nobody-at-all/r", "/proc/self/r"], ids=len)
def test_a_path_that_cannot_be_used_gets_one_message_at_once(surefoot, monkeypatch, command, path):
    monkeypatch.setattr(jax, "jit", None)
    assert surefoot(command.format(path)).error.count("\n") <= 1


def test_a_foreign_file_is_named_for_what_it_is():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("policy.pth", "weights")
    for name, data, what in [
        ("ppo.zip", content.getvalue(), "Stable-Baselines3"),
        ("log.csv", b"a,b\n1,2\n3,4\n", "CSV"),
    ]:
        Path(name).write_bytes(data)
        with pytest.raises(sf.SurefootError, match=what):
            sf.load(name)


@pytest.mark.parametrize(
    "forged", [{"form": {"hidden_sizes": [4] * 100_000, "activation": "relu"}}, {"critics": 100_000}]
)
def test_forged_sizes_are_refused_at_once(forged):
    header, arrays = read_arrays(VERSION_1 / "td3" / "policy.safetensors", "policy")
    write_arrays(Path("forged"), "policy", json.loads(json.dumps(header | forged)), arrays)
    started = time.process_time()
    with pytest.raises(sf.SurefootError, match="damaged"):
        sf.load("forged")
    assert time.process_time() - started < 1


def test_without_locks_a_live_trainer_keeps_its_folder_and_a_dead_one_does_not(monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(folder, "_LEASE_SECONDS", 0.6)
    with folder.RunFolder("r") as first:
        first.claim(create=True)
        with pytest.raises(sf.SurefootError, match="Another trainer"):
            folder.RunFolder("r").claim(create=True)
        left = Path("r/.lease").read_bytes()
    Path("r/.lease").write_bytes(left)
    with folder.RunFolder("r") as requeued:
        requeued.claim(create=True)


def train_briefly():
    return sf.train(Drift(), Walk, steps=1, **QUIET).steps


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_after_jax_has_started_is_told_to_use_spawn():
    jax.numpy.zeros(1)
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(sf.SurefootError, match="spawn"):
        pool.apply_async(train_briefly).get(60)
