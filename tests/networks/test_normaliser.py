import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from surefoot.envs.spaces import Space
from surefoot.maths.average import Average
from surefoot.networks.normaliser import Normaliser


def test_boxes_are_standardised_by_their_valid_rows_and_other_leaves_are_left():
    space = Space.of(spaces.Tuple([spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(5)]), "observation")
    numbers = np.float32(np.random.default_rng(0).normal([1000, 0, 0.7], [100, 1e-4, 0], (200, 3)))
    valid = np.arange(200) % 4 > 0
    seen = jnp.where(valid[:, None], numbers, 1e6), jnp.arange(200) % 5
    standard, choices = Normaliser.make(space).including(seen, Average(valid))(seen)
    np.testing.assert_allclose(standard[valid].mean(axis=0), 0, atol=1e-3)
    np.testing.assert_allclose(standard[valid].std(axis=0), [1, 1, 0], atol=1e-3)
    assert np.all(standard[~valid] == 10)
    assert np.array_equal(choices, seen[1])


def test_an_entry_that_varies_less_than_the_least_spread_is_only_centred():
    space = Space.of(spaces.Box(-np.inf, np.inf, (2,)), "observation")
    seen = (jnp.array([[10.0, 0.9], [-10.0, 1.1]]),)
    normaliser = Normaliser.make(space, least_spread=1.0).including(seen, Average(jnp.ones(2, bool)))
    np.testing.assert_allclose(normaliser(seen)[0], [[1, -0.1], [-1, 0.1]], atol=1e-5)


def test_a_large_image_stays_bytes_and_each_channel_is_stretched():
    space = Space.of(spaces.Box(0, 255, (64, 64, 2), np.uint8), "observation")
    images = np.random.default_rng(0).integers([0, 200], [6, 202], (3, 64, 64, 2), np.uint8)
    (seen,) = Normaliser.make(space).including((images,), Average(np.ones(3)))((images,))
    assert seen.dtype == np.uint8
    np.testing.assert_array_equal(seen, (images - [0, 200]) * [51, 255])
