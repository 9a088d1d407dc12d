"""A small graph whose facts follow from rules: some generations of invented families."""

import itertools

import numpy as np

from surefoot.graph.env.triples import Triple


def family_facts(couples: int = 12, generations: int = 4, seed: int = 0) -> list[Triple]:
    """Each couple has two children, who marry into other families. People are named by generation and number."""
    random, facts = np.random.RandomState(seed), list[Triple]()
    parents: dict[str, tuple[str, ...]] = {}
    pairs: list[tuple[str, ...]] = []
    for generation in range(generations):
        people = [f"{chr(ord('a') + generation)}{number}" for number in range(2 * couples)]
        for pair, children in zip(pairs, zip(people[::2], people[1::2], strict=True), strict=False):
            parents |= dict.fromkeys(children, pair)
            facts += [(one, "sibling", other) for one, other in itertools.permutations(children)]
        ring = [2 * int(family) for family in random.permutation(couples)]
        pairs = [(people[family], people[ring[place - 1] + 1]) for place, family in enumerate(ring)]
        facts += [(one, "spouse", other) for pair in pairs for one, other in itertools.permutations(pair)]
    for child, own in parents.items():
        facts += [fact for parent in own for fact in ((child, "parent", parent), (parent, "child", child))]
        facts += [(child, "grandparent", elder) for parent in own for elder in parents.get(parent, ())]
    return facts
