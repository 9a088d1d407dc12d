import jax
import numpy as np
import pytest

from surefoot.algorithms.hindsight import goal_choice
from surefoot.algorithms.hindsight.pairs import Relabeller
from tests.algorithms.hindsight import line

KEYS = jax.random.split(jax.random.key(0), 200)
distinct = jax.jit(goal_choice.distinct, static_argnums=2)


def picked(choose):
    """The real rows that a function of a key chooses, for each of many keys."""
    rows, used = jax.device_get(jax.jit(jax.vmap(choose))(KEYS))
    return [tuple(row[real].tolist()) for row, real in zip(rows, used, strict=True)]


@pytest.mark.parametrize(("resolution", "kept"), [(0.01, [1, 3, 5, 6]), (0, [1, 2, 3, 4, 5, 6])])
def test_one_usable_row_stands_for_each_rounded_value(resolution, kept):
    goals = np.float32([[1, 2], [1, 2], [1.004, 2], [0.001, 0], [-0.001, 0], [2, 1], [1.02, 2], [7, 7]])
    assert np.flatnonzero(distinct(goals, np.arange(8) % 7 > 0, resolution)).tolist() == kept


def test_every_pattern_of_bits_is_told_apart():
    patterns = np.float32(np.arange(2048)[:, None] >> np.arange(10) & 1)
    assert np.asarray(distinct(patterns, np.ones(2048, bool), 0.01)).sum() == 1024


@pytest.mark.parametrize(("count", "sets"), [(2, [(1, 2), (1, 4), (2, 4)]), (4, [(1, 2, 4)])])
def test_random_goals_are_any_of_the_usable_ones_without_repeats(count, sets):
    found = picked(lambda key: goal_choice.at_random(jax.numpy.array([0, 1, 1, 0, 1], bool), count, key))
    assert sorted({tuple(sorted(rows)) for rows in found}) == sets


def test_each_next_goal_is_the_furthest_from_those_chosen_until_none_is_left():
    goals = np.float32([0.1, 0, 0.45, 0.8, 1, 50])[:, None]
    rows, used = jax.jit(goal_choice.farthest_points, static_argnums=3)(goals, goals[:, 0] < 9, 1, 6)
    assert (rows[:5].tolist(), used.tolist()) == ([1, 4, 2, 3, 0], [True] * 5 + [False])


@pytest.mark.parametrize(("count", "rows"), [(2, {2, 3, 4}), (4, {2, 3, 4, 6})])
def test_filtering_keeps_to_the_box_of_the_varying_coordinates_and_fills_up_with_the_nearest(count, rows):
    goals = jax.numpy.array([[-5, 0], [9, 0], [0, 0], [1, 8], [2, 0], [1.5, 0], [3, 0]], float)
    desired = jax.numpy.array([[0, 0], [2, 0]], float)
    found = picked(lambda key: goal_choice.filtered(goals, jax.numpy.arange(7) != 5, desired, count, key))
    assert {len(set(each)) for each in found} == {count}
    assert {each[0] for each in found} == set().union(*found) == rows


def test_with_the_filter_htrpo_learns_from_the_goals_nearest_to_the_real_ones():
    algorithm = line.htrpo(goals=2, goal_filter=True)

    def goals(model, rollout, keys):
        relabeller = Relabeller(rollout, model, line.GOALS, line.GAMMA)
        return jax.lax.map(lambda key: algorithm.relabel(relabeller, key)[0].goal, keys)

    assert np.unique(jax.jit(goals)(line.learner_for(algorithm).model, line.rollout_of(), KEYS)).tolist() == [2, 3]
