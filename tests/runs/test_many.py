"""Many seeds at once."""

import dataclasses
import json
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.cli.main import main
from surefoot.envs.tasks.cartpole import CartPole
from tests.runs.toys import QUIET, TASK, Drift, SimulatorError, Walk, assert_same_run, checkpoint


def assert_close_runs(one, other):
    for name, array in checkpoint(one.out)[1].items():
        np.testing.assert_allclose(checkpoint(other.out)[1][name], array, rtol=1e-3, atol=1e-4, err_msg=name)
    for name in one.metrics.keys() - {"seconds"}:
        np.testing.assert_allclose(other.metrics[name], one.metrics[name], rtol=1e-3, atol=1e-4, err_msg=name)


class Unlucky(Drift):
    """With an odd seed it counts its updates from 100."""

    def init(self, envs, horizon, key):
        state = super().init(envs, horizon, key)
        return dataclasses.replace(state, updates=jnp.where(jax.random.key_data(key)[1] % 2 == 1, 100, 0))


def test_vectorised_seeds_are_the_runs_that_they_would_be_alone_and_resume_apart_or_together(tmp_path):
    options = QUIET | {"eval_episodes": 2, "eval_every": 96}
    runs = sf.train_many(Drift(), TASK, seeds=[7, 2, 4], steps=128, out=tmp_path, **options)
    assert [(run.seed, run.out) for run in runs] == [(seed, tmp_path / f"seed-{seed}") for seed in (7, 2, 4)]
    assert runs[0].policy != runs[1].policy == sf.load(tmp_path / "seed-2")
    sf.resume(tmp_path / "seed-2", 192, algorithm=Drift, progress=False)
    runs = sf.train_many(Drift(), TASK, seeds=[2, 4, 9], steps=256, out=tmp_path, resume_if_exists=True, **options)
    for run in runs:
        horizon = 256 if run.seed == 9 else 128
        alone = sf.train(
            Drift(), TASK, seed=run.seed, steps=256, horizon=horizon, out=tmp_path / str(run.seed), **options
        )
        assert_close_runs(alone, run)
        assert run.score.returns.tolist() == alone.score.returns.tolist()
    with pytest.raises(sf.SurefootError, match=r"several seeds.*seed-2.*--resume-if-exists"):
        sf.resume(tmp_path)


def test_seeds_that_learn_in_turn_are_the_runs_that_they_would_be_alone(tmp_path):
    algorithm, options = sf.A2C(hidden_sizes=(3,), batch_steps=1024), QUIET | {"steps": 2048}
    runs = sf.train_many(algorithm, "surefoot/CartPole", seeds=range(3), out=tmp_path, **options)
    assert_close_runs(sf.train(algorithm, "surefoot/CartPole", seed=1, out=tmp_path / "alone", **options), runs[1])


@pytest.mark.exhaustive
def test_each_seed_has_a_replay_of_its_own(tmp_path):
    algorithm = sf.DDPG(hidden_sizes=(3,), batch_steps=8, minibatch_size=4, warmup_steps=16, replay_size=24)
    kept = []
    options = QUIET | {"steps": 48, "callback": kept.append}
    runs = sf.train_many(algorithm, "surefoot/Pendulum", seeds=range(3), out=tmp_path, **options)
    assert [update.seed for update in kept] == [0, 1, 2] * 6
    assert kept[-4].policy != kept[-1].policy == runs[2].policy
    assert_close_runs(sf.train(algorithm, "surefoot/Pendulum", seed=2, out=tmp_path / "alone", **options), runs[2])


def test_a_seed_that_diverges_keeps_its_last_sound_update_and_spoils_no_other(tmp_path):
    algorithm = Unlucky(diverge_at=104)
    with pytest.warns(UserWarning, match="Seed 1 failed.*diverged in update 4"):
        runs = sf.train_many(algorithm, TASK, seeds=[0, 1, 2], steps=320, out=tmp_path, **QUIET | {"eval_episodes": 1})
    assert [(run.steps, run.score is None, run.failure is None) for run in runs[:2]] == [
        (320, False, True),
        (96, True, False),
    ]
    assert (tmp_path / "seed-1" / "failure.txt").read_text().strip() == runs[1].failure
    assert not (tmp_path / "seed-0" / "failure.txt").exists()
    assert all(np.isfinite(array).all() for array in checkpoint(runs[1].out)[1].values())
    assert_close_runs(sf.train(algorithm, TASK, steps=320, out=tmp_path / "alone", **QUIET), runs[0])
    with pytest.raises(sf.SurefootError, match=r"Every seed failed\. Seed 1: Learning diverged"):
        sf.train_many(algorithm, TASK, seeds=[1], steps=320, **QUIET)


@pytest.mark.exhaustive
def test_processes_call_back_here_and_one_may_stop_or_diverge_alone(tmp_path):
    heard = []

    def callback(update):
        heard.append((update.seed, update.row["steps"], update.policy))
        if update.seed == 0 and update.row["steps"] == 160:
            update.stop()

    algorithm, options = Unlucky(diverge_at=104), QUIET | {"steps": 320, "callback": callback}
    with pytest.warns(UserWarning, match="Seed 1 failed"):
        runs = sf.train_many(algorithm, Walk, seeds=[0, 1], out=tmp_path, **options)
    assert [run.steps for run in runs] == [160, 96]
    assert sorted(note[:2] for note in heard) == [(run.seed, n) for run in runs for n in range(32, run.steps + 1, 32)]
    assert [policy for seed, _, policy in heard if seed == 0][-1] == runs[0].policy == sf.load(tmp_path / "seed-0")
    assert_close_runs(sf.train(algorithm, Walk, out=tmp_path / "alone", **options), runs[0])


@pytest.mark.exhaustive
def test_a_signal_has_every_process_save(tmp_path, capsys):
    def callback(update):
        if update.row["update"] == 2:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        sf.train_many(Drift(), Walk, seeds=[0, 1], steps=1e9, out=tmp_path, callback=callback, **QUIET)
    assert "--resume-if-exists" in capsys.readouterr().err
    assert max(checkpoint(path.parent)[0]["totals"]["steps"] for path in tmp_path.glob("*/checkpoint*")) >= 64


class Cursed(CartPole):
    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(reward=jnp.nan)


def test_a_nan_in_the_last_evaluation_is_a_failure_of_that_seed(tmp_path):
    with pytest.raises(sf.SurefootError, match=r"Every seed failed.*reward is NaN.*evaluation episode"):
        sf.train_many(
            Drift(), TASK, eval_env=Cursed, seeds=[0, 1], steps=32, out=tmp_path, **QUIET | {"eval_episodes": 1}
        )
    assert (tmp_path / "seed-1" / "failure.txt").exists()


class Seizes(Walk):
    def step(self, action):
        if self.time == 5:
            raise SimulatorError("It seized.")
        return super().step(action)


def test_an_exception_in_a_process_is_raised_as_itself():
    with pytest.raises(SimulatorError, match="seized"):
        sf.train_many(Drift(), Seizes, seeds=[0, 1], **QUIET)


@pytest.mark.exhaustive
def test_an_algorithm_that_calls_python_goes_to_processes():
    runs = sf.train_many(sf.CMAES(population=4), CartPole, seeds=[0, 1], steps=200, **QUIET)
    assert_same_run(runs[1], sf.train(sf.CMAES(population=4), CartPole, seed=1, steps=200, **QUIET))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 4}, "such as range"),
        ({"seeds": []}, "from 1 to 512"),
        ({"seeds": range(10**12)}, "from 1 to 512"),
        ({"seeds": [1, 2, 1]}, "holds 1 twice"),
        ({"seeds": [-1]}, "seed must be"),
        ({"seed": 1}, "contradict"),
        ({"step": 1}, "Did you mean 'steps'"),
        ({"devices": 2}, "Leave one of them out"),
        ({"env": Walk()}, "an environment of its own"),
    ],
)
def test_mistakes(arguments, message, tmp_path):
    with pytest.raises(sf.SurefootError, match=message):
        sf.train_many(Drift(), **{"env": TASK, "seeds": [0, 1], "out": tmp_path / "runs"} | arguments)
    assert not (tmp_path / "runs").exists()


def test_the_command(tmp_path, capsys):
    words = ["train", "tests.runs.toys:Drift", TASK, "--steps", "64", "--eval-episodes", "3", "--out", str(tmp_path)]
    assert main([*words, "--seeds", "1-2,", "5", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert [run["seed"] for run in data["runs"]] == [1, 2, 5]
    assert (data["steps"], data["eval"]["episodes"]) == (192, 9)
    assert data["eval"]["mean_return"] == pytest.approx(np.mean([run["eval"]["mean_return"] for run in data["runs"]]))
    for wrong, message in {
        "--seeds 5-1": "rising ranges",
        "--seeds 0-4000000000": "from 1 to 512",
        "--seeds 1-2": "already holds a run",
        "--processes 2": "need all of --coordinator",
        "--devices 2 --coordinator nowhere --processes 2 --process-id 0": "HOST:PORT",
    }.items():
        assert main([*words, *wrong.split()]) == 2
        assert message in capsys.readouterr().err
