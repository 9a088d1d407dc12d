"""The walker's gradient against enumeration, and its reward."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

from surefoot.graph.env.graph import Question, forward
from surefoot.graph.learning.meta_kgr import Draw
from surefoot.graph.learning.reinforce import reinforce_loss, shaped_reward
from surefoot.graph.networks.fact_scorer import FactScorer
from tests.graph.env.toys import allowed_edges, graph_of
from tests.graph.learning.toys import Table, every_path, model_of, reinforce, scorer_for, scorer_logits

FACTS = np.array([(0, 0, 1), (0, 0, 2), (0, 1, 3), (2, 1, 1), (3, 1, 1), (3, 1, 2)])
ENTRIES = np.float32(np.random.RandomState(0).normal(size=(4, 6, 4)))
LEVEL = 0.8


def estimated(loss, graph, scorer, copies):
    """The gradient and the values, over copies of the first fact and some of the last that are not valid."""
    fact = np.where(valid := np.arange(copies + 1) < copies, 0, graph.shape.facts - 1)

    def of(entries, scorer):
        model = model_of(graph, None, scorer)
        return reinforce_loss(loss, model, LEVEL, Table(entries), Draw(fact, valid), jax.random.key(0))

    return jax.device_get(jax.jit(jax.grad(of, (0, 1), has_aux=True))(ENTRIES, scorer))


def after_dropout(policy, rate):
    masks = np.array(list(itertools.product([0, 1], repeat=len(policy))))
    weights = np.where(masks, policy, 1e-16)
    return np.where(masks, 1 - rate, rate).prod(axis=1) @ (weights / weights.sum(axis=1, keepdims=True))


def enumerated(loss, hops, scores):
    """For each path: its chance, reward, ∇log π and ∇entropy at each step, and mean entropy."""
    rows = []
    for path in every_path(FACTS, FACTS[0], hops):
        chance, here, entropy, (by_log, by_entropy) = 1.0, 0, 0.0, np.zeros((2, hops, *ENTRIES.shape))
        for hop, edge in enumerate(path):
            edges = allowed_edges(FACTS, FACTS[0], here, last=hop == hops - 1)
            places, slot = (here, *np.transpose(edges)), edges.index(edge)
            policy = softmax(ENTRIES[places])
            own = -policy @ np.log(policy)
            by_log[hop][places] = np.eye(len(edges))[slot] - policy
            by_entropy[hop][places] = -policy * (np.log(policy) + own)
            chance *= after_dropout(policy, loss.action_dropout)[slot]
            here, entropy = edge[1], entropy + own / hops
        rows.append((chance, 1.0 if here == 1 else loss.shaping_weight * scores[here], by_log, by_entropy, entropy))
    return map(np.array, zip(*rows, strict=True))


@pytest.mark.parametrize(
    ("hops", "changes"),
    [
        (3, {"sum_last_step": True, "gamma": 0.6, "action_dropout": 0.5, "baseline": "moving", "entropy_weight": 0.3}),
        (2, {"sum_last_step": False, "gamma": 0.6, "action_dropout": 0.5, "entropy_weight": 0.3}),
        (2, {"sum_last_step": False, "baseline": "mean", "rollouts": 2}),
        (2, {"sum_last_step": True, "baseline": "standardised", "rollouts": 20_000}),
    ],
    ids=["summed with a moving baseline", "drawn with none", "drawn with the mean", "summed and standardised"],
)
def test_the_expected_gradient_is_that_of_enumeration(hops, changes):
    graph, loss = graph_of(FACTS, hops=hops), reinforce(shaping_weight=0.3, **changes)
    scorer = scorer_for(graph)
    chance, reward, by_log, by_entropy, entropy = enumerated(loss, hops, expit(scorer_logits(scorer, 0, forward(0))))
    centred = reward - chance @ reward
    advantage = {
        "none": reward,
        "moving": reward - LEVEL,
        "mean": centred * (1 - 1 / loss.rollouts),  # A rollout is part of its own baseline.
        "standardised": centred / np.sqrt(chance @ centred**2),
    }[loss.baseline]
    expected = -np.einsum("p,t,pt...->...", chance * advantage, loss.gamma ** np.arange(hops)[::-1], by_log)
    expected -= loss.entropy_weight * np.tensordot(chance, by_entropy.mean(axis=1), 1)

    (gradient, by_scorer), values = estimated(loss, graph, scorer, 40_000 // loss.rollouts)
    np.testing.assert_allclose(gradient, expected, atol=0.04 * np.abs(expected).max())
    found = [values[name] for name in ("reward", "hits", "entropy")]
    np.testing.assert_allclose(found, [chance @ reward, chance @ (reward == 1), chance @ entropy], atol=0.01)
    assert not any(part.any() for part in jax.tree.leaves(by_scorer))


def test_a_fact_that_is_its_own_only_link_earns_nothing():
    graph = graph_of([(0, 0, 1), (0, 1, 2), (1, 1, 3)], hops=1)
    (gradient, _), values = estimated(reinforce(action_dropout=1.0, baseline="standardised"), graph, None, 8)
    assert values["hits"] == values["reward"] == 0
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize(
    ("changes", "hit", "miss"),
    [
        ({}, 1, 0.3),
        ({"shaping_weight": 0.5, "shaping_threshold": 0.2}, 1, 0.15),
        ({"shaping_threshold": 0.5}, 1, 0),
        ({"shaping_weight": 0.0}, 1, 0),
        ({"shaping_only": True}, 0.3, 0.3),
    ],
)
def test_shaping_pays_a_miss_its_score(changes, hit, miss):
    bias = jax.device_put(np.log([0.3 / 0.7]))
    scorer = FactScorer(np.zeros((4, 2)), np.zeros((6, 2)), bias, (), "distmult")
    reward = shaped_reward(
        reinforce(**changes), model_of(graph_of(FACTS), None, scorer), Question(0, 0, 1, 0, 2), np.r_[1, 3]
    )
    np.testing.assert_allclose(reward, [hit, miss], rtol=1e-5)
