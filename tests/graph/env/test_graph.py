"""Edges, their masks, and the environment that walks them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.errors import SettingError, SurefootError
from surefoot.graph.env.families import family_facts
from surefoot.graph.env.graph import STAY, forward
from surefoot.graph.env.walk import GraphWalk
from tests.graph.env.toys import allowed_edges, graph_of, random_facts


def edges_of(graph, entity):
    own = slice(*np.asarray(graph.offsets)[entity : entity + 2])
    return list(zip(np.asarray(graph.labels)[own].tolist(), np.asarray(graph.targets)[own].tolist(), strict=True))


def listed(label, target, allowed):
    return sorted(zip(label[allowed].tolist(), target[allowed].tolist(), strict=True))


def edges_everywhere(graph, last):
    """For each training fact, at each entity."""

    def one(fact):
        return graph.actions(graph.question(fact), jnp.arange(graph.shape.entities), last=last)

    return jax.device_get(jax.jit(jax.vmap(one))(np.arange(graph.shape.facts)))


@pytest.mark.parametrize(("inverse", "last"), [(True, False), (True, True), (False, True)])
def test_both_masks_match_a_plain_loop(inverse, last):
    facts = random_facts(entities=9, relations=2, count=70)
    graph = graph_of(facts, inverse=inverse)
    assert graph.shape.most_answers > 4
    edges = edges_everywhere(graph, last)
    for number, fact in enumerate(facts):
        for here in range(9):
            expected = allowed_edges(facts, fact, here, last=last, inverse=inverse)
            assert listed(*(part[number, here] for part in edges)) == expected


def test_a_walk_stays_where_every_edge_is_hidden():
    edges = edges_everywhere(graph_of([(0, 0, 1), (0, 0, 2)], inverse=False), last=True)
    assert listed(*(part[0, 2] for part in edges)) == [(STAY, 2)]


def test_a_hub_keeps_its_edges_to_the_highest_pagerank():
    spokes = [(0, 0, leaf) for leaf in range(1, 9)]
    fans = [(fan, 1, 7) for fan in (9, 10, 11)] + [(12, 1, 4), (13, 1, 4)]
    graph = graph_of(spokes + fans, max_actions=3)
    assert edges_of(graph, 0) == [(STAY, 0), (forward(0), 7), (forward(0), 4)]
    assert edges_of(graph, 1) == [(STAY, 1), (forward(0) + 1, 0)]


def test_memory_follows_the_edges_with_a_hub():
    facts = [(0, 0, leaf) for leaf in range(1, 100_001)]
    graph = graph_of(facts, hops=None)
    assert (graph.shape.width, graph.shape.hops) == (128, 3)
    assert sum(array.nbytes for array in jax.tree.leaves(graph)) < 64 * len(facts)
    assert edges_of(graph, 100_000) == [(STAY, 100_000), (forward(0) + 1, 0)]


def test_the_environment_walks_the_allowed_edges_and_pays_at_the_answer():
    env = GraphWalk(hops=2, few_shot=["sibling"])
    facts = env.dataset.facts["train"]

    def episode(key):
        state, seen = env.reset(key)[0], []
        for key_ in jax.random.split(key):
            mask = env.action_mask(state)
            edges = env.graph.actions(
                env.graph.question(state.fact), state.entities[state.step][None], last=len(seen) == 1
            )
            state, outcome = env.step(state, jax.random.categorical(key_, jnp.log(mask)), key_)
            seen.append((mask, edges, outcome))
        return state, seen

    walks, seen = jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 200)))
    asked = facts[walks.fact]
    assert set(asked[:, 1]) == set(range(5)) - {env.dataset.relations.number("sibling")}
    np.testing.assert_array_equal(walks.entities[:, 0], asked[:, 0])
    for step, (mask, edges, outcome) in enumerate(seen):
        np.testing.assert_array_equal(mask, edges.allowed[:, 0])
        np.testing.assert_array_equal(outcome.terminated, step == 1)
        np.testing.assert_array_equal(outcome.reward, (step == 1) & (walks.entities[:, 2] == asked[:, 2]))
        for fact, labels, entities in zip(asked, walks.labels, walks.entities, strict=True):
            assert (labels[step + 1], entities[step + 1]) in allowed_edges(facts, fact, entities[step], last=step == 1)
    assert seen[1][2].reward.any()


def test_only_training_facts_are_edges():
    env = GraphWalk()
    edges = {(start, *edge) for start in range(env.graph.shape.entities) for edge in edges_of(env.graph, start)}
    train = env.dataset.facts["train"].tolist()
    assert len(train) < len(set(family_facts()))
    expected = {(h, forward(r), t) for h, r, t in train} | {(t, forward(r) + 1, h) for h, r, t in train}
    assert {edge for edge in edges if edge[1] != STAY} == expected


def test_few_shot_relations_come_by_name_or_from_a_file(tmp_path):
    (tmp_path / "few.txt").write_bytes("\ufeffspouse\r\n\r\nchild \r\n".encode())
    for few_shot in (["child", "spouse"], [str(tmp_path / "few.txt")]):
        env = GraphWalk(few_shot=few_shot)
        assert np.array(env.dataset.relations.names)[env.few_shot].tolist() == ["child", "spouse"]
    with pytest.raises(SurefootError, match="nearest are 'spouse'"):
        GraphWalk(few_shot=["spose"])
    with pytest.raises(SettingError, match="no relation to learn from"):
        GraphWalk(few_shot=env.dataset.relations.names)


def test_doubts_about_the_files_become_warnings(tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.txt").write_text("a,r,b\nb,r,c\n")
    with pytest.warns(UserWarning, match="2 test fact"):
        GraphWalk(data=tmp_path)
