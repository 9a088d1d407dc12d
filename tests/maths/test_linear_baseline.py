from functools import partial

import jax
import numpy as np
import pytest

from surefoot.maths.linear_baseline import advantages, linear_baseline
from tests.maths.problems import close

LENGTHS = np.array([60, 1, 35, 60, 12])
VALID = np.arange(60)[:, None] < LENGTHS
OBSERVATION = np.random.default_rng(0).normal(0, 6, (*VALID.shape, 2))
REWARD = np.random.default_rng(1).normal(1, 1, VALID.shape)

fitted = jax.jit(linear_baseline)
judged = jax.jit(partial(advantages, gamma=0.9))


def features(observation):
    seen, time = np.clip(observation, -10, 10), np.indices(observation.shape[:2])[0][..., None] / 100
    return np.concatenate([seen, seen**2, time, time**2, time**3, np.ones_like(time)], axis=-1)


def ridge_fit(observation, returns, valid):
    rows = features(observation)[valid]
    return features(observation) @ np.linalg.solve(
        rows.T @ rows + 1e-5 * np.eye(rows.shape[1]), rows.T @ returns[valid]
    )


def discounted(values, factor):
    sums = np.where(VALID, values, 0)
    for time in reversed(range(len(sums) - 1)):
        sums[time] += factor * sums[time + 1]
    return sums


def test_returns_that_are_linear_in_the_features_are_reproduced():
    returns = features(OBSERVATION) @ np.array([1.0, -2.0, 0.5, 0.3, 4.0, -3.0, 5.0, 7.0])
    close(fitted(OBSERVATION, returns, VALID)[VALID], returns[VALID], 1e-3)


def test_the_fit_is_the_ridge_regression_on_the_valid_steps():
    close(fitted(OBSERVATION, REWARD, VALID)[VALID], ridge_fit(OBSERVATION, REWARD, VALID)[VALID], 1e-9)


def test_a_singular_system_is_fitted_well_in_float32():
    one_hot = np.eye(4)[np.random.default_rng(2).integers(4, size=VALID.shape)]
    returns = discounted(REWARD, 0.99)
    found = fitted(one_hot.astype(np.float32), returns.astype(np.float32), VALID)
    close(found[VALID], ridge_fit(one_hot, returns, VALID)[VALID], 5e-3)


@pytest.mark.parametrize("gae_lambda", [1.0, 0.6])
def test_advantages_are_standardised_gae_with_nothing_after_the_last_step(gae_lambda):
    value = ridge_fit(OBSERVATION, discounted(REWARD, 0.9), VALID) * VALID
    error = REWARD + 0.9 * np.pad(value[1:], [(0, 1), (0, 0)]) - value
    expected = discounted(error, 0.9 * gae_lambda)[VALID]
    found = judged(OBSERVATION, REWARD, VALID, gae_lambda=gae_lambda)
    close(found[VALID], (expected - expected.mean()) / expected.std())


def test_padding_changes_nothing_whatever_it_holds():
    valid = np.pad(VALID, [(0, 3), (0, 1)])
    observation, reward = np.full((*valid.shape, 2), np.nan), np.full(valid.shape, np.nan)
    observation[valid], reward[valid] = OBSERVATION[VALID], REWARD[VALID]
    found = np.asarray(judged(observation, reward, valid, gae_lambda=0.6))
    close(found[valid], judged(OBSERVATION, REWARD, VALID, gae_lambda=0.6)[VALID], 1e-9)
    close(found[~valid], 0, 0)


def test_a_batch_with_no_valid_step_has_no_advantages():
    close(judged(OBSERVATION, REWARD, np.zeros_like(VALID), gae_lambda=1.0), 0, 0)


def test_equal_payouts_give_no_advantages_but_slightly_unequal_ones_do():
    with jax.enable_x64(False):
        blank, valid, reward = np.zeros((1, 500, 1)), np.ones((1, 500), bool), np.full((1, 500), 0.7)
        close(judged(blank, reward, valid, gae_lambda=1.0), 0, 0)
        signs = np.resize([1.0, -1.0], (1, 500))
        close(judged(blank, reward + 1e-3 * signs, valid, gae_lambda=1.0), signs, 1e-2)
