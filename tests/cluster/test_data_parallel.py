"""Whole runs on 1, 2 and 4 shards. tests/algorithms/on_policy/test_shards.py holds one update to 1e-8."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot import trees
from tests.runs.toys import QUIET, ROOT, Walk

WHOLE_BATCHES = {"hidden_sizes": (3,), "batch_steps": 64, "minibatch_size": None, "critic_epochs": 1}


def assert_alike(one, other):
    """In float32, where Adam makes a small step of a gradient that is only rounding."""
    for name, array in trees.named_arrays(one.policy.model).items():
        np.testing.assert_allclose(trees.named_arrays(other.policy.model)[name], array, 1e-3, 1e-3, err_msg=name)
    for name in one.metrics.keys() - {"seconds", "cg_residual"}:
        np.testing.assert_allclose(other.metrics[name], one.metrics[name], rtol=5e-3, atol=1e-4, err_msg=name)


def on_real_devices(folder):
    algorithm = sf.CPO(cost_limit=1, cg_steps=3, **WHOLE_BATCHES)
    task = {"env": "surefoot/PointCircle", "steps": 1024, "horizon": 2048, **QUIET}
    four = sf.train(algorithm, devices=4, **task)
    assert jax.device_count() == 4
    # The checkpoint does not depend on the devices.
    sf.train(algorithm, devices=2, out=folder, **task | {"steps": 512})
    assert_alike(four, sf.resume(folder, 1024, devices=1, progress=False))
    assert np.nanmax(four.metrics["episodes"]) > 0
    # Seeds go to the devices too.
    runs = sf.train_many(sf.A2C(**WHOLE_BATCHES), "surefoot/CartPole", seeds=range(2), steps=64, **QUIET)
    assert [jax.tree.leaves(run.policy.model)[0].device.id for run in runs] == [0, 1]


@pytest.mark.exhaustive
def test_a_run_is_the_same_on_one_two_and_four_devices(tmp_path):
    code = f"from {__name__} import on_real_devices; on_real_devices({str(tmp_path)!r})"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.exhaustive
def test_once_jax_has_begun_the_shards_take_turns_with_their_own_memories():
    algorithm, task = sf.A2C(recurrent=True, memory_size=2, **WHOLE_BATCHES), {"steps": 192, "workers": 0, **QUIET}
    whole = sf.train(algorithm, Walk, **task)
    with pytest.warns(UserWarning, match="take turns on one"):
        assert_alike(whole, sf.train(algorithm, Walk, devices=2, **task))


@pytest.mark.parametrize(
    ("algorithm", "env", "options", "message"),
    [
        (sf.SAC(), "Pendulum-v1", {"devices": 2}, "SAC cannot split an update.*train_many"),
        (sf.NPG(estimator="state"), "Pendulum-v1", {"devices": 2}, "without an estimator"),
        (sf.PPO(), "CartPole-v1", {"devices": 2, "num_envs": 5}, "5 environments.*evenly to 2"),
        (sf.SAC(), "Pendulum-v1", {"collectors": 2}, "--ray local"),
        (sf.PPO(), "CartPole-v1", {"ray": "local", "collectors": 2}, "ask for workers instead"),
        (sf.SAC(), "Pendulum-v1", {"ray": "local", "collectors": 2, "workers": 2}, "leave workers out"),
        (sf.PPO(), "surefoot/CartPole", {"ray": "local"}, "Ray has nothing to do"),
        (sf.PPO(), "CartPole-v1", {"ray": "somewhere"}, "HOST:PORT"),
    ],
)
def test_what_cannot_be_spread_is_refused(algorithm, env, options, message):
    jax.devices()  # Or the first of these would divide this process's CPU.
    with pytest.raises(sf.SurefootError, match=message):
        sf.train(algorithm, env, **options)
