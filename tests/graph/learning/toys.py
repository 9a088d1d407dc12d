"""Walkers on small graphs, and their paths by enumeration."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.graph.networks.fact_scorer import FactScorer
from surefoot.graph.networks.model import GraphForm, GraphModel
from surefoot.graph.networks.walker import WalkerNetwork
from tests.graph.env.toys import allowed_edges


class Table(NamedTuple):
    """Stands in for the network, with a logit for each (entity, label, target)."""

    entries: jax.Array

    def __call__(self, trail, label, row, asked, rate, key):
        return (row[:, None],) * 2, row

    def logits(self, z, label, row):
        return self.entries[z[:, None], label, row]


def model_of(graph, actor, scorer=None):
    entities = graph.shape.entities
    unused = dict.fromkeys(("normaliser", "spec", "architecture", "specialists", "few_shot", "names"))
    design = GraphForm(0, 0, entities, None, 0, 0, 0, "")
    return GraphModel(**unused, actor=actor, scorer=scorer, graph=graph, rows=jnp.arange(entities), design=design)


def randomised(make, scale=1.0):
    """What `make` gives for a key, with normal weights whatever its own would be."""
    random, blank = np.random.RandomState(0), jax.eval_shape(make, jax.random.key(0))
    return jax.tree.map(lambda part: jax.device_put(np.float32(scale * random.normal(size=part.shape))), blank)


def network_for(graph):
    labels, entities = 2 + 2 * graph.shape.relations, graph.shape.entities
    return randomised(lambda key: WalkerNetwork.make(labels, entities, 3, 4, 8, key), 0.6)


def scorer_for(graph):
    labels, entities = 2 + 2 * graph.shape.relations, graph.shape.entities
    return randomised(lambda key: FactScorer.make("distmult", entities, labels, 4, key))


def scorer_logits(scorer, head, label):
    entities, relations, bias = jax.device_get((scorer.entities, scorer.relations, scorer.bias))
    return entities @ (entities[head] * relations[label]) + bias


def reinforce(**changes):
    """The settings of `Walker` that its loss reads, without their bounds."""
    plain = {"rollouts": 4, "gamma": 1.0, "entropy_weight": 0.0, "baseline": "none", "sum_last_step": True}
    shaping = {"shaping_weight": 1.0, "shaping_threshold": 0.0, "shaping_only": False}
    return SimpleNamespace(**{"action_dropout": 0.0, "dropout": 0.0} | plain | shaping | changes)


def every_path(facts, asked, hops):
    """Each is a tuple of (label, target) pairs."""
    paths = [()]
    for hop in range(1, hops + 1):
        paths = [
            (*path, edge)
            for path in paths
            for edge in allowed_edges(facts, asked, path[-1][1] if path else asked[0], last=hop == hops)
        ]
    return paths
