"""Plans for the next generation, as properties over many keys."""

import dataclasses

import jax
import numpy as np
import pytest

from surefoot.algorithms.teams import selection
from surefoot.algorithms.teams.breeding import Breeder, Lines
from tests.algorithms.teams.toys import over_keys

SIZE, TRIALS = 10, 3000
SLOTS = np.arange(SIZE)
FITNESS = np.float32([3, 9, 0, 5, 7, 1, 8, 2, 6, 4])


def test_a_tournament_picks_each_rank_as_often_as_it_should():
    winners = jax.jit(lambda: selection.tournaments(FITNESS, 50_000, jax.random.key(0)))()
    expected = ((FITNESS + 1) ** 3 - FITNESS**3) / SIZE**3
    np.testing.assert_allclose(np.bincount(winners, minlength=SIZE) / 50_000, expected, atol=0.006)


@pytest.fixture(scope="module", params=[True, False], ids=["migrant", "alone"])
def plans(request):
    """For any number of elites, in any slots: who is one, the plan, and whether it has a migrant."""

    def one(key):
        fitness_key, elite_key, count_key, key = jax.random.split(key, 4)
        elite = (
            selection.ranks(jax.random.uniform(elite_key, (SIZE,)))
            < 1 + (SIZE - 1) * jax.random.uniform(count_key) // 1
        )
        fitness = jax.random.uniform(fitness_key, (SIZE,)) * 5 // 1
        return elite, selection.by_tournament(fitness, elite, migrates=request.param, key=key)

    return *over_keys(one, TRIALS), request.param


def test_each_elite_has_one_protected_copy_and_nothing_else_but_the_migrant_is_protected(plans):
    elite, plan, migrates = plans
    assert set(elite.sum(axis=1)) == set(range(1, SIZE))
    copies = plan.protected & ~plan.migrant
    assert (plan.parents[copies][:, 0] == plan.parents[copies][:, 1]).all()
    np.testing.assert_array_equal(((plan.parents[..., :1] == SLOTS) & copies[..., None]).sum(axis=1), elite)
    assert (plan.migrant.sum(axis=1) == migrates).all()
    assert plan.protected[plan.migrant].all()
    assert not plan.selected[plan.migrant].any()


def test_only_the_selected_are_parents_and_they_keep_their_slots_while_any_is_free(plans):
    elite, plan, migrates = plans
    assert plan.selected[elite].all()
    assert (plan.selected.sum(axis=1) < SIZE).all()
    assert np.take_along_axis(plan.selected[..., None], plan.parents, axis=1)[~plan.migrant].all()
    stays = np.take_along_axis(plan.parents, plan.child[..., None], axis=2)[..., 0] == SLOTS
    roomy = (~plan.selected).sum(axis=1) >= elite.sum(axis=1) + migrates
    assert roomy.any()
    assert stays[roomy[:, None] & plan.selected].all()
    assert stays[elite].all()


def test_the_other_free_slots_take_the_children_of_an_elite(plans):
    elite, plan, _ = plans
    filled = ~plan.selected & ~plan.protected
    assert np.take_along_axis(elite, plan.parents[..., 0], axis=1)[filled].all()
    assert not np.take_along_axis(elite, plan.parents[..., 1], axis=1)[filled].all()


def test_a_crossing_has_one_couple_and_two_different_children(plans):
    _, plan, _ = plans
    crossed = plan.parents[..., 0] != plan.parents[..., 1]
    siblings = (plan.crossing[:, :, None] == plan.crossing[:, None]) & ~np.eye(SIZE, dtype=bool)
    trial, first, second = np.nonzero(siblings & crossed[:, :, None])
    assert len(trial)
    np.testing.assert_array_equal(plan.parents[trial, first], plan.parents[trial, second])
    assert (plan.child[trial, first] != plan.child[trial, second]).all()


def test_about_a_tenth_of_the_pairs_of_winners_are_crossed(plans):
    elite, plan, _ = plans
    crossed, staying = plan.parents[..., 0] != plan.parents[..., 1], plan.selected & ~plan.protected
    # An elite may or may not have won, so the number of pairs is only known between bounds.
    fewest, most = ((flags.sum(axis=1) // 2).sum() for flags in (staying & ~elite, staying))
    assert 0.09 * fewest < (crossed & staying).sum() / 2 < 0.11 * most


def test_a_line_is_scored_by_its_last_ten_generations_and_joins_the_elites():
    history = np.zeros((SIZE, 10), np.float32)
    history[:, 0], history[2, 1] = FITNESS, 40
    lines = dataclasses.replace(Lines.start(SIZE).scored(history[:, 0]), history=history)
    np.testing.assert_allclose(lines.lineage(2)[:3], [1.875, 5.625, 15])
    np.testing.assert_allclose(lines.lineage(50)[:3], [0.975, 2.925, 3], rtol=1e-6)
    plan = jax.jit(lambda: Breeder(1, True, 0, 0.9).plan(lines, 2, migrates=False, key=jax.random.key(0)))()
    assert sorted(np.asarray(plan.parents)[plan.protected, 0]) == [1, 2]


def test_an_anchor_is_both_good_and_unlike_those_before_it():
    lineage, place = np.float32([5, 4, 3, 2, 1]), np.float32([0, 0.1, 9, 1, 2])
    chosen = jax.jit(lambda: selection.choose_anchors(lineage, (place[:, None] - place) ** 2, 2))()
    assert np.flatnonzero(chosen).tolist() == [0, 2]


def test_multipoint_search_keeps_elites_and_anchors_and_breeds_from_anchors_by_their_fitness():
    elite, anchor = FITNESS >= 8, np.isin(SLOTS, [0, 1, 8])
    fitnesses = np.stack([FITNESS, 0 * FITNESS, FITNESS - 20])

    def one(key):
        return jax.vmap(lambda own: selection.by_anchors(own, elite, anchor, migrates=True, key=key))(fitnesses)

    plan, kept = over_keys(one, 1000), elite | anchor
    assert (plan.parents[..., kept, :] == SLOTS[kept, None]).all()
    assert plan.protected[..., kept].all()
    assert (plan.migrant[..., ~kept].sum(axis=-1) == 1).all()
    assert anchor[plan.parents[..., ~kept, :]].all()
    assert (plan.parents[..., 0] != plan.parents[..., 1]).sum(axis=-1).max() == 1
    for i, shares in enumerate([[3 / 18, 9 / 18, 6 / 18], [1 / 3] * 3, [0, 2 / 3, 1 / 3]]):
        drawn = plan.parents[:, i, :, 0][~plan.protected[:, i]]
        np.testing.assert_allclose(np.bincount(drawn, minlength=SIZE)[anchor] / len(drawn), shares, atol=0.03)
