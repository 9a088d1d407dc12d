import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.graph.networks.fact_scorer import FactScorer


@pytest.mark.parametrize(("kind", "expected"), [("complex", [5, -1]), ("distmult", [-1, -1])])
def test_only_complex_tells_a_fact_from_its_reverse(kind, expected):
    """h = 1 + 2i, q = 0.5 − i, e = 2 + i."""
    scorer = FactScorer(jnp.array([[1.0, 2], [2, 1]]), jnp.array([[0.5, -1]]), jnp.zeros(1), (), kind)
    logits = np.asarray(scorer.logits(scorer.features(np.arange(2), np.zeros(2, int))))
    np.testing.assert_allclose([logits[0, 1], logits[1, 0]], expected)


def test_conve_scores_a_fact_alike_alone_and_in_a_batch():
    @jax.jit
    def scores(key):
        scorer = FactScorer.make("conve", 5, 4, 16, key)
        scorer = FactScorer(scorer.entities, scorer.relations, jnp.arange(5.0), scorer.layers, "conve")
        batch = scorer.logits(scorer.features(jnp.arange(3), jnp.arange(3)))
        alone = scorer.features(jnp.array(1), jnp.array(1)), jnp.array([4, 2])
        return batch, (scorer.logits(*alone), scorer.logit(*alone))

    batch, alone = jax.device_get(scores(jax.random.key(0)))
    np.testing.assert_allclose(alone, 2 * [batch[1, [4, 2]]], rtol=1e-5)
    assert not np.allclose(batch[0], batch[1])
