import dataclasses

import numpy as np
import pytest
from scipy import stats

import surefoot as sf
from surefoot.evaluation.judging import Budget, settled, verdict_on
from surefoot.experience.score import Score
from surefoot.experience.verdict import Evidence, Finding, Verdict
from surefoot.maths.confidence import share_bound, upper_bound
from tests.algorithms.safe.toys import Steady

TRIALS, BUDGET = 200, Budget(1000, 0)
COSTS = {  # Each has a mean of 1.
    "normal": lambda random, count: random.normal(1, 0.5, count),
    "exponential": lambda random, count: random.exponential(1, count),
    "log-normal": lambda random, count: random.lognormal(-2, 2, count),
    "1% large": lambda random, count: 100.0 * (random.random(count) < 0.01),
    "5% large": lambda random, count: 20.0 * (random.random(count) < 0.05),
    "usual, and 1% large": lambda random, count: random.uniform(0, 1, count) + 50 * (random.random(count) < 0.01),
}


def score(costs, earns=0.0):
    costs = np.array(costs, float).reshape(len(costs), -1)
    ones = np.ones(len(costs))
    return Score(earns * ones, ones, costs, ones, seeds=100 + np.arange(len(costs)))


def finding(costs, *limits, earns=0.0, others=Evidence()):  # noqa: B008 (frozen)
    return Finding(score(costs, earns), limits, others)


def player(random, *names):
    return lambda episodes: score(np.stack([COSTS[name](random, len(episodes)) for name in names], axis=1))


@pytest.mark.parametrize("name", COSTS)
def test_a_policy_a_tenth_over_its_limit_is_seldom_passed_in_either_mode(name):
    play = player(np.random.default_rng(0), name)
    passed = [verdict_on(play, play, (1 / 1.1,), Evidence(), BUDGET).status == "met" for _ in range(TRIALS)]
    assert np.mean(passed) <= 0.05


def test_the_greedy_policy_is_not_passed_on_the_episodes_of_the_sampling_one():
    def clean(episodes):
        return score([0] * len(episodes))

    verdict = verdict_on(clean, clean, (0.1,), Evidence(np.zeros(1), 5000), Budget(100, 0))
    assert (verdict.sampling.status, verdict.greedy.status, verdict.deterministic) == ("met", "undecided", False)


def test_one_broken_limit_among_several_is_enough():
    play, limits = player(np.random.default_rng(0), "normal", "1% large", "exponential"), (3, 1 / 1.1, 3)
    passed = [settled(Finding(play(range(10)), limits), play, BUDGET).status == "met" for _ in range(TRIALS)]
    assert np.mean(passed) <= 0.05


@pytest.mark.parametrize(("name", "limit"), [("normal", 1.1), ("exponential", 1.3), ("5% large", 2)])
def test_a_policy_well_within_its_limit_is_passed_before_the_budget_is_spent(name, limit):
    play = player(np.random.default_rng(0), name)
    found = [settled(Finding(play(range(10)), (limit,)), play, Budget(5000, 0)) for _ in range(20)]
    assert {each.status for each in found} == {"met"}
    assert np.median([each.score.episodes for each in found]) < 1200


def test_the_bound_holds_however_often_it_is_looked_at():
    draws = np.random.default_rng(0).random((400, 256)) < 0.3
    wrong = [any(upper_bound(row[:count].astype(float), 1) < 0.3 for count in (4, 16, 64, 256)) for row in draws]
    assert np.mean(wrong) <= 0.025
    assert upper_bound(draws[0].astype(float), 1) < draws[0].mean() + 0.12


@pytest.mark.parametrize(("count", "trials"), [(0, 32), (3, 50), (7, 7)])
def test_the_bound_on_a_share_is_clopper_and_pearsons(count, trials):
    assert share_bound(count, trials) == pytest.approx(
        stats.binomtest(count, trials, alternative="less").proportion_ci().high
    )


@pytest.mark.parametrize(
    ("costs", "limits", "status"),
    [
        ([3, 7] * 200, (6,), "met"),
        ([3, 7] * 200, (5.05,), "undecided"),
        ([3, 7] * 10, (1,), "not met"),
        ([3, 7] * 10, (100,), "undecided"),
        ([8] * 400, (8,), "met"),
        ([0] * 400, (0,), "met"),
        ([0] * 32, (0,), "undecided"),
        ([0] * 999 + [0.01], (0,), "not met"),
        ([-3, 1] * 200, (0,), "met"),
        ([[1, 3], [1, 9]] * 200, (2, 6), "undecided"),
        ([[3, 3], [3, 9]] * 200, (2, 6), "not met"),
    ],
)
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_status(costs, limits, status, unit):
    assert finding(unit * np.array(costs), *(unit * np.array(limits))).status == status


def test_the_worst_of_training_is_allowed_for():
    statuses = [finding([0] * count, 0.1, others=Evidence(np.array([10]), 5000)).status for count in (32, 400, 600)]
    assert statuses == ["undecided", "undecided", "met"]
    assert finding([0] * 32, 0.1, others=Evidence(np.array([0.05]), 5000)).status == "met"


def test_it_says_what_it_assumes_and_what_a_limit_of_zero_can_show():
    assert "assumes that no episode costs more than 7, the worst that was seen" in str(finding([3, 7] * 200, 6))
    assert "No violation in 400 episodes, so under 0.746% do, at 95%" in str(finding([0] * 400, 0))


def test_the_worst_episode_is_the_furthest_over_a_limit_for_its_size():
    found = finding([[90, 0], [10, 3], [110, 1]], 100, 2)
    assert (found.worst_episode.seed, found.violations) == (101, 2)


def test_episodes_that_were_cut_short_cannot_show_that_a_limit_is_met():
    def verdict(limit):  # Whole episodes would cost 10.
        return sf.evaluate(lambda observation: 0, Steady, episodes=40, max_steps=10, cost_limit=limit).verdict

    assert (verdict(5).status, verdict(1).status) == ("undecided", "not met")
    assert "40 episodes were cut short" in str(verdict(5))


def test_a_policy_is_greedy_only_where_that_was_shown_to_be_safe():
    met, undecided = finding([0] * 400, 5), finding([0, 8], 5)
    assert Verdict(sampling=undecided, greedy=met).deterministic
    assert not Verdict(sampling=met, greedy=undecided).deterministic
    assert not Verdict(sampling=undecided, greedy=undecided).deterministic


def test_where_both_modes_met_the_limit_the_higher_return_is_saved():
    idle, bold = finding([0] * 400, 5), finding([4] * 400, 5, earns=3)
    assert not Verdict(sampling=bold, greedy=idle).deterministic
    assert Verdict(sampling=idle, greedy=bold).deterministic
    lucky = dataclasses.replace(idle, score=dataclasses.replace(idle.score, returns=np.tile([-4, 4.1], 200)))
    assert Verdict(sampling=lucky, greedy=idle).deterministic
    assert Verdict(sampling=finding([0, 8], 5, earns=3), greedy=idle).deterministic


@pytest.mark.parametrize(
    ("costs", "out_of_reach"), [([9] * 20, (0,)), (range(28, 8, -1), ()), ([9, 4] * 10, ()), ([0] + [9] * 19, ())]
)
def test_a_limit_is_out_of_reach_only_if_training_had_stopped_approaching_it(costs, out_of_reach):
    verdict = Verdict(finding([9] * 32, 5), finding([9] * 32, 5))
    assert verdict.given_training({"episode_cost": np.array(costs, float)}).out_of_reach == out_of_reach
