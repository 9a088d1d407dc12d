"""Summaries over seeds, as Agarwal et al. (2021) recommend."""

from typing import NamedTuple

import numpy as np

_RESAMPLES = 2000


class Estimate(NamedTuple):
    """An interquartile mean, and its 95% percentile bootstrap interval. One seed has no interval, so that is NaN."""

    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean without the lowest and the highest quarter, each rounded down: under four values, the plain mean."""
    count = values.shape[axis]
    return np.sort(values, axis).take(range(count // 4, count - count // 4), axis).mean(axis)


def over_seeds(values: np.ndarray) -> Estimate:
    """The interquartile mean and its interval, along the first axis. The resamples are the same at every call."""
    middle, seeds = interquartile_mean(values), len(values)
    if seeds == 1:
        return Estimate(middle, *np.full((2, *middle.shape), np.nan))
    draws = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, seeds))
    return Estimate(middle, *np.quantile(interquartile_mean(values[draws], axis=1), [0.025, 0.975], axis=0))
