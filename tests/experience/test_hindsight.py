"""Hindsight replay, on replays that are filled from walks: (a real goal, the cells passed, whether it terminated)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from surefoot.envs.batch import Episode, Transition, View
from surefoot.envs.goals import Goals
from surefoot.experience.hindsight import goal_rows, including_goals, relabel
from surefoot.experience.replay import Picks
from surefoot.experience.rollout import Rollout
from surefoot.experience.store import settled
from surefoot.networks.normaliser import Normaliser
from tests.experience.test_replay import BLOCK, GAMMA, add, blank, spec_of

CELL = spaces.Box(-np.inf, np.inf, (1,))
SPEC = spec_of(spaces.Dict(achieved_goal=CELL, desired_goal=CELL))
SLOTS, DRAWS, KEY = 8, 4000, jax.random.key(0)
ENDS, NEVER_ENDS, DOES_NOT_SAY = 1.0, 0.0, np.nan


def goals_that(ends):
    """Arriving pays 1, and `ends` is what compute_terminated makes of it."""

    def goal_reward_fn(achieved, desired, info):
        there = (achieved == desired)[:, 0].astype(float)
        return jnp.stack([there, jnp.ones_like(there), ends * there])

    return Goals(SPEC, goal_reward_fn)


def rollout_of(*copies):
    columns = []
    for walks in copies:
        rows = [
            (cells[t], cells[t + 1], goal, t, t == len(cells) - 2, terminated, True)
            for goal, cells, terminated in walks
            for t in range(len(cells) - 1)
        ]
        columns.append(rows + [(-9, -9, -9, 1, False, False, False)] * (4 * BLOCK - len(rows)))
    before, after, goal, time, last, terminated, valid = np.float32(columns).T
    reward, costs, seen = valid * (after == goal), after[..., None], goal[..., None]
    episode = Episode(reward, np.int32(time + 1), costs)
    endings = last * terminated > 0, last > terminated
    taken = Transition((after[..., None], seen), reward, costs, np.nan * costs, *endings, valid > 0, episode)
    return Rollout(View((before[..., None], seen), None), time == 0, None, costs / 512, taken)


def filled(*walks):
    return holding(rollout_of(*(*walks, [])[:2]))


def holding(whole):
    replay = blank(SPEC, 2 * SLOTS, 2, hindsight=True)()
    for start in range(0, len(whole.first), BLOCK):
        replay = settled(add(replay, jax.tree.map(lambda part, at=start: part[at : at + BLOCK], whole)))
    return replay


@functools.partial(jax.jit, static_argnames=("strategy", "n_step"))
def _read(replay, picks, ends, share, strategy, n_step):
    goals = goals_that(ends)
    hindsight = relabel(replay, picks, goals, strategy=strategy, share=share, n_step=n_step, key=KEY)
    return hindsight.minibatch(replay, picks, goals, gamma=GAMMA)


def read(walk, ends=ENDS, share=1.0, strategy="future", n_step=1):
    """Many minibatch rows of one walk, as (cell, goal, reward, cost, next cell, next goal, discount)."""
    picks = Picks(np.arange(DRAWS, dtype=np.int32) % (len(walk[1]) - 1), np.zeros(DRAWS, np.int32))
    batch = _read(filled([walk]), picks, ends, share, strategy, n_step)
    columns = jax.device_get([*batch.observation, batch.reward, batch.costs, *batch.successor, batch.discount])
    return np.column_stack(columns).astype(float).round(4)


def outcomes(rows, goal):
    """For each cell, the (reward, discount) of its rows with that goal."""
    found = np.unique(rows[rows[:, 1] == goal][:, [0, 2, 6]], axis=0)
    assert len(found) == len(set(found[:, 0]))
    return {cell: (reward, discount) for cell, reward, discount in found.tolist()}


HELD = {0: [[7, 8, 9], [10], [11, 12, 13, 14]], 1: [[0, 1], [2, 3, 4]]}
ALLOWED = {
    "future": lambda copy, episode, step: [(copy, other) for other in episode if other >= step],
    "final": lambda copy, episode, step: [(copy, episode[-1])],
    "episode": lambda copy, episode, step: [(copy, other) for other in episode],
    "random": lambda *_: [(copy, step) for copy, episodes in HELD.items() for steps in episodes for step in steps],
}


@pytest.mark.parametrize("strategy", ALLOWED)
def test_each_strategy_draws_evenly_from_its_own_steps_among_those_that_are_held(strategy):
    """The first copy's ring has lost an episode and the start of the next. The second's is not full."""
    replay = filled(*([(-1, range(length + 1), False) for length in lengths] for lengths in ([4, 6, 1, 4], [2, 3])))
    rows = [(copy, episode, step) for copy, episodes in HELD.items() for episode in episodes for step in episode]
    picks = Picks(*(np.tile(np.int32([row[at] for row in rows]), (DRAWS, 1)) for at in (2, 0)))
    drawn = jax.device_get(jax.jit(goal_rows, static_argnums=2)(replay, picks, strategy, KEY))
    for row, copies, steps in zip(rows, drawn.env.T, drawn.step.T, strict=True):
        found, counts = np.unique(np.column_stack([copies, steps]), axis=0, return_counts=True)
        assert list(map(tuple, found.tolist())) == ALLOWED[strategy](*row)
        np.testing.assert_allclose(counts / DRAWS, 1 / len(counts), atol=0.035)


def test_a_future_goal_is_on_both_sides_of_a_step_and_is_judged_on_where_the_step_led():
    cell, goal, reward, cost, after, next_goal, _ = read((99, range(9), False)).T
    assert (goal > cell).all()
    np.testing.assert_array_equal([after, cost, next_goal, reward], [cell + 1, cell + 1, goal, after == goal])
    assert reward.mean() == pytest.approx(0.339732, abs=0.025)


def test_the_rows_that_are_not_chosen_are_as_stored():
    rows = read((99, [0, 1, 2], True), share=0.8)
    assert np.mean(rows[:, 1] == 99) == pytest.approx(0.2, abs=0.025)
    assert outcomes(rows, 99) == {0: (0, GAMMA), 1: (0, 0)}


def test_the_new_goal_ends_the_walk_and_the_old_one_no_longer_does():
    rows = read((3, [0, 1, 2, 3], True), strategy="episode")
    assert outcomes(rows, 2) == {0: (0, GAMMA), 1: (1, 0), 2: (0, GAMMA)}


@pytest.mark.parametrize(("terminated", "discount"), [(True, 0), (False, GAMMA)])
@pytest.mark.parametrize("ends", [ENDS, NEVER_ENDS, DOES_NOT_SAY])
def test_an_ending_away_from_the_goal_stays_and_a_time_limit_still_bootstraps(ends, terminated, discount):
    assert outcomes(read((9, [0, 1, 2, 3], terminated), ends, strategy="episode"), 2)[2] == (0, discount)


def test_where_success_does_not_terminate_a_new_goal_does_not_either():
    assert outcomes(read((3, [0, 1, 2, 3], False), NEVER_ENDS), 2) == {0: (0, GAMMA), 1: (1, GAMMA)}


def test_relabelling_with_the_real_goal_gives_the_stored_steps():
    assert outcomes(read((3, [0, 1, 2, 3], True)), 3) == {0: (0, GAMMA), 1: (0, GAMMA), 2: (1, 0)}


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        (
            ENDS,
            [[0, 0.9, 2.8, 2, 0], [1, 1, 2, 2, 0], [2, 0, 10.65, 5, 0.729], [3, 0, 8.5, 5, 0.81], [4, 0, 5, 5, 0.9]],
        ),
        (NEVER_ENDS, [[0, 0.9, 5.23, 3, 0.729], [1, 1, 7.94, 4, 0.729], [2, 0, 10.65, 5, 0.729]]),
    ],
)
def test_several_steps_sum_the_new_rewards_up_to_the_new_ending(ends, expected):
    rows = read((5, range(6), ends == ENDS), ends, strategy="episode", n_step=3)
    found = np.unique(rows[rows[:, 1] == 2][:, [0, 2, 3, 4, 6]], axis=0)
    np.testing.assert_allclose(found[: len(expected)], expected)


def test_the_normaliser_counts_achieved_goals_as_desired_ones():
    rollout = rollout_of([(9, [0, 1, 2], False)], [(9, [4, 6], False)])
    seen = jax.jit(lambda: including_goals(Normaliser.make(SPEC.observations), rollout, goals_that(ENDS)))()
    for moments, values in zip(seen.moments, ([0, 1, 4], [9, 9, 9, 1, 2, 6]), strict=True):
        assert (moments.mean[0], moments.variance[0]) == pytest.approx((np.mean(values), np.var(values)))


@pytest.mark.parametrize(("walk", "discount"), [((3, [0, 1, 2, 3], True), 0), ((1, [0, 1, 2, 3], False), GAMMA)])
def test_without_compute_terminated_a_new_goal_ends_the_walk_unless_real_ones_went_on(walk, discount):
    assert outcomes(read(walk, DOES_NOT_SAY), 2)[1] == (1, discount)


@pytest.mark.parametrize(
    ("successes", "ends_within"),
    [([0, 0, 0, 0, 1], 0.5), ([0, 0, 0, 0, 0], 0), ([1, 0, 0, 0, 0], 0.25), ([np.nan] * 5, 0)],
    ids=["a threshold", "never reached", "not by nearness", "not reported"],
)
def test_under_a_dense_reward_a_new_goal_is_reached_from_as_far_as_a_real_one(successes, ends_within):
    def by_distance(achieved, desired, info):
        reward = -jnp.abs(achieved - desired)[:, 0]
        return jnp.stack([reward, 0 * reward, DOES_NOT_SAY * reward])

    cells = np.float32([0, 1, 1.25, 1.75, 2.5, 3.5])
    rollout = rollout_of([(4, cells, True)], [])
    reported = np.zeros_like(rollout.transition.extras)
    reported[:5, 0, 0] = successes
    taken = dataclasses.replace(rollout.transition, extras=reported, terminated=reported[..., 0] > 0)
    replay, goals = holding(dataclasses.replace(rollout, transition=taken)), Goals(SPEC, by_distance)
    picks = Picks(np.arange(DRAWS, dtype=np.int32) % 5, np.zeros(DRAWS, np.int32))
    found = jax.jit(lambda: relabel(replay, picks, goals, strategy="episode", share=1.0, n_step=1, key=KEY))()
    distance = np.abs(cells[1:][picks.step] - found.goal[:, 0])
    np.testing.assert_array_equal(found.terminated[:, 0], distance <= ends_within)
