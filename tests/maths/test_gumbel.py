import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.maths.gumbel import Mixed, gumbel_softmax, straight_through

LOGITS, UNIFORM = np.log(np.float32([0.1, 0.2, 0.7])), np.float32([0.9, 0.5, 0.1])
NOISE = np.random.default_rng(0).normal(size=(20_000, 6)).astype(np.float32)
soft = jax.jit(gumbel_softmax)


@pytest.mark.parametrize(
    ("temperature", "expected"), [(1.0, [0.615647, 0.187160, 0.197193]), (0.5, [0.836811, 0.077338, 0.085851])]
)
def test_known_values(temperature, expected):
    np.testing.assert_allclose(soft(LOGITS, UNIFORM, temperature), expected, atol=2e-6)


def test_straight_through_is_one_hot_with_the_soft_gradient():
    def hard(logits):
        return straight_through(gumbel_softmax(logits, UNIFORM))

    value, slopes = jax.jit(lambda logits: (hard(logits), jax.jacobian(hard)(logits)))(LOGITS)
    np.testing.assert_array_equal(value, [1, 0, 0])
    np.testing.assert_allclose(slopes[0], [0.236626, -0.115225, -0.121401], atol=2e-6)


def test_draws_of_exactly_zero_and_one_are_finite():
    np.testing.assert_allclose(soft(LOGITS, np.float32([0, 1, 0.5]), 1.0), [0, 1, 0], atol=1e-4)


def mixed(rows):
    """A choice of four, whose likeliest is forbidden, between two numbers."""
    centre, allowed = np.float32([0.5, *LOGITS, 50, -2]), np.array([1, 1, 1, 1, 0, 1], bool)
    return Mixed(np.tile(centre, (rows, 1)), np.tile(allowed, (rows, 1)), ((1, 5),), 0.1)


def test_every_way_of_sampling_gives_allowed_one_hot_choices_at_their_own_rates():
    @jax.jit
    def sampled(own, noise):
        heated = (own.choosing(own.mode(), noise, temperature) for temperature in (0.1, 10.0))
        return own.shape_noise(noise), own.smoothed(noise, 0.2, 0.3), own.uniform(noise), *heated

    explored, smoothed, uniform, cold, hot = jax.device_get(sampled(mixed(len(NOISE)), NOISE))
    for action, rates in [(uniform, [1 / 3] * 3)] + [(own, np.exp(LOGITS)) for own in (explored, smoothed, cold, hot)]:
        assert set(np.unique(action[:, 1:5])) == {0, 1}
        assert not action[:, 4].any()
        np.testing.assert_allclose(action[:, 1:4].mean(axis=0), rates, atol=0.012)
    mode, noise = np.tanh([0.5, -2]), NOISE[:, ::5]
    np.testing.assert_allclose(explored[:, ::5], np.clip(mode + 0.1 * noise, -1, 1), atol=1e-6)
    np.testing.assert_allclose(smoothed[:, ::5], np.clip(mode + np.clip(0.2 * noise, -0.3, 0.3), -1, 1), atol=1e-6)


def test_the_mode_and_the_penalty_leave_out_what_is_forbidden():
    mode, penalty = jax.jit(lambda own: (own.mode(), own.regulariser()))(mixed(1))
    np.testing.assert_allclose(mode[0], [np.tanh(0.5), 0, 0, 1, 0, np.tanh(-2)], atol=1e-6)
    np.testing.assert_allclose(penalty, [1e-3 * np.mean(LOGITS**2)], rtol=1e-5)


def test_a_choice_goes_by_what_each_value_is_worth_even_where_the_critics_slope_points_away():
    def worth(action):
        """The second value is the best, yet at each one-hot action the slope favours the value that was taken."""
        return 5 * jnp.sum(action[:, :3] ** 2, axis=1) + action[:, 1] + 2 * action[:, 3]

    def gain(centre):
        mixed = Mixed(centre, jnp.ones((1, 4), bool), ((0, 3),), 0.0)
        return mixed.appraised(worth, mixed.choosing(mixed.mode(), jnp.zeros((1, 4)))).sum()

    value, gradient = jax.value_and_grad(gain)(jnp.array([[1.0, 0, 0, 0]]))
    soft, worths = jax.nn.softmax(jnp.array([1.0, 0, 0])), jnp.array([5.0, 6, 5])
    assert value == 5
    np.testing.assert_allclose(gradient[0], [*(soft * (worths - soft @ worths)), 2], atol=1e-5)
