import itertools

import jax
import numpy as np
import pytest

from surefoot.maths import importance

weights = jax.jit(importance.importance_weights, static_argnames=("per_decision", "normalise"))
subsample = jax.jit(importance.subsample, static_argnums=1)

LOG_RATIO = np.log([[2, 0.5, 1], [1, 3, np.nan], [0.5, 2, 4]]).T
LIVE = ~np.isnan(LOG_RATIO)
MASS = np.array([0, 3, 0.1, 0, 0.9, 2, 0])


@pytest.mark.parametrize(
    ("per_decision", "normalise", "by_episode"),
    [
        (True, False, [[2, 1, 1], [1, 3, 0], [0.5, 1, 4]]),
        (True, True, [[4 / 7, 0.2, 0.2], [2 / 7, 0.6, 0], [1 / 7, 0.2, 0.8]]),
        (False, False, [[1, 1, 1], [3, 3, 0], [4, 4, 4]]),
        (False, True, [[1 / 8, 1 / 8, 0.2], [3 / 8, 3 / 8, 0], [0.5, 0.5, 0.8]]),
    ],
)
def test_weights_are_products_along_an_episode_and_shares_across_episodes(per_decision, normalise, by_episode):
    np.testing.assert_allclose(weights(LOG_RATIO, LIVE, per_decision=per_decision, normalise=normalise).T, by_episode)


def test_a_policy_that_ignores_the_goal_weighs_live_episodes_alike_and_a_time_with_none_has_zeros():
    live = np.array([[1, 1, 1], [1, 0, 1], [0, 0, 0]], bool)
    np.testing.assert_allclose(weights(np.zeros((3, 3)), live), [[1 / 3] * 3, [0.5, 0, 0.5], [0] * 3])


@pytest.mark.parametrize("size", [-900.0, 900.0])
def test_long_products_do_not_overflow(size):
    log_ratio, live = np.full((3, 3), size), np.ones((3, 3), bool)
    log_ratio[0] += np.log([1, 2, 5])
    np.testing.assert_allclose(weights(log_ratio, live), [[1 / 8, 2 / 8, 5 / 8]] * 3)
    assert np.isfinite(weights(log_ratio, live, per_decision=True, normalise=False)).all()


def test_weighted_trajectories_on_two_bits_have_the_value_of_the_policy_for_the_new_goal():
    flips = np.array(list(itertools.product([0, 1], repeat=2))).T
    behaviour, wanted = np.array([0.7, 0.3])[flips], np.array([0.4, 0.6])[flips]
    earned = behaviour.prod(axis=0) * np.array([np.zeros(4), 0.9 * (flips[0] != flips[1])])
    weight = weights(np.log(wanted / behaviour), np.ones((2, 4), bool), normalise=False)
    assert (earned.sum(), (weight * earned).sum()) == pytest.approx((0.378, 0.432))


def test_each_row_with_mass_counts_once_on_average_and_is_drawn_as_evenly_as_it_can_be():
    rows, factors = jax.vmap(lambda key: subsample(MASS, 3, key))(jax.random.split(jax.random.key(0), 40_000))
    rows, factors = np.asarray(rows), np.asarray(factors)
    np.testing.assert_allclose(np.bincount(rows.ravel(), factors.ravel(), 7) / len(rows), MASS > 0, rtol=0.08)
    assert np.abs((rows[..., None] == np.arange(7)).sum(axis=1) - MASS / 2).max() < 1


def test_with_room_for_every_row_each_is_taken_once():
    rows, factors = subsample(MASS, 7, jax.random.key(0))
    assert (rows.tolist(), factors.tolist()) == (list(range(7)), [0, 1, 1, 0, 1, 1, 0])


def test_rows_drawn_from_no_mass_count_for_nothing():
    rows, factors = subsample(0 * MASS, 3, jax.random.key(0))
    assert factors.tolist() == [0, 0, 0]
    assert set(rows.tolist()) <= set(range(7))
