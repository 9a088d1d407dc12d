"""Scoring one choice of settings, over several seeds."""

import collections
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot.algorithms.algorithm import Algorithm
from surefoot.machine import usable_cores
from surefoot.training.many import train_seeds
from surefoot.training.recorder import Update

_LOOKS = 4
_OVER_THE_LIMIT = -1e12
"""Optuna's sampler and pruner use ranks, so a trial that breaks a cost limit ranks last, ordered by its excess."""


class Result(NamedTuple):
    merit: float
    mean_return: float | None
    mean_costs: list[float]
    status: str
    """One of: scored, over the limit, pruned, failed."""


FAILED = Result(1e6 * _OVER_THE_LIMIT, None, [], "failed")


def merit(mean_return: float, costs: Sequence[float], limits: Sequence[float], *, met: bool = True) -> float:
    excess = sum(max(0.0, cost - limit) / (abs(limit) or cost or 1) for cost, limit in zip(costs, limits, strict=False))
    return mean_return if met and not excess else _OVER_THE_LIMIT * (1 + excess)


def attempt(algorithm: Algorithm, seeds: Sequence[int], arguments: Mapping[str, Any], trial: Any) -> Result:
    """Run one trial. Every seed must finish, and with cost limits every seed's verdict must be that they are met."""
    limits, period = algorithm.limits.by_column, max(1, arguments["steps"] // _LOOKS)
    looks, pruned = collections.defaultdict[int, list[float]](list), False

    def watch(update: Update) -> None:
        nonlocal pruned
        row, look = update.row, int(update.row["steps"]) // period
        if not np.isnan(row["eval_return"]) and look < _LOOKS and not pruned:
            costs = [row[name.replace("episode_", "eval_")] for name in limits]
            looks[look].append(merit(row["eval_return"], costs, list(limits.values())))
            if len(looks[look]) == min(len(seeds), usable_cores()):  # Any others may not have begun.
                trial.report(float(np.mean(looks[look])), look)
                pruned = trial.should_prune()
        if pruned:
            update.stop()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The trained policy has not met")
        runs = train_seeds(algorithm, seeds=seeds, **{**arguments, "eval_every": period, "callback": watch}).runs
    scores = [run.score for run in runs if run.score]
    if len(scores) < len(runs):
        return FAILED
    mean_return = float(np.mean([score.mean_return for score in scores]))
    costs = np.mean([score.mean_costs for score in scores], axis=0).tolist()
    met = all(run.verdict is None or run.verdict.status == "met" for run in runs)
    status = "pruned" if pruned else "scored" if met else "over the limit"
    worth = mean_return if met else merit(mean_return, costs, list(limits.values()), met=False)
    return Result(worth, mean_return, costs, status)
