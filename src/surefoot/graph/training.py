"""`graph.train`: training a walker on a knowledge graph."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import SettingError
from surefoot.graph.env.walk import GRAPH_WALK, GraphSettings
from surefoot.graph.learning.walker import Walker
from surefoot.paths import Location, located
from surefoot.settings import describe, settings_of
from surefoot.training.recorder import Run
from surefoot.training.train import train as train_policy

_STEPS_A_FACT, _FEWEST_STEPS, _MOST_STEPS = 8000, 10**6, 24 * 10**6
_EVALUATIONS, _DEV_QUESTIONS = 10, 1000


def train(
    data: Location | None,
    walker: Walker | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    few_shot: Location | Sequence[str] = (),
    hops: int | None = None,
    inverse: bool = True,
    max_actions: int | None = None,
    steps: float | None = None,
    **options: Any,
) -> Run:
    """Train a walker, and first the scorer that shapes its reward.

    Args:
        data: A folder with train, dev and test files; or one file, which is split. None is a small graph of families.
        walker: The algorithm, such as `Walker(scorer="conve")`. None has the defaults.
        columns: Column order, as in "head,tail,relation". None reads a header, or else is head, relation, tail.
        few_shot: Relations to keep for `adapt`: their names, or a file with one on each line.
        hops: Edges in a walk. None is 2, or 3 where entities have under 20 edges on average.
        inverse: Whether an edge can be walked backwards too.
        max_actions: Edges kept for an entity. None suits the graph.
        steps: Edges walked, plus facts that train the scorer. None is 8,000 per fact, from 1 to 24 million.
        options: Those of `surefoot.train`, such as `out` and `seed`. An evaluation's episodes are dev facts.
    """
    given = locals()
    if not isinstance(walker, Walker | None):
        raise SettingError(f"walker must be a surefoot.graph.Walker(...), but it is {walker!r}.", "walker")
    # The run must find its files from any working folder.
    if isinstance(data, str | os.PathLike):
        given["data"] = located(data).absolute()
    if isinstance(few_shot, list | tuple) and len(few_shot) == 1:
        few_shot = few_shot[0]
    if isinstance(few_shot, str | os.PathLike) and (file := Path(few_shot).expanduser()).is_file():
        given["few_shot"] = [file.absolute()]
    settings = GraphSettings(**{name: given[name] for name in settings_of(GraphSettings)})
    if steps is None:
        steps = int(np.clip(_STEPS_A_FACT * len(settings.read().facts["train"]), _FEWEST_STEPS, _MOST_STEPS))
        if options.get("eval_episodes") != 0:
            options.setdefault("eval_every", steps // _EVALUATIONS)
    options.setdefault("eval_episodes", _DEV_QUESTIONS)
    return train_policy(walker or Walker(), GRAPH_WALK, steps=steps, env_kwargs=describe(settings), **options)
