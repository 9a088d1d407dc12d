"""Loading a trained walker, and reading facts with its vocabulary."""

import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.errors import SettingError, SurefootError, SurefootWarning
from surefoot.graph.env.dataset import Dataset, count_shared
from surefoot.graph.env.walk import GraphSettings
from surefoot.graph.networks.model import GraphModel
from surefoot.networks.policy import Policy
from surefoot.paths import Location
from surefoot.storage.policy_file import load
from surefoot.training.recorder import Run

Trained = Run | Policy | Location


def walker_of(run: Trained) -> GraphModel:
    policy = run.policy if isinstance(run, Run) else run if isinstance(run, Policy) else load(run)
    if not isinstance(policy.model, GraphModel):
        raise SurefootError("This policy does not walk a graph. Give a run of `surefoot graph train`.")
    return policy.model


def origin(model: GraphModel, part: str) -> dict[str, Any]:
    """The settings of the "graph" or the "walker" that it was trained with."""
    return json.loads(model.design.origin)[part]


def read_facts(model: GraphModel, data: Location | None, columns: Any) -> dict[str, np.ndarray]:
    """Each split's facts, with −1 for a name that the walker has never met. Without `data`, they are its own."""
    own = origin(model, "graph")
    data, (entities, relations) = data or own["data"], model.vocabulary()
    dataset = _read(data, columns, own["columns"])
    entity = np.array([entities.numbers.get(name, -1) for name in dataset.entities.names])
    relation = np.array([relations.numbers.get(name, -1) for name in dataset.relations.names])
    if relation.max() < 0:
        raise SurefootError(f"{data} has none of the walker's relations. Check the path, and the columns.")
    found = {
        split: np.column_stack([entity[facts[:, 0]], relation[facts[:, 1]], entity[facts[:, 2]]])
        for split, facts in dataset.facts.items()
    }
    learned = np.asarray(model.graph.facts)
    if not len(learned) == len(found["train"]) == count_shared(learned, found["train"]):
        warnings.warn(
            f"The training facts in {data} are not those that the walker learned from. A split with no file of its "
            "own is drawn from them anew.",
            SurefootWarning,
            stacklevel=3,
        )
    return found


def _read(data: Location | None, columns: Any, usual: Any) -> Dataset:
    """Read a dataset. Without `columns`, they are in the `usual` order, unless a header gives another."""
    try:
        return GraphSettings(data=data, columns=columns or usual).read()
    except SettingError:
        if columns or not usual:
            raise
        return GraphSettings(data=data).read()


def relation_numbers(model: GraphModel, names: Sequence[str]) -> list[int]:
    return sorted(set(map(model.vocabulary()[1].number, names)))
