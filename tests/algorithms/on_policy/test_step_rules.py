"""The six rules on a problem with H = [[2, 0.5], [0.5, 1]], g = (1, 1) and δ = 0.01."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from tests.maths.problems import NATURAL_STEP, G, H, close, identical, quadratic

START = np.array([0.1, -1 / 3])
EXPLICIT = sf.ExplicitFisher(damping=1e-12)


@eqx.filter_jit
def _step(rule, state, key, problem):
    return rule.step(quadratic(**problem), state, key)


def step(rule, state=None, **given):
    """The change in the parameters, the rule's state and its report."""
    problem = {"gradient": G, "params": START, "fisher": H, "max_kl": 0.01, "decay": 1.0} | given
    state = rule.init(START) if state is None else state
    params, state, values = _step(rule, state, jax.random.key(0), jax.tree.map(np.asarray, problem))
    return np.asarray(params) - START, state, values


@pytest.mark.parametrize("rule", [sf.NaturalGradient(), EXPLICIT], ids=["natural", "explicit"])
@pytest.mark.parametrize("scale", [1.0, 1e-6, 1e6])
def test_the_natural_step(rule, scale):
    change, _, values = step(rule, gradient=scale * G)
    close(change, NATURAL_STEP)
    assert values["accepted"]


def test_a_fixed_rate_ignores_the_limit_and_follows_the_schedule():
    close(step(sf.NaturalGradient(learning_rate=0.7), max_kl=1e-9, decay=0.5)[0], [0.1, 0.3], 1e-12)


def test_a_long_first_step_passes_only_where_the_model_overstates_the_kl():
    rule = sf.TrustRegion(accept="strict_kl", first_step=2, shrink=0.4)
    change, _, values = step(rule)
    close(change, 0.8 * NATURAL_STEP)
    close([values[name] for name in ("backtracks", "kl", "gain", "cg_residual")], [1, 0.0064, 0.8 * 0.151186, 0])
    overstated = quadratic(measure=lambda at: (G @ at, at @ H @ at / 10))
    close(jax.jit(lambda: rule.step(overstated, None, None)[0])(), 2 * NATURAL_STEP, 2e-6)


def test_the_plain_ratio_rule_does_not_bound_the_kl_and_the_guarded_one_does():
    close(step(sf.TrustRegion(accept="ratio", first_step=4, shrink=0.5))[2]["kl"], 0.16)
    close(step(sf.TrustRegion(accept="guarded_ratio", first_step=4, shrink=0.5))[2]["kl"], 0.01)


@pytest.mark.parametrize(
    "rule",
    [
        sf.TrustRegion(),
        sf.NaturalGradient(),
        sf.NaturalGradient(learning_rate=0.7),
        sf.AdamDirection(),
        EXPLICIT,
        sf.NormalisedGradient(),
    ],
    ids=["trust region", "natural", "fixed rate", "adam", "explicit", "normalised"],
)
def test_with_no_usable_direction_the_step_is_skipped_and_reported(rule):
    cases = [{"gradient": 0 * G}, {"gradient": np.nan * G}, {"fisher": np.nan * H}]
    for case in cases if isinstance(rule, sf.NormalisedGradient) else [*cases, {"fisher": -H}]:
        change, _, values = step(rule, **case)
        close(change, 0, 0)
        assert not values["accepted"]


def test_the_normalised_gradient_halves_until_it_is_inside():
    change, _, values = step(sf.NormalisedGradient(), gradient=50 * G, max_kl=1e-3)
    close(change, G / np.sqrt(2) / 32)
    close([values["backtracks"], values["kl"]], [5, 0.000977])


def test_a_sharp_policy_rejects_every_normalised_step_and_says_so():
    change, _, values = step(sf.NormalisedGradient(), fisher=1e6 * H)
    close([*change, values["accepted"], values["backtracks"]], [0, 0, 0, 10], 0)


def test_adams_first_direction_is_the_sign_of_the_gradient():
    change, _, values = step(sf.AdamDirection())
    assert values["backtracks"] <= 1  # The first try has a KL of exactly δ, so rounding decides.
    close(np.array([*change, values["gain"]]) * 1.5 ** values["backtracks"], [0.070711, 0.070711, 0.141421])
    change, _, _ = step(sf.AdamDirection(), gradient=np.array([9.0, -0.5]))
    assert change[0] > 0
    close(change[1], -change[0])


def test_adam_refuses_to_go_downhill_but_its_moments_move_on():
    _, opt_state, _ = step(sf.AdamDirection())
    change, opt_state, values = step(sf.AdamDirection(), opt_state, gradient=-0.1 * G)
    close([*change, values["accepted"], opt_state.count], [0, 0, 0, 2], 0)
    close(opt_state.mu, 0.08)


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_sgd_on_the_explicit_step(nesterov):
    rule = sf.ExplicitFisher(
        multiplier=2, learning_rate=0.3, momentum=0.5, dampening=0.2, weight_decay=0.1, nesterov=nesterov
    )
    x = np.linalg.solve(H + 1e-4 * np.eye(2), G)
    direction, state = 2 * np.sqrt(0.02 / (G @ x)) * x - 0.1 * START, None
    for velocity in (direction, 1.3 * direction, 1.45 * direction):
        change, state, _ = step(rule, state)
        close(change, 0.3 * (direction + 0.5 * velocity if nesterov else velocity), 1e-12)
    change, after, _ = step(rule, state, gradient=0 * G)
    assert identical(after, state) and not change.any()
    close(step(rule, max_kl=0.01 / 4, decay=1 / 4)[0], step(rule)[0] / 2, 1e-12)


def test_an_explicit_fisher_needs_scores():
    with pytest.raises(sf.SurefootError, match="scores of sampled actions"):
        EXPLICIT.step(quadratic(explicit_fisher=None), EXPLICIT.init(START), None)


def test_hessian_noise_is_shaped_by_the_hessian_of_the_loss():
    rule, keys = sf.HessianNoise(learning_rate=0.1, noise_std=0.5), jax.random.split(jax.random.key(0), 20_000)

    @jax.jit
    @jax.vmap
    def added(key):
        params, _, _ = rule.step(quadratic(-H @ START, START, damping=0.1), rule.init(START), key)
        return params - (START - 0.1 * H @ START), 0.5 * jax.random.normal(key, (2,), jnp.float64)

    noise, drawn = map(np.asarray, added(keys))
    close(noise, 0.1 * drawn @ (H + 0.1 * np.eye(2)), 1e-12)
    close(np.cov(noise.T), [[0.01165, 0.004], [0.004, 0.00365]], 3e-4)


def test_without_noise_it_is_momentum_sgd():
    rule, direction = sf.HessianNoise(noise_std=0, learning_rate=0.1, momentum=0.9, weight_decay=0.5), G - 0.5 * START
    change, state, _ = step(rule)
    close(change, 0.1 * direction, 1e-12)
    close(step(rule, state, decay=0.5)[0], 0.05 * 1.9 * direction, 1e-12)
