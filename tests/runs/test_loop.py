"""Failures of the environment, the learner and the user's own code."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from tests.runs.toys import Breaks, Drift, SimulatorError, Spot, checkpoint, metrics_file, resume, train


def assert_saved_and_finite(out, updates):
    header, arrays = checkpoint(out)
    assert header["totals"]["updates"] == updates
    assert all(np.isfinite(array).all() for array in arrays.values())


@pytest.fixture(autouse=True)
def count_copies_afresh():
    Breaks.made.clear()


@pytest.mark.parametrize("fault", ["reward", "observation", "cost"])
def test_a_bad_number_from_a_python_environment_is_named_with_its_copy_and_step(tmp_path, fault):
    with pytest.raises(
        sf.SurefootError, match=rf"{fault} is NaN or infinite in environment 2 of 4 .* at its step 137\."
    ):
        train(env=Breaks, env_kwargs={"fault": fault}, steps=1000, workers=0, out=tmp_path)
    assert_saved_and_finite(tmp_path, updates=136 // 8)
    assert len(metrics_file(tmp_path)["update"]) == 136 // 8
    assert all(env.closed for env in Breaks.made)


def test_a_bad_number_from_a_compiled_environment_is_named_even_in_the_first_update(tmp_path):
    with pytest.raises(sf.SurefootError, match=r"reward is NaN or infinite in environment 0 of 4 .* at its step 3\."):
        train(env=Spot(nan_at=3), out=tmp_path)
    assert_saved_and_finite(tmp_path, updates=0)


@pytest.mark.parametrize("staged", [False, True])
def test_divergence_in_the_middle_of_a_chunk_keeps_every_update_before_it(tmp_path, staged):
    with pytest.raises(sf.SurefootError, match=r"diverged in update 9, after step 256: NaN or infinity in push, model"):
        train(Drift(diverge_at=9, staged=staged), out=tmp_path)
    assert_saved_and_finite(tmp_path, updates=8)
    assert metrics_file(tmp_path)["update"].tolist() == list(range(1, 9))


@pytest.mark.parametrize("staged", [False, True])
def test_an_algorithm_can_stop_in_the_middle_of_a_chunk_and_stays_stopped_until_more_steps_are_asked(tmp_path, staged):
    job = {"algorithm": Drift(stop_at=4, staged=staged), "out": tmp_path, "resume_if_exists": True}
    for _ in range(2):
        assert train(**job).metrics["update"].tolist() == [1, 2, 3, 4]
    assert train(steps=352, **job).steps == 352


def test_an_exception_in_the_environment_arrives_as_itself(tmp_path):
    with pytest.raises(SimulatorError, match="the licence ran out") as raised:
        train(env=Breaks, env_kwargs={"fault": "exception"}, steps=1000, workers=0, out=tmp_path)
    assert (raised.traceback[-1].path.name, raised.traceback[-1].name) == ("toys.py", "step")
    assert_saved_and_finite(tmp_path, updates=136 // 8)
    assert all(env.closed for env in Breaks.made)


def test_an_exception_in_a_callback_arrives_as_itself_and_the_run_resumes(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(out=tmp_path, callback=lambda update: 1 / (update.row["update"] - 3))
    assert_saved_and_finite(tmp_path, updates=3)
    assert resume(tmp_path).policy == train().policy


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state, metrics: state, r"must return \(state, surefoot.parts.Metrics"),
        (lambda state, metrics: (dataclasses.replace(state, updates=0.5), metrics), "updates was int32.* became float"),
        (lambda state, metrics: (state, dataclasses.replace(metrics, values={"a": jnp.ones(2)})), "Log one number"),
        (lambda state, metrics: (state, dataclasses.replace(metrics, values={"steps": 1})), "cannot log 'steps'"),
    ],
)
def test_mistakes_in_an_algorithm_are_named(spoil, message):
    class Spoiled(Drift):
        mistake: str = message

        def step(self, envs, state):
            return spoil(*super().step(envs, state))

    with pytest.raises(sf.SurefootError, match=message):
        train(Spoiled())
