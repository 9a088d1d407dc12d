"""The `cma` package, as a pure function of where a search began and the fitnesses that it has been told.

Its objects can be saved only by pickling them. But given its random numbers it repeats itself exactly, so the
fitnesses are all that a checkpoint needs.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

from surefoot.errors import import_extra

_WORST_CONDITION = 1e14


class Summary(NamedTuple):
    mean: np.ndarray
    std: float
    """The largest standard deviation of any weight."""
    degenerate: bool


class Strategy:
    """Caches the last search, so that one more generation does not replay the whole history."""

    def __init__(self, std: float, population: int, *, diagonal: bool) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns of having nothing to plot with.
            self._cma = import_extra("cma", extra="cma", needed_by="CMAES")
        self._threads = import_extra("threadpoolctl", extra="cma", needed_by="CMAES").ThreadpoolController()
        self._std = std
        # Left to alleviate a bad condition, `cma` changes coordinates, and its mean is then no longer the weights.
        self._options = {"popsize": population, "CMA_diagonal": diagonal, "conditioncov_alleviate": False}
        self._identity, self._told = b"", np.zeros((0, population), np.float32)
        self._search: Any = None
        self._asked: Any = None

    def ask(self, origin: np.ndarray, seed: np.ndarray, history: np.ndarray) -> np.ndarray:
        """The candidates that follow `history`, which has a row of fitnesses for each generation."""
        self._catch_up(origin, seed, history)
        return np.array(self._asked)

    def summary(self, origin: np.ndarray, seed: np.ndarray, history: np.ndarray) -> Summary:
        self._catch_up(origin, seed, history)
        search = self._search
        return Summary(search.mean, float(search.stds.max()), search.sm.condition_number > _WORST_CONDITION)

    def _catch_up(self, origin: np.ndarray, seed: np.ndarray, history: np.ndarray) -> None:
        identity = origin.tobytes() + seed.tobytes()
        known = identity == self._identity and np.array_equal(history[: len(self._told)], self._told)
        self._identity = b""  # If this is interrupted, the next call starts again.
        # BLAS sums in another order with another number of threads.
        with self._threads.limit(limits=1), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if not known:
                self._begin(origin, seed)
            for fitness in history[len(self._told) if known else 0 :]:
                self._search.tell(self._asked, (-fitness.astype(float)).tolist())
                self._asked = self._search.ask()
        self._identity, self._told = identity, history.copy()

    def _begin(self, origin: np.ndarray, seed: np.ndarray) -> None:
        random = np.random.default_rng(seed.tolist())
        own = {"seed": np.nan, "randn": lambda *shape: random.standard_normal(shape), "CMA_mirrors": 0}
        quiet = {"verbose": -9, "verb_log": 0, "verb_disp": 0, "signals_filename": ""}
        self._search = self._cma.CMAEvolutionStrategy(origin.astype(float), self._std, self._options | own | quiet)
        self._asked = self._search.ask()
