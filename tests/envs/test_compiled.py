import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.envs import Envs
from tests.envs import jax_toys, toys
from tests.envs.driving import rollouts, source_of


@pytest.mark.parametrize("cls", [toys.Counter, jax_toys.Counter])
def test_a_batch_pauses_and_restarts_chosen_environments(cls):
    with Envs(source_of(cls, length=5), 2, workers=0) as envs:
        batch, action = envs.batch(), (jnp.zeros(2, int),)

        def program(key):
            state, _ = batch.step(batch.reset(key), action, key)
            state, paused = batch.step(state, action, key, active=jnp.array([True, False]))
            state = batch.restart(state, jnp.array([True, False]), key)
            return paused, *batch.step(state, action, key)

        paused, state, last = envs.run(lambda: jax.jit(program)(jax.random.key(0)))
    assert paused.valid.tolist() == [True, False]
    assert paused.reward.tolist() == [1, 0]
    assert (np.asarray(last.successor[0][:, 0]) % 10).tolist() == last.episode.length.tolist() == [1, 2]
    assert state.steps.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda state: (state, state[None], 1.0), r"must return \(state, surefoot.Outcome"),
        (lambda state: (state + 0.5, sf.Outcome(state[None], 1.0)), "must keep the shapes and dtypes"),
        (lambda state: (state, sf.Outcome(jnp.zeros(2), 1.0)), r"observation has shape \(2,\)"),
        (lambda state: (state, sf.Outcome(state[None], jnp.ones(2))), "reward must be one number"),
        (lambda state: (state, sf.Outcome(state[None], 1.0, info={"action_mask": jnp.ones(3)})), r"action_mask\(state"),
        (
            lambda state: (state, sf.Outcome(jnp.full(1, jnp.inf), 1.0)),
            "observation is NaN or infinite in environment 0",
        ),
    ],
)
def test_a_broken_step_is_named(step, words):
    broken = type("Broken", (jax_toys.Counter,), {"step": lambda self, state, action, key: step(state)})
    with pytest.raises(sf.SurefootError, match=words):
        rollouts(source_of(broken), 1)
