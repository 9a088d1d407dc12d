import jax
import jax.numpy as jnp
import numpy as np

from surefoot.maths.lbfgs import minimise_with_rollback
from tests.maths.problems import close, identical

TARGETS = np.array([1.0, 3, 2, 5])
START = np.array([0.1, -1 / 3])


@jax.jit
def fit_line(targets, start=START, iterations=20):
    def loss(line):
        return jnp.mean((line[0] + line[1] * np.arange(4) - targets) ** 2)

    return minimise_with_rollback(loss, start, iterations=iterations)


def test_a_line_is_fitted_and_its_final_loss_reported():
    best = fit_line(TARGETS, START, 20)
    close([*best.params, best.loss], [1.1, 1.1, 0.675], 1e-8)
    assert (best.accepted, best.rollbacks) == (True, 0)


def test_iterations_are_capped():
    assert fit_line(TARGETS, START, 1).loss > 0.7


def test_a_perfect_fit_is_left_alone():
    best = fit_line(np.zeros(4), np.zeros(2), 20)
    close([*best.params, best.loss, best.rollbacks], 0, 0)


def test_a_target_that_is_not_finite_leaves_the_parameters_bit_for_bit():
    for bad in (np.nan, np.inf):
        best = fit_line(np.array([1, bad, 2, 5]), START, 20)
        assert identical(best.params, START)
        assert (best.accepted, best.rollbacks) == (False, 10)


def test_a_bad_end_is_rolled_back_and_tried_afresh_with_shorter_steps(monkeypatch):
    class Overshooting:
        """Steps 8 times too far, and further still if it has stepped before."""

        def init(self, params):
            return jnp.zeros(())

        def update(self, gradient, history, point, **_):
            return -(8 + history) * gradient, history + 100

    monkeypatch.setattr("optax.lbfgs", Overshooting)

    @jax.jit
    def minimise(far_away):
        return minimise_with_rollback(lambda x: jnp.where(x[0] < -0.5, far_away, x @ x / 2), jnp.ones(1), iterations=1)

    for far_away in (1e6, np.nan, np.inf, -np.inf):
        best = minimise(far_away)
        assert (best.accepted, best.rollbacks, best.params[0]) == (True, 3, 0)
