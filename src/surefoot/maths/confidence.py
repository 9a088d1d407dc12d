"""Confidence bounds that make no use of the normal approximation, which fails where costs are rare and large."""

import math

import numpy as np

LEVEL = 0.025
"""The chance that one end of an interval is wrong."""
_BETS = np.array([0.97, 0.5, 0.25, 0.1, 0.03])
"""The shares of their wealth that five gamblers stake on each value."""
EVIDENCE = math.log(len(_BETS) / LEVEL)
"""The log of the wealth that they must reach between them."""


def is_below(values: np.ndarray, highest: float, bound: float) -> bool:
    """Whether a sample shows that the mean of a variable, which is at most `highest`, is at most `bound`.

    Gamblers bet that each value will be below the bound. Were that the mean, their game would be fair, and by Ville's
    inequality they would seldom grow rich, however often one looks (Waudby-Smith and Ramdas, 2024).
    """
    if highest <= bound:
        return True
    wealth = np.log1p(_BETS[:, None] * (bound - values) / (highest - bound)).sum(axis=1)
    return bool(np.logaddexp.reduce(wealth) >= EVIDENCE)


def upper_bound(values: np.ndarray, highest: float) -> float:
    """The least bound that the mean `is_below`."""
    low, high = float(values.mean()), float(highest)
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if is_below(values, highest, middle) else (middle, high)
    return high


def share_bound(count: int, trials: int) -> float:
    """Clopper and Pearson's exact upper bound, at 95%, on the chance of what happened `count` times."""
    from scipy.special import betaincinv  # Slow to import, and most runs never need it.

    return 1.0 if count == trials else float(betaincinv(count + 1, trials - count, 0.95))
