import jax
import numpy as np
import pytest

from surefoot.maths.returns import gae
from tests.maths.problems import close

REWARD, VALUE, NEXT_VALUE = np.array([[1, 2, 3, 4], [0.5, 1, 1.5, 2], [1, 10, 2, 3]])
SECOND, NEVER = np.arange(4) == 1, np.zeros(4, bool)
advantages = jax.jit(gae)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (SECOND, NEVER, [2.12, 1, 6.684, 4.7]),
        (NEVER, SECOND, [8.6, 10, 6.684, 4.7]),
        (SECOND, SECOND, [2.12, 1, 6.684, 4.7]),
    ],
    ids=["termination drops the bootstrap", "truncation keeps it", "termination wins"],
)
def test_episode_ends(terminated, truncated, expected):
    close(advantages(REWARD, VALUE, NEXT_VALUE, terminated, truncated, gamma=0.9, gae_lambda=0.8), expected, 1e-12)


def test_lambda_zero_gives_the_one_step_error():
    found = advantages(REWARD, VALUE, NEXT_VALUE, NEVER, NEVER, gamma=0.9, gae_lambda=0.0)
    close(found, REWARD + 0.9 * NEXT_VALUE - VALUE, 1e-12)


def test_lambda_one_gives_the_return_with_a_discounted_bootstrap_at_the_cut():
    found = advantages(REWARD, VALUE, np.append(VALUE[1:], 3), NEVER, NEVER, gamma=0.9, gae_lambda=1.0)
    returns = [np.polyval(np.append(REWARD[t:], 3)[::-1], 0.9) for t in range(4)]
    close(found, returns - VALUE, 1e-12)


def test_a_terminal_successor_is_never_read():
    found = advantages(REWARD, VALUE, np.where(SECOND, np.nan, NEXT_VALUE), SECOND, NEVER, gamma=0.9, gae_lambda=0.8)
    close(found, [2.12, 1, 6.684, 4.7])


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        gae(REWARD, VALUE[:, None], NEXT_VALUE, NEVER, NEVER, gamma=0.9, gae_lambda=0.8)
