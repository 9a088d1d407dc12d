import jax
import numpy as np
import pytest

from surefoot.maths.bounded import Jittered, Squashed


def squashed(centre, std):
    return Squashed(np.float32(centre), np.log(np.float32(std)))


@pytest.mark.parametrize(
    ("centre", "std", "noise", "action", "log_prob"),
    [(0, 1, 0, 0, -0.918939), (0.5, 0.5, 1, 0.761594, 0.141770), (10, 1, 0, 1, 17.694767), (-10, 1, 0, -1, 17.694767)],
)
def test_a_squashed_sample_has_its_known_density_even_where_tanh_saturates(centre, std, noise, action, log_prob):
    distribution, noise = squashed([centre], [std]), np.float32([noise])
    assert distribution.shape_noise(noise)[0] == pytest.approx(action, abs=1e-6)
    assert distribution.log_prob(noise) == pytest.approx(log_prob, abs=1e-5)


def test_the_entries_of_an_action_add_their_log_densities():
    assert squashed([0, 0.5], [1, 0.5]).log_prob(np.float32([0, 1])) == pytest.approx(-0.918939 + 0.141770, abs=1e-5)


@pytest.mark.parametrize(("std", "entropy"), [(1, 0.6698), (0.875, 0.6836)])
def test_the_entropy_of_a_squashed_gaussian(std, entropy):
    noise, weight = np.polynomial.hermite_e.hermegauss(60)
    log_prob = np.asarray(squashed([0], [std]).log_prob(np.float32(noise)[:, None]))
    assert -np.average(log_prob, weights=weight) == pytest.approx(entropy, abs=1e-4)


def test_gradients_pass_through_a_sample():
    gradient = jax.grad(lambda at: at.shape_noise(np.float32([1]))[0])(squashed([0.5], [0.5]))
    slope = 1 - np.tanh(1) ** 2
    np.testing.assert_allclose([gradient.centre[0], gradient.log_std[0]], [slope, 0.5 * slope], rtol=1e-5)


def test_the_greedy_action_is_the_tanh_of_the_centre():
    assert squashed([1], [3]).mode()[0] == pytest.approx(0.761594, abs=1e-6)


def test_jitter_is_added_after_the_tanh_and_then_clipped():
    action = Jittered(np.float32([1, 1, -1]), 0.4).shape_noise(np.float32([-1, 1, -1]))
    np.testing.assert_allclose(action, [0.361594, 1, -1], atol=1e-6)


def test_each_row_and_entry_has_noise_of_its_own():
    assert len(np.unique(Jittered(np.zeros((3, 2), np.float32), 0.1).sample(jax.random.key(0)))) == 6
