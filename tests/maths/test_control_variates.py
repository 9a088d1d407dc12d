"""Every path of a chain with two states, two actions and three steps, where the next state is likely the action."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot.maths import control_variates as cv
from surefoot.maths.distributions import Categorical, Gaussian, Joint
from surefoot.maths.variance_parts import variance_parts

GAMMA, THETA, REWARD = 0.9, np.array([0.3, -0.5]), np.array([[1.0, 0.0], [0.0, 2.0]])
GRADIENT = {1.0: (-0.357329, 0.454658), 0.8: (-0.390840, 0.433756)}
PATHS = np.array([(0, *path) for path in itertools.product((0, 1), repeat=5)]).T
STATE, ACTION, TIME = PATHS[::2], PATHS[1::2], np.arange(3)[:, None]
WRONG_Q = np.broadcast_to([[0.5, -1], [2, 0.25]], (3, 2, 2))
WRONG_D = np.broadcast_to([[(s + a, 1.0 - 2 * a) for a in (0, 1)] for s in (0, 1)], (3, 2, 2, 2))


def policy(theta):
    return jax.nn.sigmoid(jnp.stack([-theta, theta], axis=-1))


@jax.jit
def exact_q(theta, p):
    tables, value = [], jnp.zeros(2)
    for _ in range(3):
        tables.insert(0, REWARD + GAMMA * (p * value + (1 - p) * value[::-1]))
        value = jnp.sum(policy(theta) * tables[0], axis=-1)
    return jnp.stack(tables)


exact_d = jax.jit(jax.jacfwd(exact_q))


@jax.jit
def estimates(q, d, kappa, outer=GAMMA):
    """Shaped (path, estimator, parameter)."""

    def one(state, action):
        def distribution(theta):
            return Joint((Categorical(jnp.stack([0 * theta, theta], axis=-1)[state][:, :, None]),))

        given, pull = jax.vjp(distribution, THETA)
        taken, weight = (action[..., None],), outer**TIME
        returns = np.triu(GAMMA ** (TIME.T - TIME)) @ jnp.asarray(REWARD)[state, action]
        expected = cv.exact(given, taken, lambda own: q[TIME, state, own[0][..., 0]], (jnp.arange(2)[:, None],))
        later = cv.later_advantages(expected.taken - expected.mean, TIME == 2, GAMMA * kappa, None)
        none, by_state, full = (
            cv.gradient_parts(given, lambda slope: pull(slope)[0], taken, weight, returns, *rest)
            for rest in ([cv.of_state(given, 0 * returns)], [cv.of_state(given, expected.mean)], [expected, later])
        )
        ahead = jnp.einsum("tsap,sa->tsp", d, policy(THETA))[TIME, state] - d[TIME, state, action]
        robust = full._replace(look_ahead=jnp.sum(weight[..., None] * ahead, axis=(0, 1)))
        return jnp.stack([none.total, by_state.total, full.monte_carlo + full.action, full.total, robust.total])

    return jax.vmap(one, 1)(STATE[..., None], ACTION[..., None])


def moments(values, p):
    moves = np.where(STATE[1:] == ACTION[:-1], p, 1 - p)
    chance = np.asarray(policy(THETA))[STATE, ACTION].prod(axis=0) * moves.prod(axis=0)
    mean = np.tensordot(chance, values, 1)
    return mean, np.tensordot(chance, (np.asarray(values) - mean) ** 2, 1).sum(axis=-1)


@pytest.mark.parametrize(
    ("p", "exact", "kappa", "variances"),
    [
        (1.0, True, 1.0, (2.080230, 0.575511, 0.405040, 0.088541, 0)),
        (1.0, True, 0.9, (2.080230, 0.575511, 0.405040, 0.099247, 0.004506)),
        (1.0, False, 1.0, (2.080230, 1.897439, 1.724829, 1.937182, 4.746818)),
        (0.8, True, 1.0, (1.912183, 0.535092, 0.412613, 0.102589, 0.069337)),
        (0.8, False, 1.0, (1.912183, 1.836956, 1.634117, 2.023799, 4.561257)),
    ],
)
def test_every_estimator_is_unbiased_and_has_its_variance(p, exact, kappa, variances):
    critics = (exact_q(THETA, p), exact_d(THETA, p)) if exact else (WRONG_Q, WRONG_D)
    mean, variance = moments(estimates(*critics, kappa, GAMMA), p)
    assert_allclose(mean, [GRADIENT[p]] * 5, atol=1e-6)
    assert_allclose(variance, variances, atol=1e-6)


def test_without_the_outer_discount_the_mean_moves():
    assert_allclose(moments(estimates(WRONG_Q, WRONG_D, 1.0, 1.0), 1.0)[0], [(-0.389667, 0.526859)] * 5, atol=1e-6)


@pytest.mark.parametrize(
    ("q", "d", "kappa", "alike"),
    [
        (0 * WRONG_Q, WRONG_D, 1.0, [0, 2, 3]),
        (WRONG_Q[..., [0, 0]], WRONG_D, 1.0, [1, 2, 3]),
        (WRONG_Q, WRONG_D, 0.0, [2, 3]),
        (WRONG_Q, 0 * WRONG_D, 1.0, [3, 4]),
    ],
)
def test_reductions(q, d, kappa, alike):
    assert np.ptp(np.asarray(estimates(q, d, kappa, GAMMA))[:, alike], axis=1).max() < 1e-12


@pytest.mark.parametrize("window", [None, 1, 2, 3, 7])
def test_later_advantages_start_at_the_next_step_and_stay_in_their_episode(window):
    advantage, last = np.random.default_rng(0).normal(size=(7, 1)), np.arange(7)[:, None] == 3
    expected = [
        sum(0.5 ** (k - t) * advantage[k, 0] for k in range(t + 1, 4 if t <= 3 else 7) if k - t < (window or 7))
        for t in range(7)
    ]
    found = jax.jit(lambda: cv.later_advantages(advantage, last, 0.5, window))()
    assert_allclose(found[:, 0], expected, atol=1e-12)


def test_two_samples_are_right_on_average_and_a_quadratic_is_right_at_once():
    b, a, mean, std = np.array([1.0, -2.0]), np.array([[2.0, 0.5], [0.5, -1.0]]), np.array([0.3, 1.0]), (0.5, 1.5)

    @jax.jit
    def both(key):
        ones = jnp.ones((100_000, 1, 1))
        given = Joint(tuple(Gaussian(mean[i] * ones, np.log(std[i]) * ones) for i in (0, 1)))

        def critic(action):
            delta = jnp.concatenate(action, axis=-1) - mean
            return 50 + delta @ b + jnp.sum(delta @ a * delta, axis=-1) / 2

        action = ones, -ones
        found = (
            cv.sampled(given, action, critic, 2, key),
            cv.quadratic(given, action, 50.0, b * ones, a * ones[..., None]),
        )
        return [jnp.stack([leaf.mean() for leaf in jax.tree.leaves(each)]) for each in found]

    sampled, quadratic = both(jax.random.key(0))
    expected = [52.49, 50 + (0.5 - 2.25) / 2, 1, 0.5, -2, -2.25]
    assert_allclose(quadratic, expected)
    assert_allclose(sampled, expected, atol=0.08)


def test_the_variances_parts_are_unbiased_from_two_samples_at_each_level():
    """At step 1, with p = 0.8."""
    random, p, up = np.random.default_rng(0), 0.8, np.asarray(policy(THETA))[:, 1]

    def act(state, shape):
        return (random.random(shape) < up[state]).astype(int)

    def move(action, shape):
        return np.where(random.random(shape) < p, action, 1 - action)

    states, actions, continuations = ((100_000, *levels) for levels in ((2, 1, 1), (2, 2, 1), (2, 2, 2)))
    state = move(act(0, states), states)
    action = act(state, actions)
    after = move(action, continuations)
    returns = REWARD[state, action] + GAMMA * REWARD[after, act(after, continuations)]
    scores = (action - up[state]) * (state == np.arange(2))
    parts = jax.jit(jax.vmap(variance_parts))(scores, returns, 1.0 + state[..., 0, 0])
    assert_allclose(np.mean(parts, axis=1), (0.074984, 0.546643, 0.120664), atol=0.004)
