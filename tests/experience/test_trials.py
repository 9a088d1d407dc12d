"""Playing whole trials, and the ring that keeps them."""

import jax
import numpy as np
import pytest

from surefoot.experience.ring import Ring
from surefoot.experience.trials import Trajectory
from tests.algorithms.meta.believers import KEY, LENGTHS, ROOM, TASKS, model_of, played

EPISODE = LENGTHS // 2


@pytest.fixture(scope="module")
def trials():
    return played(model_of())


@pytest.fixture(scope="module")
def trajectory(trials):
    return jax.device_get(jax.jit(lambda trials, model: trials.trajectory(model))(trials, model_of()))


def test_a_trial_is_two_episodes_of_its_own_task_and_then_padding(trials):
    taken, time = trials.transition, np.arange(ROOM)
    np.testing.assert_array_equal(taken.valid, time < LENGTHS[:, None])
    np.testing.assert_array_equal(trials.boundary & taken.valid, time == EPISODE[:, None])
    reward = 1 - np.abs(taken.successor[0][..., 0] - (TASKS.reshape(-1, 1) - 1))
    np.testing.assert_allclose(taken.reward, reward * taken.valid, atol=1e-6)


def test_the_encoder_gets_the_true_final_state_and_the_policy_the_next_start(trials, trajectory):
    clock = np.arange(ROOM) % EPISODE[:, None]
    np.testing.assert_array_equal(trials.view.observation[0][..., 1][trajectory.valid], clock[trajectory.valid])
    np.testing.assert_array_equal(trajectory.successor[0][..., 1][trajectory.valid], clock[trajectory.valid] + 1)
    np.testing.assert_array_equal(trajectory.ended, trajectory.valid & (clock + 1 == EPISODE[:, None]))


def test_a_story_has_the_actions_that_the_environment_got_and_its_task(trials, trajectory):
    assert np.abs(trials.action[1][trajectory.valid]).max() > 1
    moved = trajectory.action @ [0, 0.3, 0.6, 1]
    np.testing.assert_allclose(
        (trajectory.successor[0] - trajectory.observation[0])[trajectory.valid, 0], moved[trajectory.valid], atol=1e-5
    )
    np.testing.assert_array_equal(trajectory.hints[:, -1], TASKS.ravel())


def test_every_copy_and_wave_has_its_own_chance(trials):
    assert len(np.unique(trials.action[1][:, 0])) == 6


def test_the_return_of_each_episode(trials):
    found = jax.jit(lambda trials: [trials.episode_return(episode) for episode in range(2)])(trials)
    expected = [[row[:n].sum(), row[n:].sum()] for row, n in zip(trials.transition.reward, EPISODE, strict=True)]
    np.testing.assert_allclose(np.transpose(found), expected, atol=1e-5)


def numbered(*numbers):
    column = np.float32(numbers)[:, None]
    return Trajectory((column,), column, column, (column,), column > 0, column > 0, None)


def test_the_ring_draws_evenly_from_the_latest_trials_and_never_a_blank():
    @jax.jit
    def add_and_draw(library, stories):
        library = library.adding(stories)
        return library, library.sample((3000,), KEY)

    library = jax.jit(lambda: Ring.empty(numbered(0), 5))()
    for last in (3, 6, 9):
        library, drawn = jax.device_get(add_and_draw(library, numbered(last - 2, last - 1, last)))
        numbers, counts = np.unique(drawn.reward, return_counts=True)
        np.testing.assert_array_equal(numbers, np.arange(1, last + 1)[-5:])
        np.testing.assert_allclose(counts, 3000 / len(numbers), rtol=0.15)
        np.testing.assert_array_equal(drawn.successor[0], drawn.reward)
