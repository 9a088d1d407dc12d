"""Walking a knowledge graph, as an environment."""

import warnings
from pathlib import Path
from typing import Annotated, Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Int, PRNGKeyArray

from surefoot.envs.env import Env, Outcome
from surefoot.errors import SettingError, SurefootWarning
from surefoot.graph.env.dataset import Dataset, read_dataset
from surefoot.graph.env.families import family_facts
from surefoot.graph.env.graph import START, Edges, Graph, forward
from surefoot.graph.env.triples import column_order, tidy
from surefoot.settings import About, Settings
from surefoot.text import read_text

GRAPH_WALK = "surefoot/GraphWalk-v0"
Data = Annotated[str | None, About("A folder with train, dev and test files; or one file, which is split.")]
Columns = Annotated[tuple[str, ...] | None, About("Column order, as in head,tail,relation. None reads a header.")]


@final
class GraphSettings(Settings):
    """Where a graph's facts are, and which edges they make."""

    data: Data = None
    columns: Columns = None
    few_shot: Annotated[
        tuple[str, ...], About("Relations to keep for `adapt`: their names, or a file with one on each line.")
    ] = ()
    hops: Annotated[
        int | None, About("Edges in a walk. None is 2, or 3 if the mean degree is under 20.", at_least=1, at_most=8)
    ] = None
    inverse: Annotated[bool, About("An edge can be walked backwards too.")] = True
    max_actions: Annotated[
        int | None, About("Edges kept for an entity. None suits the graph: 128 to 512.", at_least=2, at_most=2**14)
    ] = None

    def read(self) -> Dataset:
        """Read the dataset. With no `data`, it is a small built-in graph of families."""
        if self.data is None:
            return Dataset.of({"train": family_facts()})
        return read_dataset(self.data, column_order(self.columns) if self.columns else None)

    def few_shot_relations(self, dataset: Dataset) -> list[int]:
        names = list(self.few_shot)
        if len(names) == 1 and tidy(names[0]) not in dataset.relations.numbers and Path(names[0]).is_file():
            lines = read_text(Path(names[0]), "list of relations", 2**24).replace("\ufeff", "").split("\n")
            names = [line for line in map(tidy, lines) if line]
        return [dataset.relations.number(name) for name in names]


class Walk(NamedTuple):
    fact: Int[Array, ""]
    step: Int[Array, ""]
    labels: Int[Array, " hop"]
    entities: Int[Array, " hop"]
    """The entities visited so far, starting with the head."""


class GraphWalk(Env):
    """Walk from the head of a training fact to its tail, without the fact's own edge. Ending there gives reward 1.

    It takes the arguments of `GraphSettings`. An observation has the relation that is asked for, and the path so far.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = own = GraphSettings(**settings)
        self.dataset = data = own.read()
        for doubt in data.doubts:
            warnings.warn(doubt, SurefootWarning, stacklevel=2)
        train, entities, relations = data.facts["train"], len(data.entities.names), len(data.relations.names)
        self.graph = Graph.of(
            train, entities, relations, hops=own.hops, inverse=own.inverse, max_actions=own.max_actions
        )
        self.few_shot = np.isin(np.arange(relations), own.few_shot_relations(data))
        self.asked = np.flatnonzero(~self.few_shot[train[:, 1]]).astype(np.int32)
        """The facts that episodes ask for."""
        if not len(self.asked):
            raise SettingError("few_shot leaves no relation to learn from. Take some off the list.", "few_shot")
        self.max_episode_steps = hops = self.graph.shape.hops
        self.action_space = spaces.Discrete(self.graph.shape.width)
        self.observation_space = spaces.Dict(
            entities=spaces.MultiDiscrete([entities] * (hops + 1)),
            labels=spaces.MultiDiscrete([forward(relations)] * (hops + 1)),
            relation=spaces.Discrete(relations),
            step=spaces.Discrete(hops + 1),
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Walk, dict[str, Array]]:
        fact, length = jax.random.choice(key, self.asked), self.graph.shape.hops + 1
        walk = Walk(fact, jnp.int32(0), jnp.full(length, START, "int32"), jnp.full(length, self.graph.facts[fact, 0]))
        return walk, self._observe(walk)

    def step(self, state: Walk, action: Array, key: PRNGKeyArray) -> tuple[Walk, Outcome]:
        (label, target, _), step = self._actions(state), state.step + 1
        labels, entities = state.labels.at[step].set(label[0, action]), state.entities.at[step].set(target[0, action])
        walk, ended = Walk(state.fact, step, labels, entities), step == self.graph.shape.hops
        found = ended & (entities[step] == self.graph.facts[state.fact, 2])
        return walk, Outcome(self._observe(walk), found.astype(float), ended, info={"is_success": found})

    def action_mask(self, state: Walk) -> Array:
        return self._actions(state).allowed[0]

    def _actions(self, walk: Walk) -> Edges:
        last = walk.step == self.graph.shape.hops - 1
        return self.graph.actions(self.graph.question(walk.fact), walk.entities[walk.step][None], last=last)

    def _observe(self, walk: Walk) -> dict[str, Array]:
        relation = self.graph.facts[walk.fact, 1]
        return {"entities": walk.entities, "labels": walk.labels, "relation": relation, "step": walk.step}
