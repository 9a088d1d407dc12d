"""What a walker's policy file holds: the network, the scorer, and the graph with its names."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from surefoot import trees
from surefoot.envs.batch import Leaves, View
from surefoot.envs.simulator import EnvSpec
from surefoot.graph.env.dataset import Dataset, Names
from surefoot.graph.env.graph import Edges, Graph, Shape, forward
from surefoot.graph.networks.fact_scorer import FactScorer, ScorerKind
from surefoot.graph.networks.walker import Trail, WalkerNetwork
from surefoot.networks.model import AbstractModel, PreviousStep, basics
from surefoot.networks.network import Architecture

_FORBIDDEN = -1e30


class GraphForm(NamedTuple):
    embedding_size: int
    memory_size: int
    rows: int
    """The number of entity embeddings. Where there are more entities, those with fewest facts share the last."""
    scorer: ScorerKind | None
    scorer_size: int
    name_bytes: int
    digest: int
    """A checksum of the names and the training facts."""
    origin: str
    """As JSON, the settings of the graph and of the walker, for `evaluate` and `adapt`."""
    adapted: tuple[int, ...] = ()
    """The relations that have networks of their own."""


@final
class GraphModel(AbstractModel):
    actor: WalkerNetwork
    specialists: WalkerNetwork | None
    """The adapted relations' networks, stacked in the order of `design.adapted`."""
    scorer: FactScorer | None
    graph: Graph
    rows: Int[Array, " entity"]
    few_shot: Bool[Array, " relation"]
    names: UInt8[Array, " byte"]
    design: GraphForm = eqx.field(static=True)

    family: ClassVar[str] = "graph"
    samples_actions_only: ClassVar[bool] = False

    @staticmethod
    def make(
        spec: EnvSpec, architecture: Architecture, design: GraphForm, shape: Shape, key: PRNGKeyArray
    ) -> "GraphModel":
        """A new model with an empty graph of the given shape."""
        (actor_key, scorer_key), labels = jax.random.split(key), forward(shape.relations)
        sizes = design.embedding_size, design.memory_size, architecture.hidden_sizes[0]
        actor = WalkerNetwork.make(labels, design.rows, *sizes, actor_key)
        scorer = design.scorer and FactScorer.make(
            design.scorer, shape.entities, labels, design.scorer_size, scorer_key
        )
        return GraphModel(
            **basics(spec, architecture, normalise_observations=False),
            actor=actor,
            specialists=stacked([actor] * len(design.adapted)),
            scorer=scorer,
            graph=Graph.blank(shape),
            rows=jnp.zeros(shape.entities, jnp.int32),
            few_shot=jnp.zeros(shape.relations, bool),
            names=jnp.zeros(design.name_bytes, jnp.uint8),
            design=design,
        )

    def details(self) -> dict[str, Any]:
        return {"walker": self.design._asdict(), "shape": self.graph.shape._asdict(), "graph": self.design.digest}

    @staticmethod
    def from_details(
        spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any
    ) -> "GraphModel":
        design = GraphForm(**details["walker"])
        design = design._replace(adapted=tuple(design.adapted))
        return GraphModel.make(spec, architecture, design, Shape(**details["shape"]), common["key"])

    def vocabulary(self) -> tuple[Names, Names]:
        """The entities and the relations."""
        names, entities = np.asarray(self.names).tobytes().decode().split("\0"), self.graph.shape.entities
        return Names("entity", names[:entities]), Names("relation", names[entities:])

    def for_relation(self, relation: Any) -> "GraphModel":
        """The model with the relation's own network as the actor, if it has one."""
        if self.specialists is None:
            return self
        own = jnp.array(self.design.adapted) == relation
        specialist = jax.tree.map(lambda stack: stack[own.argmax()], self.specialists)
        return dataclasses.replace(self, actor=trees.select(own.any(), specialist, self.actor))

    def advance(
        self, trail: Trail | None, label: Array, here: Array, relation: Array, rate: float = 0.0, key: Any = None
    ) -> tuple[Trail, Array]:
        """The LSTM state and z, for walks of one question that came to `here` by `label`."""
        return self.actor(trail, label, self.rows[here], forward(relation), rate, key)

    def log_probs(self, z: Array, edges: Edges) -> Float[Array, "walk slot"]:
        shared = self.design.rows < self.graph.shape.entities
        rows = self.rows.at[edges.target].get(mode="promise_in_bounds") if shared else edges.target
        return jax.nn.log_softmax(jnp.where(edges.allowed, self.actor.logits(z, edges.label, rows), _FORBIDDEN))

    def act(
        self, view: View, memory: Any, previous: PreviousStep | None, keys: PRNGKeyArray | None
    ) -> tuple[Leaves, Any]:
        seen = self.spec.observations.join(list(view.observation))
        labels, entities = seen["labels"], seen["entities"]

        def log_probs(model: GraphModel) -> Array:
            trail, z, here = None, jnp.zeros(()), entities[:, 0]
            for hop in range(labels.shape[1]):
                trail, own = model.advance(trail, labels[:, hop], entities[:, hop], seen["relation"])
                now = seen["step"] == hop
                z, here = jnp.where(now[:, None], own, z), jnp.where(now, entities[:, hop], here)
            edges = self.graph.edges(here)
            return model.log_probs(z, edges if view.mask is None else edges._replace(allowed=edges.allowed & view.mask))

        each = log_probs(self)
        for relation in self.design.adapted:
            each = jnp.where((seen["relation"] == relation)[:, None], log_probs(self.for_relation(relation)), each)
        return (each.argmax(axis=1) if keys is None else jax.vmap(jax.random.categorical)(keys, each),), None


def stacked(networks: list[WalkerNetwork]) -> WalkerNetwork | None:
    return jax.tree.map(lambda *each: jnp.stack(each), *networks) if networks else None


def packed_names(dataset: Dataset) -> np.ndarray:
    return np.frombuffer("\0".join([*dataset.entities.names, *dataset.relations.names]).encode(), np.uint8)


def embedding_rows(dataset: Dataset, rows: int) -> np.ndarray:
    """Each entity's row: its own number if there are enough, and otherwise its place by training facts."""
    entities = len(dataset.entities.names)
    if rows >= entities:
        return np.arange(entities, dtype=np.int32)
    facts = np.bincount(dataset.facts["train"][:, ::2].ravel(), minlength=entities)
    return np.argsort(np.argsort(-facts, kind="stable")).clip(max=max(rows - 1, 0)).astype(np.int32)
