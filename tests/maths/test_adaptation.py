"""Meta-gradients of problems that are small enough to work by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.maths.adaptation import GradientStep, NaturalStep, adapt, meta_gradient
from surefoot.maths.average import Average
from surefoot.maths.distributions import Categorical, Gaussian
from tests.maths.problems import close

A, B, START = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([1.0, 0.0]), np.array([1.0, -1.0])
BOWL = GradientStep(lambda params: params @ A @ params / 2 - B @ params)
ODDS = np.log([3.0])
PULLS, ADVANTAGES = np.array([[1], [1], [1], [0]]), np.array([1.0, 1.0, 1.0, 0.0])


def distance(params):
    return jnp.sum((params - np.array([0.0, 1.0])) ** 2) / 2


def worked(steps, params, rate, outer_loss, kind):
    """θ_K, the gradients in θ_0 and in the rate, and the residual."""

    def both(params, rate):
        return adapt(steps, params, rate).params[-1], *meta_gradient(steps, params, rate, outer_loss, kind)

    return jax.device_get(jax.jit(both)(params, rate))


@pytest.mark.parametrize("kind", ["automatic", "explicit", "first-order"])
@pytest.mark.parametrize(
    ("count", "adapted", "first_order", "full"),
    [(1, [1, -0.8], [1, -1.8], [0.98, -1.36]), (2, [0.98, -0.66], [0.98, -1.66], [0.886, -0.977])],
)
def test_the_meta_gradient_of_a_quadratic(kind, count, adapted, first_order, full):
    end, gradient, _, _ = worked([BOWL] * count, START, 0.1, distance, kind)
    close(end, adapted)
    close(gradient, first_order if kind == "first-order" else full)


@pytest.mark.parametrize("kind", ["automatic", "explicit"])
def test_a_rate_of_zero_leaves_the_plain_outer_gradient(kind):
    _, gradient, by_rate, _ = worked([BOWL], START, 0.0, distance, kind)
    close(gradient, [1, -2], 0)
    close(by_rate, -gradient @ (A @ START - B))


@pytest.mark.parametrize("kind", ["automatic", "explicit"])
def test_unlike_steps_with_a_rate_for_each_parameter_are_pulled_back_in_reverse(kind):
    rate = np.array([0.1, 0.3])

    def loss(params, rate):
        params = params - rate * (A @ params - B)
        params = params - rate * params**3
        return np.sum((params - [0, 1]) ** 2) / 2

    steps = [BOWL, GradientStep(lambda params: jnp.sum(params**4) / 4)]
    _, gradient, by_rate, _ = worked(steps, START, rate, distance, kind)
    nudges = 1e-6 * np.eye(2)
    close(gradient, [(loss(START + nudge, rate) - loss(START - nudge, rate)) / 2e-6 for nudge in nudges])
    close(by_rate, [(loss(START, rate + nudge) - loss(START, rate - nudge)) / 2e-6 for nudge in nudges])


def arms(params):
    """Arm 1 has the chance sigmoid(θ), in each of four pulls."""
    return Categorical(jnp.broadcast_to(jnp.concatenate([jnp.zeros(1), params]), (4, 1, 2)))


def likelihood(params):
    return -jnp.mean(arms(params).log_prob(PULLS) * ADVANTAGES)


def ratio(params):
    return -jnp.mean(jnp.exp(arms(params).log_prob(PULLS) - arms(ODDS).log_prob(PULLS)) * ADVANTAGES)


def regret(params):
    return -jax.nn.sigmoid(params[0])


@pytest.mark.parametrize(
    ("loss", "kind", "expected"),
    [
        (likelihood, "first-order", -0.178624),
        (likelihood, "automatic", -0.166064),
        (likelihood, "explicit", -0.166064),
        (ratio, "automatic", -0.170251),
        (ratio, "explicit", -0.170251),
    ],
)
def test_two_arms_adapt_alike_under_both_losses_but_have_different_meta_gradients(loss, kind, expected):
    end, gradient, _, _ = worked([GradientStep(loss)], ODDS, 0.5, regret, kind)
    close(end, 1.192362)
    close(gradient, expected)


@pytest.mark.parametrize(
    ("kind", "expected"), [("first-order", -0.142250), ("explicit", -0.135582), ("implicit", -0.140541)]
)
def test_a_natural_step_on_two_arms(kind, expected):
    step = NaturalStep(ratio, arms, Average(np.ones(4)), damping=0.01, cg_steps=3)
    end, gradient, by_rate, _ = worked([step], ODDS, 0.5, regret, kind)
    close(end, 1.573296)
    close(gradient, expected)
    close(by_rate, -0.142250 * 0.949367)


def test_the_fisher_matrix_of_a_log_deviation_is_constant_and_adds_no_term():
    def spread(params):
        return Gaussian(jnp.zeros((1, 1)), params[None])

    step = NaturalStep(lambda params: params[0] ** 3 / 3, spread, Average(np.ones(1)), damping=0.5, cg_steps=3)
    end, gradient, _, _ = worked([step], np.array([0.7]), 0.1, jnp.sum, "implicit")
    close(end, 0.7 - 0.1 * 0.7**2 / 2.5)
    close(gradient, 1 - 0.1 * 2 * 0.7 / 2.5)


def test_the_residual_is_that_of_the_worst_solve():
    def means(params):
        return Gaussian((params * np.array([1.0, 2.0, 3.0]))[None], jnp.zeros((1, 3)))

    rough, exact = (NaturalStep(jnp.sum, means, Average(np.ones(1)), damping=0.0, cg_steps=count) for count in (1, 2))
    fisher, target = np.array([1.0, 4.0, 9.0]), np.ones(3)
    basis = np.stack([target, fisher * target], axis=1)
    after_two_iterations = basis @ np.linalg.solve(basis.T * fisher @ basis, basis.T @ target)
    residual = worked([exact, rough], np.zeros(3), 0.1, jnp.sum, "implicit")[3]
    close(residual, np.linalg.norm(fisher * after_two_iterations - target) / np.sqrt(3))
