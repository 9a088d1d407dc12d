import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.graph.learning.meta_kgr import Draw, QuestionSampler, task_gradient
from surefoot.graph.learning.reinforce import reinforce_loss
from tests.graph.env.toys import graph_of, random_facts
from tests.graph.learning.toys import Table, model_of, reinforce


def test_a_task_is_one_relation_drawn_by_size_with_disjoint_sets():
    relations = np.random.RandomState(0).permutation(np.repeat([0, 2, 3, 7], [1, 3, 8, 28]))
    syllabus = QuestionSampler.of(100 + np.arange(40), relations)
    tasks = jax.device_get(jax.jit(jax.vmap(lambda seed: syllabus.task(4, jax.random.key(seed))))(np.arange(2000)))
    drawn = []
    for support, in_support, query, in_query in zip(*tasks[0], *tasks[1], strict=True):
        both = np.append(support[in_support], query[in_query]) - 100
        (relation,) = set(relations[both])
        assert len(set(both)) == len(both) == min(8, np.sum(relations == relation))
        assert in_query.sum() - in_support.sum() in (0, 1)
        drawn.append(relation)
    np.testing.assert_allclose(np.bincount(drawn) / 2000, np.bincount(relations) / 40, atol=0.03)
    assert set(tasks[0].fact[tasks[0].valid]) == set(100 + np.flatnonzero(relations))


def test_the_meta_gradient_is_v_to_first_order_and_v_less_alpha_h_v_to_second():
    graph = graph_of(random_facts(entities=4, relations=2, count=20), hops=1)
    table, key = Table(np.float32(np.random.RandomState(0).normal(size=(4, 6, 4)))), jax.random.key(0)
    support, query = (Draw(np.arange(start, 12, 2), np.ones(6, bool)) for start in (0, 1))

    def loss(network, drawn, key):
        """With one step, which is summed, nothing in it is random."""
        walk = reinforce(rollouts=1, entropy_weight=0.1)
        return reinforce_loss(walk, model_of(graph, None), 0.0, network, drawn, key)

    @jax.jit
    def orders(rate):
        return [task_gradient(loss, table, support, query, rate, key, first_order=first) for first in (True, False)]

    @jax.jit
    def by_hand(rate):
        def slope(entries, drawn):
            return jax.grad(lambda own: loss(Table(own), drawn, key)[0])(entries)

        v = slope(table.entries - rate * slope(table.entries, support), query)
        pulled = jax.jvp(lambda own: slope(own, support), (jnp.asarray(table.entries),), (v,))[1]
        return v, v - rate * pulled

    for rate in (0.0, 5.0):
        (first, values), (second, _) = jax.device_get(orders(rate))
        np.testing.assert_allclose([first.entries, second.entries], by_hand(rate), atol=1e-6)
        assert np.allclose(first.entries, second.entries, atol=1e-4) == (rate == 0)
        assert values["reward"] != values["reward_before"]


@pytest.mark.parametrize("first_order", [True, False])
def test_a_task_walks_its_support_set_and_its_query_set_once_each(first_order):
    walked = []

    def loss(weight, drawn, key):
        walked.append(drawn)
        return weight**2, {"reward": weight}

    task_gradient(loss, jnp.ones(()), "support", "query", 0.1, jax.random.key(0), first_order=first_order)
    assert walked == ["support", "query"]
