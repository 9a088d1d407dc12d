import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.maths.average import Average
from surefoot.maths.distributions import Categorical, Gaussian, Joint
from surefoot.maths.fisher import gauss_newton_product, hessian_product
from tests.maths.problems import CHANCES, close


def test_gaussian_kl_has_the_old_policy_first():
    narrow, wide = Gaussian(np.zeros(1), np.zeros(1)), Gaussian(np.ones(1), np.log([2.0]))
    close([narrow.kl(wide), wide.kl(narrow), wide.kl(wide)], [0.443147, 1.306853, 0])


def test_log_probabilities_and_entropies_sum_over_entries_and_parts():
    mean, std, number = np.array([[0.5, -1], [2, 0.3], [1, 0]])
    joint = Joint((Gaussian(mean, np.log(std)), Categorical(np.log([CHANCES, CHANCES[::-1]]) + 7)))
    log_prob, entropy = jax.jit(lambda: (joint.log_prob((number, np.array([1, 0]))), joint.entropy()))()
    density = np.exp(-(((number - mean) / std) ** 2) / 2) / (std * np.sqrt(2 * np.pi))
    close(log_prob, np.log(density.prod() * 0.3 * 0.5), 1e-12)
    close(entropy, np.log(std * np.sqrt(2 * np.pi * np.e)).sum() - 2 * CHANCES @ np.log(CHANCES), 1e-12)


def test_samples_follow_the_distribution_and_its_mask():
    count = 20_000
    gaussian = Gaussian(np.full((count, 1), 3.0), np.full((count, 1), np.log(0.5)))
    choice = Categorical.masked(np.tile(np.append(np.log(CHANCES), 50), (count, 1, 1)), np.arange(4) < 3)
    numbers, choices = map(np.ravel, jax.jit(Joint.sample)(Joint((gaussian, choice)), jax.random.key(0)))
    close([numbers.mean(), numbers.std(), np.corrcoef(numbers, choices)[0, 1]], [3, 0.5, 0], 0.03)
    close(np.bincount(choices) / count, CHANCES, 0.015)


@pytest.mark.parametrize("allowed", [[True, False, True], [False] * 3])
def test_masks_leave_everything_finite_in_float32(allowed):
    def everything(logits):
        old, new = (Categorical.masked(row[None], np.array(allowed)) for row in (jnp.zeros(3), logits))
        return old.kl(new) + new.entropy() + new.log_prob(np.array([0]))

    with jax.enable_x64(False):
        value, gradient = jax.jit(jax.value_and_grad(everything))(np.float32([90, 200, -90]))
    assert np.isfinite([value, *gradient]).all()
    assert gradient[1] == 0


def test_both_fisher_products_of_a_linear_gaussian():
    states = np.array([[-1.0], [0.0], [2.0]])

    def policy(params):
        return Gaussian(params[0] * states + params[1], jnp.broadcast_to(params[2], states.shape))

    @jax.jit
    def matrices(params):
        old = policy(params)
        products = (
            gauss_newton_product(policy, params, Average(np.ones(3, bool))),
            hessian_product(lambda new: old.kl(policy(new)).mean(), params),
        )
        return [jax.vmap(product)(jnp.eye(3)) for product in products]

    for matrix in matrices(np.array([0.3, -0.2, np.log(0.5)])):
        close(matrix, [[20 / 3, 4 / 3, 0], [4 / 3, 4, 0], [0, 0, 2]], 1e-12)
