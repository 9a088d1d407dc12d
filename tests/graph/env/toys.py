"""Small graphs, and the rules of a walk as a plain loop."""

import numpy as np

from surefoot.graph.env.graph import STAY, Graph, forward


def random_facts(entities, relations, count):
    return np.unique(np.random.RandomState(0).randint([entities, relations, entities], size=(count, 3)), axis=0)


def graph_of(facts, *, hops=2, inverse=True, max_actions=None):
    facts = np.unique(facts, axis=0)
    entities, relations = int(facts[:, ::2].max()) + 1, int(facts[:, 1].max()) + 1
    return Graph.of(facts, entities, relations, hops=hops, inverse=inverse, max_actions=max_actions)


def allowed_edges(facts, asked, here, *, last, inverse=True):
    """The (label, target) pairs out of `here`, in sorted order."""
    others = [fact for fact in map(tuple, facts.tolist()) if fact != tuple(asked)]
    edges = [(STAY, here)] + [(forward(relation), tail) for head, relation, tail in others if head == here]
    edges += [(forward(relation) + 1, head) for head, relation, tail in others if tail == here and inverse]
    known = {tail for head, relation, tail in others if last and (head, relation) == tuple(asked[:2])}
    return sorted(edge for edge in edges if edge[1] not in known) or [(STAY, here)]
