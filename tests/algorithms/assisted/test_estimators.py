"""The estimators, with real rollouts, critics and simulators, against known gradients."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot.algorithms.assisted.imagining import SimulatedQ
from surefoot.algorithms.assisted.sigmas import measure_sigmas
from surefoot.envs.tasks.lqr import LQR
from tests.algorithms.assisted.known import GAMMA, KEY, UP, Chain, chain_model, each_gradient, episodes, linear, source

GRADIENT = {1.0: (-0.357329, 0.454658), 0.8: (-0.390840, 0.433756)}


@functools.cache
def paths(p):
    """Each of the chain's paths once, and its chance."""
    rollout = jax.device_get(episodes(source(Chain, p=p), chain_model(), 8000))
    state, action = rollout.view.observation[0].argmax(axis=-1) % 2, rollout.action[0][..., 0]
    _, chosen = np.unique(np.concatenate([state, action]), axis=1, return_index=True)
    chance = np.where(action, UP[state], 1 - UP[state]).prod(axis=0)
    chance = (chance * np.where(state[1:] == action[:-1], p, 1 - p).prod(axis=0))[chosen]
    assert chance.sum() == pytest.approx(1)
    return jax.tree.map(lambda array: array[:, chosen], rollout), chance


def on_the_chain(estimator, p=1.0, believed=1.0, gae_lambda=1.0):
    """The mean and the variance. The critic and the simulator take p to be `believed`."""
    rollout, chance = paths(p)
    found = each_gradient(estimator, chain_model(believed), rollout, source(Chain, p=believed), gae_lambda)
    gradients = found.network.head.weight[..., 1].reshape(-1, 4, 2).sum(axis=1)
    return chance @ gradients, chance @ np.sum((gradients - chance @ gradients) ** 2, axis=1)


@pytest.mark.parametrize(
    ("estimator", "variance"),
    [
        (sf.NoBaseline(), 2.080230),
        (sf.StateBaseline(centre=False), 0.575511),
        (sf.StateActionBaseline(), 0.405040),
        (sf.TrajectoryWise(window=1), 0.405040),
        (sf.TrajectoryWise(kappa=0.9), 0.099247),
    ],
)
def test_with_exact_models_each_is_unbiased_and_has_its_variance(estimator, variance):
    mean, found = on_the_chain(estimator)
    assert_allclose([*mean, found], [*GRADIENT[1.0], variance], atol=1e-5)


def test_with_exact_models_dr_pg_has_only_the_noise_of_its_own_rollouts():
    mean, variance = on_the_chain(sf.DoublyRobust(rollouts=1000, rollout_steps=4, rollout_decay=GAMMA))
    assert_allclose(mean, GRADIENT[1.0], atol=0.02)
    assert variance < 0.002


@pytest.mark.parametrize(
    ("estimator", "tolerance"),
    [
        (sf.TrajectoryWise(), 1e-5),
        (sf.TrajectoryWise(expectation="sampled", actions=2000), 0.02),
        (sf.DoublyRobust(rollouts=1000, rollout_steps=2), 0.02),
    ],
)
def test_wrong_models_add_no_bias(estimator, tolerance):
    assert_allclose(on_the_chain(estimator, p=0.8, believed=0.0)[0], GRADIENT[0.8], atol=tolerance)


def test_later_actions_are_taken_out_only_as_far_as_the_lambda_return_holds_them():
    mean, variance = on_the_chain(sf.TrajectoryWise(), gae_lambda=0.3)
    assert_allclose([*mean, variance], [*GRADIENT[1.0], 0.088541], atol=1e-5)


def test_the_sigmas_of_the_chain_and_of_a_time_that_nothing_reaches():
    copies, model = source(Chain, p=0.8).vectorised(1), chain_model()
    weights_only = jax.tree_util.Partial(lambda weight, x: x @ weight, model.actor.network.head.weight)
    model = eqx.tree_at(lambda own: own.actor.network.head, model, weights_only)
    measure = jax.jit(lambda time: measure_sigmas(copies, model, GAMMA, time, (4000, 5, 3), KEY))
    found, late = measure(1), measure(3)
    # Each state has a parameter for each of the two logits, which doubles every variance.
    assert_allclose(np.array(found.variances) / 2, (0.074984, 0.546643, 0.120664), rtol=0.1)
    assert (found.survivors, found.steps) == (4000, 4000 * (1 + 5 * 3 * 2))
    assert (late.survivors, *late.variances) == (0, 0, 0, 0)


SCALAR = {"a": 1, "b": 1, "c": 1, "r": 1, "noise_std": 0.0}
LQRS = {"scalar": (SCALAR, [[0.5]], (1.893861, -12.258065)), "noisy": ({}, [[1, 2]], (0.364750, 0.636850, -0.687242))}


def squares(space, *, key):
    return jax.tree_util.Partial(lambda x: jnp.concatenate([x, jnp.outer(x, x).ravel()]))


@functools.cache
def regulator(name):
    """The task, u ~ N(−Kx, 0.5²) with its exact V = −(xᵀPx + k), and episodes too long for their ends to matter."""
    kwargs, gain = LQRS[name][0], np.array(LQRS[name][1])
    env, real = LQR(**kwargs), source("surefoot/LQR", **kwargs, max_episode_steps=70)
    closed, p = env.a - env.b @ gain, 0 * env.a
    for _ in range(500):
        p = env.c + gain.T @ env.r @ gain + GAMMA * closed.T @ p @ closed
    k = (0.25 * np.trace(env.r + GAMMA * env.b.T @ p @ env.b) + GAMMA * env.noise_std**2 * np.trace(p)) / (1 - GAMMA)
    actor, critic = np.append(-gain, 0 * p)[:, None], np.append(0 * gain, -p)[:, None]
    model = linear(real, (actor, [0]), (critic, [-k]), encoder=squares)
    return real, model, episodes(real, model, 1000)


@functools.cache
def on_lqr(name, estimator):
    """Each episode's gradient in K and log σ."""
    real, model, rollout = regulator(name)
    found = each_gradient(estimator, model, rollout, real)
    return np.hstack([-found.network.head.weight[:, : len(LQRS[name][1][0]), 0], found.log_std])


QUADRATIC = sf.TrajectoryWise(expectation="quadratic")
LOOKING = sf.DoublyRobust(expectation="quadratic", rollouts=1, rollout_steps=3)


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("scalar", sf.StateBaseline(centre=False)),
        ("scalar", QUADRATIC),
        ("scalar", LOOKING),
        ("scalar", sf.TrajectoryWise(expectation="quadratic", style="now")),
        ("noisy", sf.TrajectoryWise(actions=4)),
        ("noisy", sf.StateActionBaseline(expectation="quadratic", style="diff")),
    ],
)
def test_the_lqr_gradient(name, estimator):
    gradients, exact = on_lqr(name, estimator), np.array(LQRS[name][2])
    spread = gradients.std(axis=0) / np.sqrt(len(gradients))
    assert (np.abs(gradients.mean(axis=0) - exact) < 4 * spread + 1e-3 * np.abs(exact)).all()


def test_an_exact_quadratic_leaves_a_small_share_of_the_noise():
    state, quadratic = (on_lqr("scalar", one).var(axis=0) for one in (sf.StateBaseline(centre=False), QUADRATIC))
    assert quadratic[0] < state[0] / 20
    assert quadratic[1] < 1e-6  # ∂Q/∂log σ is the same in every state.


P, K = 1.612903, 6.129032


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("next", (-5 - GAMMA * (P + K), 2 - 2 * GAMMA * P, -2)),
        ("next-gn", (-5 - GAMMA * (P + K), 2 - 2 * GAMMA * P, -2 - 2 * GAMMA * P)),
        ("diff", (-4 * P - K + 0.25, 2 - 2 * GAMMA * P, -2)),
        ("diff-gn", (-4 * P - K + 0.25 * (1 + GAMMA * P), 2 - 2 * GAMMA * P, -2 - 2 * GAMMA * P)),
        ("now", (-5 - GAMMA * K, 2 - 4 * GAMMA * P, -2)),
    ],
)
def test_each_styles_quadratic(style, expected):
    """At x = 2, where μ = −1 leads to x′ = 1."""
    real, model, _ = regulator("scalar")
    assert_allclose(expansion(model, real, style), expected, rtol=1e-5)


def expansion(model, real, style):
    expand = functools.partial(SimulatedQ(model, real.vectorised(1), GAMMA).expansion, style)
    return [term.item() for term in jax.jit(expand)((np.float32([2]),), np.float32([-1]), np.float32([0.25]), KEY)]


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (lambda u: (3 * u[0], True), (-3, 3, 0)),
        (lambda u: (jnp.log(u[0]), False), (0, 0, 0)),
        (lambda u: (-jnp.linalg.norm(u + 1), True), (0, 0, 0)),
    ],
    ids=["an ending", "not finite", "a kink"],
)
def test_nothing_is_valued_past_an_ending_and_a_quadratic_stays_finite(outcome, expected):
    class Odd(LQR):
        def outcome_of(self, observation, action, next_observation):
            return outcome(action)

    assert_allclose(expansion(regulator("scalar")[1], source(Odd, **SCALAR), "next-gn"), expected)
