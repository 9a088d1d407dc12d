"""Resuming, and what is exact about it."""

import shutil
import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.parts import Settings
from surefoot.storage.arrays import write_arrays
from surefoot.training.programs.stages import Stages
from tests.runs.toys import (
    QUIET,
    ROOT,
    TASK,
    Drift,
    Spot,
    Walk,
    assert_same_run,
    checkpoint,
    files_in,
    metrics_file,
    resume,
    stop_after,
    train,
)

SMALL = {"hidden_sizes": (8,), "cg_steps": 2, "schedule": "linear"}
ONE_PROGRAM = sf.TRPO(batch_steps=64, critic_epochs=1, **SMALL)
STAGED = sf.TRPO(batch_steps=512, critic_epochs=16, minibatch_size=512, **SMALL)
DECAYING = Drift(schedule="linear")


@pytest.mark.parametrize("algorithm", [ONE_PROGRAM, STAGED], ids=["one program", "staged"])
def test_results_depend_neither_on_where_chunks_end_nor_on_evaluation(algorithm, tmp_path, monkeypatch):
    staged, call = [], Stages.__call__
    monkeypatch.setattr(Stages, "__call__", lambda *arguments: staged.append(1) or call(*arguments))
    steps = 20 * algorithm.batch_steps
    whole = train(algorithm, steps=steps)
    assert len(staged) == 1 + (20 if algorithm is STAGED and jax.default_backend() == "cpu" else 0)
    assert_same_run(train(algorithm, steps=steps, callback=lambda _: None), whole)
    evaluated = train(algorithm, steps=steps, eval_every=7 * algorithm.batch_steps, eval_episodes=3)
    assert evaluated.policy == whole.policy
    np.testing.assert_array_equal(evaluated.metrics["episode_return"], whole.metrics["episode_return"])
    train(algorithm, steps=steps, out=tmp_path, callback=stop_after(9))
    assert_same_run(sf.resume(tmp_path, progress=False), whole)


def test_ten_updates_and_ten_more_in_a_new_process_are_twenty(tmp_path):
    whole = train(ONE_PROGRAM, steps=20 * 64, out=tmp_path / "whole")
    train(ONE_PROGRAM, steps=10 * 64, horizon=20 * 64, out=tmp_path / "parts")
    script = "import sys, surefoot; surefoot.resume(sys.argv[1], steps=20 * 64)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "parts"], check=True, cwd=ROOT, timeout=600)
    np.testing.assert_equal(checkpoint(tmp_path / "parts")[1], checkpoint(whole.out)[1])
    rows = metrics_file(tmp_path / "parts")
    assert (np.diff(rows["seconds"]) >= 0).all()
    np.testing.assert_equal(rows | {"seconds": 0}, whole.metrics | {"seconds": 0})


def test_on_a_python_environment_the_learner_resumes_exactly_and_episodes_restart_reproducibly(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train(DECAYING, Walk, out=first, callback=stop_after(3))
    shutil.copytree(first, second)
    before, updates = checkpoint(first)[1], []
    run = resume(first, env=Walk, callback=updates.append)
    assert run.metrics["steps"].tolist() == list(range(32, 321, 32))
    np.testing.assert_allclose(run.metrics["factor"], 1 - np.arange(10) / 10, rtol=1e-5)
    assert set(run.metrics["episode_length"]) == {7}
    assert_same_run(resume(second, env=Walk), run)
    # Undoing the fourth update's push gives the weights that were saved.
    model = updates[0].policy.model
    bias = model.actor.network.head.bias - updates[0].row["push"] * np.cos(np.arange(2))
    np.testing.assert_allclose(bias, before["model.actor.head.bias"], atol=1e-7)
    assert model.normaliser.moments[0].count == 4 * 32


def test_a_decayed_schedule_asks_for_a_new_horizon(tmp_path):
    train(DECAYING, out=tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(sf.SurefootError, match=r"falls to zero at step 320.*horizon=640"):
        resume(tmp_path, 640)
    assert files_in(tmp_path) == before
    run = resume(tmp_path, 640, horizon=640)
    np.testing.assert_allclose(run.metrics["factor"][9:12], [0.1, 0.5, 0.45], rtol=1e-5)


def test_a_run_is_extended_and_may_change_how_it_is_evaluated(tmp_path):
    train(out=tmp_path, steps=128, horizon=320)
    resume(tmp_path, 192, eval_every=64, eval_episodes=3)
    run = train(out=tmp_path, resume_if_exists=True)
    assert run.policy == train().policy
    assert run.metrics["steps"][~np.isnan(run.metrics["eval_return"])].tolist() == [192]
    np.testing.assert_equal(run.metrics, metrics_file(tmp_path))


def test_tuples_in_env_kwargs_come_back_as_tuples(tmp_path):
    train(env=Spot, env_kwargs={"goal": (1, 2)}, out=tmp_path, callback=stop_after(2))
    assert set(resume(tmp_path, env=Spot).metrics["episode_return"]) == {5}


def test_objects_in_env_kwargs_must_be_given_again(tmp_path):
    train(env=Spot, env_kwargs={"nan_at": np.int64(0)}, out=tmp_path, callback=stop_after(2))
    with pytest.raises(sf.SurefootError, match=r"env_kwargs=\.\.\."):
        resume(tmp_path, env=Spot)
    assert resume(tmp_path, env=Spot, env_kwargs={"nan_at": np.int64(0)}).steps == 320


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": 64}, "already taken 320 steps.*ask for 384"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"eval_evry": 5}, "Did you mean 'eval_every'"),
        ({"algorithm": Drift(rate=1.0)}, "rate was 0.1 and is now 1.0"),
        ({"env": Spot}, "env was 'surefoot/CartPole-v0'"),
        ({"algorithm": None}, r"algorithm=\.\.\..*\n  surefoot resume .* --algorithm tests.runs.toys:Drift"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, message):
    train(out=tmp_path)
    with pytest.raises(sf.SurefootError, match=message):
        resume(tmp_path, **arguments)


def test_there_must_be_a_run(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(sf.SurefootError, match="There is no run in"):
            sf.resume(folder)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["env", "eval_env", "algorithm", "encoder", "step_rule", "env_python"])
def test_code_that_a_checkpoint_names_is_never_run(tmp_path, name):
    train(ONE_PROGRAM, steps=64, horizon=20 * 64, out=tmp_path / "run")
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    header, arrays = checkpoint(tmp_path / "run")
    reference = f"{tmp_path}/mine.py:Mine"
    header["record"][name] = {"name": reference} if name == "step_rule" else reference
    write_arrays(tmp_path / "run/checkpoint.safetensors", "checkpoint", header, arrays)
    with pytest.raises(sf.SurefootError, match="never runs code") as refusal:
        sf.resume(tmp_path / "run")
    assert str(refusal.value).endswith(f"surefoot resume {tmp_path}/run --{name.replace('_', '-')} {reference}")
    assert not (tmp_path / "imported").exists()


def encoder(space, *, key):
    return eqx.nn.Linear(space.shape[0], 3, key=key)


class Uphill(Settings):
    rate: float = 0.1

    def init(self, params):
        return 0 * params

    def step(self, problem, velocity, key):
        velocity = 0.5 * velocity + problem.gradient
        return problem.params + self.rate * velocity, velocity, {}


def test_an_own_encoder_and_step_rule_are_given_again_and_keep_their_settings(tmp_path):
    algorithm = sf.TRPO(batch_steps=32, critic_epochs=1, hidden_sizes=(), encoder=encoder, step_rule=Uphill(rate=0.3))
    sf.train(algorithm, TASK, steps=128, out=tmp_path, callback=stop_after(2), **QUIET)
    with pytest.raises(sf.SurefootError, match="your own encoder and step_rule"):
        sf.resume(tmp_path)
    run = sf.resume(tmp_path, encoder=encoder, step_rule=Uphill, progress=False)
    assert_same_run(run, sf.train(algorithm, TASK, steps=128, **QUIET))
    assert_same_run(sf.resume(tmp_path, algorithm=algorithm, progress=False), run)
    with pytest.raises(sf.SurefootError, match=r"load\(path, encoder=\.\.\.\)"):
        sf.load(tmp_path)
    assert sf.load(tmp_path, encoder=encoder) == run.policy
