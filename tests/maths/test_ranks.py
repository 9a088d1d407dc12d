import numpy as np
import pytest

from surefoot.maths.ranks import credit, standing

NONE = np.zeros(0, int)


def earned(scores, answer, others=NONE, ties="expected"):
    return credit(*np.array([standing(np.array(scores, float), answer, others)], float).T, ties)[0]


@pytest.mark.parametrize(
    ("ties", "expected"),
    [
        ("expected", [0.361111, 0, 2 / 3, 1]),
        ("optimistic", [1 / 2, 0, 1, 1]),
        ("middle", [1 / 3, 0, 1, 1]),
        ("pessimistic", [1 / 4, 0, 0, 1]),
    ],
)
def test_one_rival_above_and_two_tied(ties, expected):
    np.testing.assert_allclose(earned([5, 2, 2, 2, 1], 2, ties=ties), expected, atol=1e-6)
    np.testing.assert_array_equal(earned([5, -np.inf, -np.inf], 2, ties=ties), 0)


def test_expected_is_the_mean_over_the_tied_places():
    above, tied = np.array([(above, tied) for above in range(12) for tied in range(12)], float).T
    places = [np.arange(first + 1, first + more + 2) for first, more in zip(above, tied, strict=True)]
    expected = [[np.mean(1 / own), *(np.mean(own <= cut) for cut in (1, 3, 10))] for own in places]
    np.testing.assert_allclose(credit(above, tied), expected)


def test_a_constant_score_earns_only_chance_whatever_the_answers_number():
    for answer in (0, 99):
        np.testing.assert_allclose(earned([0] * 100, answer), [np.mean(1 / np.arange(1, 101)), 0.01, 0.03, 0.1])


@pytest.mark.parametrize("others", [[0, 2], [0, 2, 3], [0, 0, 2, 3, 3]])
def test_other_true_answers_are_no_rivals_though_scores_are_negative(others):
    assert standing(np.array([-1.0, -2, -3, -3, -3, -4]), 3, np.array(others)) == (1, 1)
