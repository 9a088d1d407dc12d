import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from surefoot.graph.env.graph import START, Question, forward
from surefoot.graph.learning.beam import beam_search
from tests.graph.env.toys import allowed_edges, graph_of, random_facts
from tests.graph.learning.toys import Table, every_path, model_of, network_for

search = jax.jit(beam_search, static_argnums=(2, 3))


@pytest.mark.parametrize(
    ("beam", "merge", "expected"),
    [
        (4, "best", {"hax": 0.24, "hay": 0.21, "haz": 0.15, "hbw": 0.12}),
        (4, "sum", {"hay": 0.41, "hax": 0.24, "haz": 0.23, "hbw": 0.12}),
        (4, "norm", {"hay": 0.29, "hax": 0.24, "haz": 0.17, "hbw": 0.12}),
        (1, "sum", {"hax": 0.24}),
    ],
)
def test_a_worked_example(beam, merge, expected):
    names, entries = "habxyzw", np.full((7, 4, 7), -50.0, np.float32)
    chances = {"ha": 0.6, "hb": 0.4, "ax": 0.4, "ay": 0.35, "az": 0.25, "by": 0.5, "bw": 0.3, "bz": 0.2}
    facts = np.array([(names.index(start), 0, names.index(end)) for start, end in chances])
    entries[facts[:, 0], forward(0), facts[:, 2]] = np.log(list(chances.values()))
    model = model_of(graph_of(facts, inverse=False), Table(entries))
    found = jax.device_get(search(model, Question(*np.int32([0, 0, -1, 0, 0])), beam, merge))
    assert ["h" + "".join(names[one] for one in path) for path in found.entities] == list(expected)
    np.testing.assert_allclose(np.exp(found.log_prob), list(expected.values()), rtol=1e-5)


def test_a_wide_beam_is_enumeration_with_the_lstm_following_each_path():
    facts = random_facts(entities=6, relations=2, count=10)
    graph = graph_of(facts, hops=3)
    network, number = network_for(graph), int(np.argmax(np.asarray(graph.counts)[:, 0]))
    asked, advance = facts[number], jax.jit(lambda *arguments: network(*arguments))
    labels, entities = jax.device_get((network.labels, network.entities))

    def log_prob(path):
        trail, total, (label, here) = (np.zeros((1, 4), np.float32),) * 2, 0.0, (START, asked[0])
        for hop, edge in enumerate(path):
            trail, z = jax.device_get(advance(trail, np.int32([label]), np.int32([here]), forward(asked[1])))
            edges = allowed_edges(facts, asked, here, last=hop == 2)
            logits = [z[0] @ np.append(labels[label], entities[target]) for label, target in edges]
            total, (label, here) = total + log_softmax(logits)[edges.index(edge)], edge
        return total

    by_end = {}
    for path in every_path(facts, asked, 3):
        by_end.setdefault(path[-1][1], {})[path] = log_prob(path)
    question = jax.jit(lambda: graph.question(number))()
    found = jax.device_get(search(model_of(graph, network), question, 64, "sum"))
    reached = np.isfinite(found.log_prob)
    assert 2 < reached.sum() == len(by_end) < 6
    assert (np.diff(found.log_prob[reached]) <= 0).all()
    for score, by, ends in zip(*(part[reached] for part in found), strict=True):
        own = by_end[ends[-1]]
        assert score == pytest.approx(logsumexp(list(own.values())), abs=1e-4)
        assert tuple(zip(by, ends, strict=True)) == max(own, key=own.get)
