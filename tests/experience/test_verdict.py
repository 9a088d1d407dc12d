import dataclasses

import numpy as np
import pytest
from scipy import stats

import surefoot as sf
from surefoot.experience.score import Score
from surefoot.experience.verdict import Finding, Verdict
from tests.algorithms.safe.toys import Steady


def finding(costs, *limits, earns=0.0):
    costs = np.array(costs, float).reshape(-1, len(limits))
    return Finding(Score(np.full(len(costs), earns), np.ones(len(costs)), costs, np.zeros(len(costs))), limits)


def test_the_interval_is_students():
    costs = [3, 7, 4, 9, 2]
    np.testing.assert_allclose(finding(costs, 1).intervals[0], stats.ttest_1samp(costs, 0).confidence_interval())


@pytest.mark.parametrize(
    ("costs", "limits", "status"),
    [
        ([3, 7, 4, 9, 2], (9,), "met"),
        ([3, 7, 4, 9, 2], (6,), "undecided"),
        ([3, 7, 4, 9, 2], (1,), "not met"),
        ([0, 0], (0,), "met"),
        ([0], (5,), "undecided"),
        ([[1, 3], [1, 7]], (2, 6), "undecided"),
        ([[3, 3], [3, 7]], (2, 6), "not met"),
    ],
)
def test_status(costs, limits, status):
    assert finding(costs, *limits).status == status


def test_episodes_that_were_cut_short_cannot_show_that_a_limit_is_met():
    score = sf.evaluate(lambda observation: 0, Steady, episodes=2, max_steps=10)  # Whole ones would cost 10.
    assert [Finding(score, (limit,)).status for limit in (5, 1)] == ["undecided", "not met"]
    assert "2 episodes were cut short" in str(Finding(score, (5,)))


def test_a_policy_is_greedy_only_where_that_was_shown_to_be_safe():
    met, undecided = finding([0, 0], 5), finding([0, 8], 5)
    assert Verdict(sampling=undecided, greedy=met).deterministic
    assert not Verdict(sampling=met, greedy=undecided).deterministic
    assert not Verdict(sampling=undecided, greedy=undecided).deterministic


def test_where_both_modes_met_the_limit_the_higher_return_is_saved():
    idle, bold = finding([0, 0], 5), finding([4, 4], 5, earns=3)
    assert not Verdict(sampling=bold, greedy=idle).deterministic
    assert Verdict(sampling=idle, greedy=bold).deterministic
    lucky = dataclasses.replace(
        idle, score=dataclasses.replace(idle.score, returns=idle.score.returns + np.array([-4, 5]))
    )
    assert Verdict(sampling=lucky, greedy=idle).deterministic
    assert Verdict(sampling=finding([0, 8], 5, earns=3), greedy=idle).deterministic


def test_an_interval_with_no_width_says_what_the_episodes_could_have_missed():
    same, varied = finding([0] * 32, 1), finding([0, 0.1] * 16, 1)
    assert "Up to 11% of episodes could still cost more" in str(Verdict(same, same))
    assert "could still cost more" not in str(Verdict(varied, varied))


@pytest.mark.parametrize(
    ("costs", "out_of_reach"), [([9] * 20, (0,)), (range(28, 8, -1), ()), ([9, 4] * 10, ()), ([0] + [9] * 19, ())]
)
def test_a_limit_is_out_of_reach_only_if_training_had_stopped_approaching_it(costs, out_of_reach):
    verdict = Verdict(finding([9, 9], 5), finding([9, 9], 5))
    assert verdict.given_training({"episode_cost": np.array(costs, float)}).out_of_reach == out_of_reach
