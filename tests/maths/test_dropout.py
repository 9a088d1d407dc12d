import jax
import numpy as np
import pytest

from surefoot.maths.dropout import drop_actions, dropout


@pytest.mark.parametrize(
    ("rate", "expected"),
    [(0, [0.7, 0.2, 0.1]), (0.5, [0.4608, 0.3028, 0.2365]), (0.9, [0.3396, 0.3322, 0.3282]), (1, [1 / 3] * 3)],
)
def test_action_dropout_has_the_exact_frequencies_and_never_draws_padding(rate, expected):
    logits, allowed = np.tile(np.log([0.7, 0.2, 0.1, 5.0]), (200_000, 1)), np.arange(4) < 3
    chances = np.asarray(jax.nn.softmax(drop_actions(logits, allowed, rate, jax.random.key(0))), float)
    np.testing.assert_allclose(chances.mean(axis=0)[:3], expected, atol=0.003)
    assert not chances[:, 3].any()


@pytest.mark.parametrize("rate", [0.1, 0.7])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    dropped = np.asarray(dropout(np.ones(200_000), rate, jax.random.key(0)))
    assert np.mean(dropped == 0) == pytest.approx(rate, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_without_a_key_nothing_is_dropped():
    np.testing.assert_array_equal(dropout(np.ones(100), 0.9, None), 1)
