"""Whole runs: counting steps, simulators of the other kind, resuming, and the diagnostic."""

import dataclasses

import numpy as np
import pytest

import surefoot as sf
from surefoot.cli.main import main
from surefoot.training import placement
from surefoot.training.programs.single import Program
from tests.algorithms.assisted.known import TINY, PythonLQR
from tests.runs.toys import assert_same_run, checkpoint, stop_after, train

TASK = "surefoot/LQR"
LIGHT = TINY | {"base_learner": "adagrad", "predictor": "simulator", "simulated_steps": 16}
LEARNED = sf.PicCoLO(**LIGHT, model_sizes=(3,), model_updates=2, model_replay_size=50)


@pytest.mark.exhaustive
def test_a_run_with_a_learned_simulator_resumes_exactly_and_the_diagnostic_changes_nothing(tmp_path, monkeypatch):
    watching = dataclasses.replace(LEARNED, diagnose_every=2, diagnostic_time=48, diagnostic_samples=(3, 4, 5))
    watched = train(watching, TASK, steps=160, out=tmp_path / "watched")
    programs = []

    def compiled_once(*arguments):
        programs.append(programs[0] if programs else Program(*arguments))
        return programs[0]

    monkeypatch.setattr(placement, "Program", compiled_once)
    train(LEARNED, TASK, steps=160, out=tmp_path / "parts", callback=stop_after(2))
    resumed = sf.resume(tmp_path / "parts", progress=False)
    arrays = checkpoint(resumed.out)[1]
    np.testing.assert_equal(checkpoint(watched.out)[1], arrays)
    assert_same_run(
        resumed, dataclasses.replace(watched, metrics={name: watched.metrics[name] for name in resumed.metrics})
    )
    assert arrays["assistance.world.moves.inputs"].shape == (50, 3)
    assert watched.metrics["steps"].tolist() == [32, 64, 96, 128, 160]
    assert watched.metrics["simulated_steps"].tolist() == [16, 32, 48, 64, 80]
    cost = 3 * (48 + 4 * 5 * 2)
    np.testing.assert_equal(watched.metrics["diagnostic_steps"], [cost, np.nan, cost, np.nan, cost])
    assert (watched.metrics["sigma_trajectory"] > 0).tolist() == [True, False, True, False, True]


@pytest.mark.exhaustive
def test_a_python_simulator_serves_a_compiled_environment_and_is_needed_again_to_resume(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(PythonLQR, "steps_taken", 0)
    algorithm = sf.PicCoLO(**LIGHT, simulator=PythonLQR, simulator_kwargs={"pay": 1e3}, critic_data="simulated")
    run = train(algorithm, TASK, steps=64, out=tmp_path)
    assert (run.steps, run.metrics["simulated_steps"][-1]) == (64, 64)
    assert 64 <= PythonLQR.steps_taken < 96
    assert run.policy.model.critic.targets.mean > 1e3
    with pytest.raises(sf.SurefootError, match=r"your own simulator.*simulator=\.\.\."):
        sf.resume(tmp_path, 96)
    assert main(["resume", str(tmp_path), "--steps", "96"]) == 2
    assert "--simulator " in capfd.readouterr().err
    again = "tests.algorithms.assisted.known:PythonLQR"
    assert main(["resume", str(tmp_path), "--steps", "96", "--simulator", again]) == 0
    longer = sf.resume(tmp_path, 224, simulator=PythonLQR, progress=False)
    assert longer.metrics["steps"].tolist() == longer.metrics["simulated_steps"].tolist() == list(range(32, 225, 32))
    # Only the simulator's episodes start afresh, so the real ones still end after 50 steps.
    assert longer.metrics["episode_length"][-1] == 50


def test_a_compiled_simulator_serves_a_python_environment():
    estimator = sf.DoublyRobust(actions=2, rollouts=1, rollout_steps=2)
    run = train(sf.PicCoLO(**LIGHT, simulator=TASK, estimator=estimator), PythonLQR, steps=64)
    assert run.metrics["episode_return"].tolist() == [28, 28]
    assert (run.steps, run.metrics["simulated_steps"][-1]) == (64, 32)
    assert all(run.metrics[f"{part}_norm"][-1] > 0 for part in ("monte_carlo", "action", "trajectory", "look_ahead"))
