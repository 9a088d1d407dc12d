import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.maths.line_search import acceptable, backtrack
from tests.maths.problems import NATURAL_STEP, close, identical, quadratic

RULES = "kl", "strict_kl", "ratio", "guarded_ratio"
START = np.array([0.1, -1 / 3])


@pytest.mark.parametrize(
    ("gain", "kl", "passes"),
    [
        (1.0, 0.5, set(RULES)),
        (1.0, 1.0, {"kl", "ratio", "guarded_ratio"}),
        (1.0, 1.49, {"ratio", "guarded_ratio"}),
        (1.0, 1.5, {"ratio"}),
        (0.1, 0.5, {"kl", "strict_kl"}),
        (0.0, 0.5, {"kl"}),
        (-1e-9, 0.5, set()),
        (np.nan, 0.5, set()),
    ],
)
def test_the_edges_of_each_rule(gain, kl, passes):
    assert {rule for rule in RULES if acceptable(rule, gain=gain, expected_gain=1.0, kl=kl, max_kl=1.0)} == passes


@pytest.mark.parametrize("rule", RULES)
def test_a_failed_search_returns_the_old_parameters_bit_for_bit(rule):
    @jax.jit
    def search(step, added_gain, added_kl):
        def measure(candidate):
            gain, kl = quadratic(params=START).measure(candidate)
            return gain + added_gain, kl + added_kl

        return quadratic(params=START, measure=measure).search(step, rule)

    assert search(NATURAL_STEP, 0.0, 0.0).accepted
    spoiled = [(NATURAL_STEP, *added) for added in [(np.nan, 0.0), (np.inf, 0.0), (0.0, np.nan), (0.0, -np.inf)]]
    for case in [*spoiled, *((factor * NATURAL_STEP, 0.0, 0.0) for factor in (-1, 0, np.nan, np.inf))]:
        result = search(*case)
        assert not result.accepted
        assert identical(result.params, START)
        close(result.measured, 0, 0)


def test_the_expected_gain_shrinks_with_the_step():
    # The gain t − 16t² is over a tenth of t from t = 1/32 on, and never a tenth of the full step's 1.
    problem = quadratic(gradient=[1.0, 0.0], measure=lambda at: (at[0] - 16 * at[0] ** 2, at[0] * 0))
    result = problem.search(np.array([1.0, 0.0]), "ratio", shrink=0.5)
    assert (result.accepted, result.backtracks) == (True, 5)


@pytest.mark.parametrize(("tries", "expected"), [(3, (True, 2, 0.5)), (2, (False, 2, 0.0))])
def test_tries_start_at_first_and_are_counted(tries, expected):
    result = backtrack(jnp.zeros(1), jnp.ones(1), jnp.sum, lambda at, _: at < 0.6, first=2.0, shrink=0.5, tries=tries)
    assert (result.accepted, result.backtracks, result.params[0]) == expected
