import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.python import host_calls
from tests.envs import toys
from tests.envs.driving import rollouts, source_of


@pytest.fixture(params=["cpu", "accelerator"])
def backend(request, monkeypatch):
    """Accelerators take the portable callback, which runs on a CPU too."""
    calls, io_callback = [], host_calls.io_callback
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu" if request.param == "cpu" else "gpu")
    monkeypatch.setattr(host_calls, "io_callback", lambda *arguments: calls.append(1) or io_callback(*arguments))
    yield
    assert bool(calls) == (request.param == "accelerator")


def take(envs, action, calls=3):
    batch = envs.batch()

    def program(key):
        def one(state, _):
            return batch.step(state, (jnp.full(batch.size, action),), key)

        return jax.lax.scan(one, batch.reset(key), length=calls)

    return envs.run(lambda: jax.jit(program)(jax.random.key(0)))


def test_steps_arrive_in_order_with_every_field(backend):
    [(view, transition)] = rollouts(source_of(toys.Counter, ("t",), masked=True, reuse=True), 4)
    assert view.observation[0][:, 1, 0].tolist() == [0, 1, 10, 11]
    assert transition.successor[0][:, 1, 0].tolist() == [1, 2, 11, 12]
    assert view.mask[:, 1].tolist() == [[1, 0, 0], [0, 1, 0]] * 2
    assert transition.extras[:, 1].tolist() == [[0, 1], [1, 2]] * 2
    assert transition.episode.costs[:, 1, 0].tolist() == [0.5, 1] * 2


def test_environments_stay_on_their_thread_and_their_errors_arrive_as_themselves(backend):
    with Envs(source_of(toys.Witness), 2, workers=0) as envs:
        assert take(envs, 0)[1].valid.all()
        with pytest.raises(toys.SensorError, match="lidar read 7") as caught:
            take(envs, 1)
    assert caught.traceback[-1].name == "step"


def test_an_exception_from_the_pulse_ends_a_program_midway():
    def pulse():
        if envs.steps_served >= 10:
            raise KeyboardInterrupt

    with Envs(source_of(toys.Witness), 2, workers=0, pulse=pulse) as envs, pytest.raises(KeyboardInterrupt):
        take(envs, 0, calls=1000)
    assert envs.steps_served < 1000


def test_a_bad_number_names_its_field_copy_and_step():
    class Diverging(toys.Counter):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, np.nan if self.extra and self.t == 3 else reward, *rest

    env = toys.vector("SameStep", {"length": 9}, {"length": 9, "extra": {"bad": 1}}, cls=Diverging)
    with pytest.raises(sf.SurefootError, match=r"reward is NaN or infinite in environment 1 of 2 .* at its step 3"):
        rollouts(source_of(env), 6)
    assert env.envs[0].t == 3
