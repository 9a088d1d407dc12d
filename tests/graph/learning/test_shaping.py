import jax
import numpy as np
import pytest

from surefoot.graph.env.graph import forward
from surefoot.graph.learning.shaping import scorer_loss
from tests.graph.env.toys import graph_of, random_facts
from tests.graph.learning.toys import scorer_for, scorer_logits


@pytest.mark.parametrize(("rivals", "draws", "tolerance"), [(12, 1, 1e-5), (5, 4000, 0.01)], ids=["all", "sampled"])
def test_the_scorers_loss_is_unbiased_for_cross_entropy_against_every_entity(rivals, draws, tolerance):
    facts = np.unique([*random_facts(12, 2, 14), *((0, 1, tail) for tail in range(1, 12))], axis=0)
    graph, labels = graph_of(facts), {}
    scorer = scorer_for(graph)
    for head, relation, tail in facts:
        labels.setdefault((head, forward(relation)), np.zeros(12))[tail] = 1
        labels.setdefault((tail, forward(relation) + 1), np.zeros(12))[head] = 1
    dense = 0.0
    for question, label in labels.items():
        logits, target = scorer_logits(scorer, *question), 0.9 * label + 1 / 12
        dense += np.sum(target * np.logaddexp(0, -logits) + (1 - target) * np.logaddexp(0, logits))

    fact, backwards = np.divmod(np.arange(2 * len(facts)), 2)

    @jax.jit
    @jax.vmap
    def loss(seed):
        return scorer_loss(scorer, graph, fact, backwards, 0.0, jax.random.key(seed), rivals=rivals)

    assert np.asarray(loss(np.arange(draws))).mean() == pytest.approx(dense / len(fact), rel=tolerance)
