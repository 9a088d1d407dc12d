import numpy as np

from surefoot.experience.score import Score, per_cost


def score(successes):
    return Score(np.array([1.0, 3.0]), np.array([5, 7]), np.array([[0.0, 2.0], [1.0, 4.0]]), np.array(successes))


def test_means_are_over_episodes():
    result = score([1.0, 0.0])
    assert (result.episodes, result.mean_return, list(result.mean_costs)) == (2, 2, [0.5, 3])
    assert repr(result) == "<Score: return 2 ± 1 over 2 episodes>"


def test_silence_is_failure_only_where_some_episode_reports_success():
    assert score([1.0, np.nan]).success_rate == 0.5
    assert score([np.nan, np.nan]).success_rate is None


def test_only_several_costs_are_numbered():
    assert [per_cost("cost", count) for count in range(3)] == [[], ["cost"], ["cost_0", "cost_1"]]
