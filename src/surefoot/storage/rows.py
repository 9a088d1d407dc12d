"""From what an update reports to a row of the log."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from surefoot.algorithms.algorithm import Metrics
from surefoot.envs.simulator import Agent, EnvSpec
from surefoot.errors import SurefootError
from surefoot.experience.score import Score, per_cost
from surefoot.storage.folder import Totals

Row = dict[str, float]


def columns(spec: EnvSpec, own: Sequence[str], *, evaluates: bool) -> list[str]:
    """The columns of metrics.csv."""
    names = ["update", "steps", "seconds", "episodes", "episode_return", "episode_length", "success_rate"]
    names += [*per_cost("episode_cost", spec.num_costs), *per_cost("cost_rate", spec.num_costs)]
    names += _agent_columns("episode_return", spec.agents)
    names += [f"info_{key}" for key in dict.fromkeys(spec.log_info)]
    last = ["eval_return", "eval_success_rate", *per_cost("eval_cost", spec.num_costs)]
    last = [*last, *_agent_columns("eval_return", spec.agents)] if evaluates else []
    for name in own:
        if name in (*names, *last) or not name.isidentifier():
            raise SurefootError(f"An algorithm cannot log {name!r}. Use letters, digits and _, and no column's name.")
    return [*names, *own, *last]


def rows_of(metrics: Metrics, count: int, spec: EnvSpec, before: Totals, seconds: float) -> tuple[list[Row], Totals]:
    """The rows of a chunk of `count` updates that ended at `seconds`, and the totals after them.

    A mean over no episodes is NaN.
    """
    tally, rows, totals = metrics.tally, [], before
    for i in range(count):
        episodes, extras, counts = int(tally.episodes[i]), tally.extras[i].tolist(), tally.extra_counts[i].tolist()
        totals = Totals(
            totals.steps + int(tally.steps[i]),
            totals.updates + 1,
            before.seconds + (seconds - before.seconds) * (i + 1) / count,
            tuple(np.add(totals.costs or 0.0, tally.step_costs[i], dtype=float).tolist()),
        )
        whole = episodes, tally.returns[i], tally.lengths[i]
        games, returns, lengths = whole if tally.games is None else tally.games[i]
        row = {
            "update": totals.updates,
            "steps": totals.steps,
            "seconds": round(totals.seconds, 3),
            "episodes": episodes,
            "episode_return": _mean(returns, int(games)),
            "episode_length": _mean(lengths, int(games)),
            "success_rate": _mean(extras[0], episodes if counts[0] else 0),
        }
        row |= _by_cost("episode_cost", [_mean(cost, episodes) for cost in tally.costs[i]])
        row |= _by_cost("cost_rate", [_mean(cost, totals.steps) for cost in totals.costs])
        if tally.agent_returns is not None:
            means = (_mean(total, episodes) for total in tally.agent_returns[i])
            row |= zip(_agent_columns("episode_return", spec.agents), means, strict=True)
        row |= {f"info_{key}": _mean(extras[j], counts[j]) for j, key in enumerate(spec.log_info, start=1)}
        row |= {name: float(np.asarray(values)[i]) for name, values in metrics.values.items()}
        rows.append(row | {name: math.nan for name, flags in metrics.blank.items() if np.asarray(flags)[i]})
    return rows, dataclasses.replace(totals, stopped=True) if np.any(metrics.stop) else totals


def score_columns(score: Score) -> Row:
    success = math.nan if score.success_rate is None else score.success_rate
    row = {"eval_return": score.mean_return, "eval_success_rate": success} | _by_cost("eval_cost", score.mean_costs)
    means = (float(returns.mean()) for returns in score.agent_returns.values())
    return row | dict(zip(_agent_columns("eval_return", score.agent_returns), means, strict=True))


def _agent_columns(name: str, agents: Iterable[Agent]) -> list[str]:
    return [f"{name}_{agent}" for agent in agents]


def _by_cost(name: str, values: Sequence[float] | np.ndarray) -> Row:
    return dict(zip(per_cost(name, len(values)), map(float, values), strict=True))


def _mean(total: object, count: int) -> float:
    return float(total) / count if count else math.nan  # type: ignore[arg-type]
