"""The two public functions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.maths.conjugate_gradient import conjugate_gradient
from surefoot.maths.distributions import Gaussian
from surefoot.maths.fisher import hessian_product
from tests.maths.problems import CHANCES, NATURAL_STEP, G, H, bandit_kl, bandit_return, close, identical

LOGITS = np.log(CHANCES)


@jax.jit
def natural(gradient, matrix=H, damping=0.0):
    return sf.natural_gradient_step(gradient, lambda v: matrix @ v, max_kl=0.01, damping=damping)


@pytest.mark.parametrize("scale", [1.0, 1e-9, 1e9])
def test_the_natural_step_has_the_model_kl_whatever_the_scale_of_the_gradient(scale):
    step = np.asarray(natural(scale * G))
    close(step, NATURAL_STEP)
    close([step @ H @ step / 2, G @ step], [0.01, 0.151186])


def test_damping_is_added_once_and_counts_towards_the_limit():
    step, x = np.asarray(natural(G, H, 0.1)), np.array([0.291262, 0.776699])
    close(step, np.sqrt(0.02 / (G @ x)) * x)
    assert step @ H @ step / 2 < 0.0095


def test_a_flat_direction_with_no_gradient_gets_no_step():
    close(natural(np.array([1.0, 0.0]), np.diag([1.0, 1e-12])), [np.sqrt(0.02), 0], 1e-15)


@pytest.mark.parametrize(
    ("gradient", "matrix"), [(0 * G, H), (np.nan * G, H), (G, -H), (G, np.nan * H), (G, np.inf * H)]
)
def test_a_failed_solve_gives_no_step(gradient, matrix):
    close(natural(gradient, matrix), 0, 0)


def test_the_natural_gradient_of_a_bandit_is_its_payouts():
    @jax.jit
    def solve(logits):
        gradient = jax.grad(bandit_return)(logits)
        return gradient, conjugate_gradient(hessian_product(bandit_kl, logits), gradient, steps=10).x

    gradient, x = solve(LOGITS)
    close(x, [0, -1, 1], 1e-9)
    close(gradient @ x, 0.76, 1e-9)


def test_the_trust_region_step_on_a_bandit():
    result = jax.jit(partial(sf.trust_region_step, bandit_return, bandit_kl, max_kl=0.01, damping=0.0))(LOGITS)
    gain, kl = result.measured
    assert (result.accepted, result.backtracks) == (True, 0)
    close([kl, gain, gain / ((result.params - LOGITS) @ np.array([-0.04, -0.36, 0.4]))], [0.009787, 0.119215, 0.966959])


@pytest.mark.parametrize(
    ("accept", "backtracks", "kl"), [("kl", 1, 0.006755), ("ratio", 0, 0.010701), ("guarded_ratio", 0, 0.010701)]
)
def test_a_narrowing_gaussian_overshoots_the_model_kl(accept, backtracks, kl):
    def divergence(log_std):
        return Gaussian(np.zeros(1), np.zeros(1)).kl(Gaussian(np.zeros(1), log_std))

    result = jax.jit(partial(sf.trust_region_step, lambda x: -x[0], divergence, damping=0.0, accept=accept))(
        np.zeros(1)
    )
    assert result.backtracks == backtracks
    close([result.params[0], result.measured[1]], [-0.1 * 0.8**backtracks, kl])


def test_a_flat_or_nan_objective_is_a_flag_and_not_an_error():
    step = jax.jit(lambda factor: sf.trust_region_step(lambda x: factor * bandit_return(x), bandit_kl, LOGITS))
    for factor in (0.0, np.nan):
        assert not step(factor).accepted
        assert identical(step(factor).params, LOGITS)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"params": {"weight": LOGITS}}, "params must be one flat array of floats, but it is a dict.*ravel_pytree"),
        ({"params": np.zeros((1, 3))}, r"shape \(1, 3\)"),
        ({"params": np.zeros(3, int)}, "but it is int"),
        ({"accept": "strict"}, "Did you mean 'strict_kl'"),
        ({"max_kl": -0.01}, "max_kl must be above 0"),
        ({"damping": -1}, "damping must be at least 0"),
        ({"cg_steps": 0}, "cg_steps must be at least 1"),
        ({"first": 0}, "first must be above 0"),
        ({"shrink": 1.5}, "shrink must be between 0 and 1"),
        ({"tries": 0}, "tries must be at least 1"),
    ],
)
def test_bad_arguments_are_named(given, message):
    with pytest.raises(sf.SurefootError, match=message):
        jax.eval_shape(lambda: sf.trust_region_step(jnp.sum, lambda x: x @ x, **{"params": LOGITS} | given))
