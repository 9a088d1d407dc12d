"""The encoder that turns a trial so far into a belief."""

import jax
import numpy as np
import pytest

from surefoot.networks.belief_model import moments_of
from surefoot.networks.inference import Step
from tests.algorithms.meta.believers import model_of


def steps_of(seed):
    random = np.random.default_rng(seed)
    action, reward, successor = (random.normal(size=(2, 6, *more)).astype(np.float32) for more in ((4,), (), (2,)))
    return Step((), action, reward, (successor,), np.full((2, 6), seed == 0))


STEPS, OTHER = steps_of(0), steps_of(1)


@jax.jit
def encoded(encoder, steps):
    return moments_of(encoder.beliefs(steps))


def test_step_by_step_is_the_whole_sequence_from_a_learned_prior():
    encoder, hidden = model_of().inference, np.zeros((2, 4), np.float32)
    whole = np.asarray(encoded(encoder, STEPS))
    np.testing.assert_array_equal(whole[:, 0], [encoder.head.bias] * 2)
    after = jax.jit(lambda hidden, step: encoder.after(hidden, step))
    for t in range(6):
        hidden = np.asarray(after(hidden, jax.tree.map(lambda array, t=t: array[:, t], STEPS)))
        np.testing.assert_allclose(whole[:, t + 1], hidden @ encoder.head.weight + encoder.head.bias, atol=1e-5)


@pytest.mark.parametrize("field", ["action", "reward", "successor", "ended"])
def test_a_step_changes_only_the_beliefs_that_follow_it(field):
    def third_swapped(ours, theirs):
        return np.concatenate([ours[:, :2], theirs[:, 2:3], ours[:, 3:]], axis=1)

    changed = STEPS._replace(**{field: jax.tree.map(third_swapped, getattr(STEPS, field), getattr(OTHER, field))})
    one, other = (np.asarray(encoded(model_of().inference, steps)) for steps in (STEPS, changed))
    assert (one != other).any(axis=(0, 2)).tolist() == [False] * 3 + [True] * 4


def test_an_embedding_of_no_width_hides_its_input():
    encoder = model_of(embedding_sizes=(0, 4, 3)).inference
    np.testing.assert_array_equal(encoded(encoder, STEPS), encoded(encoder, STEPS._replace(action=OTHER.action)))
    assert not np.array_equal(encoded(encoder, STEPS), encoded(encoder, STEPS._replace(reward=OTHER.reward)))


@pytest.mark.parametrize("window", [None, 2, 6])
def test_truncation_cuts_gradients_between_windows_and_changes_no_value(window):
    encoder = model_of().inference

    def beliefs(action):
        latents = moments_of(encoder.beliefs(STEPS._replace(action=action), window))
        return latents.sum(axis=(0, 2)), latents

    jacobian, latents = jax.device_get(jax.jit(jax.jacrev(beliefs, has_aux=True))(STEPS.action))
    np.testing.assert_allclose(latents, encoded(encoder, STEPS), atol=1e-6)
    belief, step = np.ogrid[:7, :6]
    within = (belief - 1) // (window or 6) == step // (window or 6)
    np.testing.assert_array_equal((jacobian != 0).any(axis=(1, 3)), (step < belief) & within)
