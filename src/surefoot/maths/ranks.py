"""Mean reciprocal rank and Hits@k, with a choice of how ties are counted."""

import dataclasses
from typing import Literal

import numpy as np

Ties = Literal["expected", "middle", "optimistic", "pessimistic"]
_SHARE_OF_TIES = {"optimistic": 0.0, "middle": 0.5, "pessimistic": 1.0}


@dataclasses.dataclass(frozen=True)
class Ranks:
    """The mean reciprocal rank and Hits@k, as means over questions."""

    mrr: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float


def standing(scores: np.ndarray, answer: int, others: np.ndarray) -> tuple[float, float]:
    """How many rivals score above the answer, and how many tie with it. `others` are true too, and so no rivals.

    An answer that scores −∞ was not found, and has infinitely many above it.
    """
    own, true = scores[answer], scores[np.union1d(others, answer).astype(int)]
    if not own > -np.inf:
        return np.inf, 0
    return np.sum(scores > own) - np.sum(true > own), np.sum(scores == own) - np.sum(true == own)


def credit(above: np.ndarray, tied: np.ndarray, ties: Ties = "expected") -> np.ndarray:
    """Each question's entries of `Ranks`, in a row. "expected" is their mean over every order of the tied."""
    cuts = np.array([1, 3, 10])
    if ties != "expected":
        rank = above + 1 + _SHARE_OF_TIES[ties] * tied
        return np.column_stack([1 / rank, rank[:, None] <= cuts])
    found = np.isfinite(above)
    first, count = np.where(found, above, 0).astype(int), tied.astype(int) + 1
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, (first + count).max() + 1)))
    hits = np.clip(cuts - first[:, None], 0, count[:, None])
    return np.column_stack([harmonic[first + count] - harmonic[first], hits]) * (found / count)[:, None]
