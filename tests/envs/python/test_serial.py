import itertools

import numpy as np
import pytest

import surefoot as sf
from tests.envs import jax_toys, toys
from tests.envs.driving import history, opened, pairs, source_of, step


def test_copies_of_different_lengths_finish_independently():
    lengths = itertools.cycle([3, 2])  # The first environment made is only looked at.
    with opened(source_of(lambda: toys.Counter(next(lengths)))) as simulator:
        tables = history(simulator, 4)
    assert pairs(tables, 0) == [(0, 1), (1, 2), (10, 11), (11, 12)]
    assert pairs(tables, 1) == [(0, 1), (1, 2), (2, 3), (10, 11)]


@pytest.mark.parametrize("cls", [toys.Counter, jax_toys.Counter])
def test_a_waiting_copy_keeps_its_observation(cls):
    with opened(source_of(cls)) as simulator:
        shown = history(simulator, 2)["observation0"][-1]
        simulator.step([np.zeros(2, int)], np.array([True, False]))
        np.testing.assert_array_equal(simulator.records.observation[0], shown + np.array([[1], [0]]))
        assert simulator.records.valid.tolist() == [True, False]


def test_a_key_of_one_copy_is_absent_in_the_others():
    rows = itertools.cycle([{"cost": 0.7, "extra": {"own": 5}}, {"cost": 0}])
    with opened(source_of(lambda: toys.Counter(**next(rows)), ("own",)), exact=True) as simulator:
        after = history(simulator, 1)[1]
    assert after["costs"][:, 0].tolist() == [0, 0.7]
    np.testing.assert_array_equal(after["extras"][:, 1], [np.nan, 5])


def test_a_cost_that_stops_coming_is_an_error():
    env = toys.Counter()
    with opened(source_of(env)) as simulator:
        history(simulator, 1)
        env.cost = None
        with pytest.raises(sf.SurefootError, match="a later one gave none"):
            step(simulator)


def test_only_what_a_factory_made_is_closed():
    made, own = [], toys.Counter()
    for env in (own, lambda: made.append(toys.Counter()) or made[-1]):
        with opened(source_of(env)) as simulator:
            simulator.close()
    assert [env.closings for env in (own, *made)] == [0, 1, 1, 1]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_factory_must_make_a_new_environment(workers):
    env = toys.Counter()
    with pytest.raises(sf.SurefootError, match="same environment each time"):
        opened(source_of(lambda: env), workers=workers)
