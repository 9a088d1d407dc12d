import numpy as np
import pytest
from scipy import stats

from surefoot.maths.intervals import interquartile_mean, over_seeds


@pytest.mark.parametrize("seeds", [1, 3, 4, 7, 16])
def test_the_interquartile_mean_is_scipys_trimmed_one(seeds):
    values = np.random.default_rng(seeds).standard_cauchy((seeds, 5))
    np.testing.assert_allclose(interquartile_mean(values), stats.trim_mean(values, 0.25))


def test_intervals_cover_the_truth_about_nineteen_times_in_twenty():
    found = over_seeds(np.random.default_rng(0).normal(3, 1, (20, 400)))
    assert np.mean((found.low < 3) & (found.high > 3)) == pytest.approx(0.94, abs=0.035)


def test_one_seed_has_no_interval():
    middle, low, high = over_seeds(np.array([2.0]))
    assert middle == 2
    assert np.isnan([low, high]).all()
