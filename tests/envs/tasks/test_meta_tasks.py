"""The task families that ship, against returns that are known exactly."""

import contextlib
import itertools

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.family import FIRST_HELD_OUT, seed_with_task
from surefoot.envs.tasks.cheetah import HalfCheetahDirection, HalfCheetahTargetSpeed
from surefoot.envs.tasks.grid_goal import GridGoal
from surefoot.envs.tasks.points import Navigation2D, SparsePoint
from surefoot.envs.tasks.tabular import Bandit, TabularMDP
from tests.envs.driving import opened, source_of


def play(family, act, steps, count):
    """`count` tasks, and the observations, rewards and lengths of an episode of each under `act(task, seen, key)`."""

    def one(key):
        keys = jax.random.split(key, (1 + steps, 2))
        drawn = family.sample_task(keys[0, 0])
        family.set_task(drawn)

        def step(carry, keys):
            state, seen, over = carry
            state, outcome = family.step(state, act(drawn, seen, keys[0]), keys[1])
            return (state, outcome.observation, over | outcome.terminated), (outcome, ~over)

        outcomes, live = jax.lax.scan(step, (*family.reset(keys[0, 1]), False), keys[1:])[1]
        return drawn, outcomes.observation, outcomes.reward * 1.0 * live, live.sum()

    return jax.device_get(jax.jit(lambda: jax.vmap(one)(jax.random.split(jax.random.key(0), count)))())


def full_speed(goal, position, key=None):
    return 10 * (goal - position)


def test_navigation_to_one_goal():
    goal, env = np.array([0.3, -0.2]), "surefoot/Navigation2D"
    still = sf.evaluate(lambda _: [0, 0], env, episodes=1, task=goal)
    assert (still.mean_return, still.lengths[0], still.success_rate) == (pytest.approx(-36.0555, abs=1e-3), 100, 0)
    fast = sf.evaluate(lambda position: full_speed(goal, position), env, episodes=1, task=goal)
    assert (fast.mean_return, fast.lengths[0], fast.success_rate) == (pytest.approx(-0.323607, abs=1e-5), 3, 1)


@pytest.mark.parametrize(
    ("act", "mean", "error"),
    [(full_speed, -0.5061, 0.02), (lambda goal, position, key: jax.random.normal(key, (2,)), -71.3, 2)],
    ids=["full speed", "noise"],
)
def test_navigation_over_its_goals(act, mean, error):
    goals, _, rewards, _ = play(Navigation2D(), act, 100, 3000)
    assert rewards.sum(axis=1).mean() == pytest.approx(mean, abs=error)
    assert 100 * np.linalg.norm(goals, axis=1).mean() == pytest.approx(38.26, abs=0.8)
    np.testing.assert_allclose([goals.min(axis=0), goals.max(axis=0)], [[-0.5] * 2, [0.5] * 2], atol=0.01)


def test_navigation_ends_within_a_square():
    env, here = Navigation2D(), np.zeros(2)
    for goal, ends in (([0.009, -0.009], True), ([0.011, 0], False)):
        env.set_task(np.array(goal))
        assert env.step(here, here, None)[1].terminated == ends


def test_sparse_point_pays_only_near_its_goal():
    goal = np.array([0.03, 0.97])
    distances = np.linalg.norm(np.outer(0.1 * np.arange(1, 101), [0, 1]) - goal, axis=1)
    sparse = sf.evaluate(lambda _: [0, 1], "surefoot/SparsePoint", episodes=1, task=goal)
    np.testing.assert_allclose(sparse.episode_returns, [[(1 - distances[7:11]).sum()] * 3], rtol=1e-5)
    dense = SparsePoint(dense=True)
    dense.set_task(goal)
    assert dense.step(np.zeros(2), np.array([0.0, 7.0]), None)[1].reward == pytest.approx(-distances[0])


@pytest.mark.parametrize(("full_circle", "height"), [(False, 2 / np.pi), (True, 0)])
def test_sparse_points_goals(full_circle, height):
    goals = jax.jit(jax.vmap(SparsePoint(full_circle).sample_task))(jax.random.split(jax.random.key(0), 3000))
    np.testing.assert_allclose(np.linalg.norm(goals, axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(np.mean(np.asarray(goals), axis=0), [0, height], atol=0.04)


@pytest.mark.parametrize(
    ("arms", "act", "mean"), [(5, lambda means, *_: means.argmax(), 5 / 6), (10, lambda *_: 9, 0.5)]
)
def test_a_bandits_pull(arms, act, mean):
    means, _, rewards, lengths = play(Bandit(arms), act, 2, 10_000)
    assert (means.shape[1], set(lengths), set(rewards[:, 0])) == (arms, {1}, {0, 1})
    assert rewards[:, 0].mean() == pytest.approx(mean, abs=0.015)


def test_a_gaussian_bandit_adds_unit_noise():
    means, _, rewards, _ = play(Bandit(gaussian=True), lambda *_: 2, 1, 10_000)
    noise = rewards[:, 0] - means[:, 2]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.03)


def test_a_bandits_trial_is_its_pulls():
    arms, kwargs = itertools.cycle([0, 1]), {"arms": 2, "pulls": 4}
    score = sf.evaluate(lambda _: next(arms), "surefoot/Bandit", episodes=1, env_kwargs=kwargs, task=[0, 1])
    assert score.episode_returns.tolist() == [[0, 1, 0, 1]]


def test_the_statistics_of_random_mdps():
    tables, states, rewards, _ = play(env := TabularMDP(), lambda *_: 3, env.max_episode_steps, 1500)
    odds, means = tables["transitions"], tables["rewards"]
    assert (odds.shape[1:], env.trial_episodes) == ((10, 5, 10), 10)
    np.testing.assert_allclose(odds.sum(axis=-1), 1, rtol=1e-5)
    assert odds.var() == pytest.approx(9 / 1100, rel=0.02)  # That of a flat Dirichlet.
    assert (means.mean(), means.std()) == pytest.approx((1, 1), abs=0.02)
    assert rewards.sum(axis=1).mean() == pytest.approx(10, abs=0.5)
    task, before = np.arange(1500)[:, None], np.pad(states[:, :-1], ((0, 0), (1, 0)))
    assert (rewards - means[task, before, 3]).std() == pytest.approx(1, abs=0.03)
    # A draw from the right row has odds of 10 E[p²] on average, and one from another row 0.1.
    assert odds[task, before, 3, states].mean() == pytest.approx(2 / 11, abs=0.01)


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("Bandit", {"arms": 0}),
        ("Bandit", {"pulls": 2.5}),
        ("TabularMDP", {"states": True}),
        ("HalfCheetahTargetSpeed", {"top_speed": -1}),
        ("HalfCheetahTargetSpeed", {"top_speed": "fast"}),
    ],
)
def test_a_bad_argument_is_named(env, kwargs):
    with pytest.raises(sf.SurefootError, match=f"{env} needs .*{next(iter(kwargs))}"):
        source_of(f"surefoot/{env}", **kwargs)


GOALS = [cell for cell in np.ndindex(5, 5) if cell not in {(0, 0), (0, 1), (1, 0), (1, 1)}]
FIRST = [tuple(map(int, cell)) for cell in "10 20 30 40 41 31 21 22 12 13 23 33 43 42 32".split()]  # noqa: SIM905
SECOND = [(0, 1), (0, 2), (0, 3), (0, 4), (1, 4), (2, 4), (3, 4), (4, 4)]
KNOWING = 232.5 / 21


def towards(cell, here):
    x, y = np.sign(np.subtract(cell, here))
    return {(0, 0): 0, (0, 1): 1, (1, 0): 2, (0, -1): 3, (-1, 0): 4}[x, 0 if x else y]


def test_the_bayes_optimal_search_of_the_grid():
    def search(goal):
        """A function is told no rewards, so this stands in for them: it reads the goal only once it has been there."""
        path = [*FIRST, *SECOND]
        return [*path[: path.index(goal)], *[goal] * 60][:60]

    aims = itertools.chain.from_iterable(map(search, GOALS))
    score = sf.evaluate(lambda here: towards(next(aims), here), "surefoot/GridGoal", episodes=21)
    np.testing.assert_allclose(score.episode_returns.mean(axis=0), [4, KNOWING, KNOWING, KNOWING], rtol=1e-6)
    assert score.mean_return == pytest.approx(4 + 3 * 11.0714, abs=1e-3)


def test_the_grid_with_its_goal_known():
    aims = iter(np.repeat(GOALS, 60, axis=0))
    score = sf.evaluate(lambda here: towards(next(aims), here), "surefoot/GridGoal", episodes=21)
    assert (score.mean_return, score.success_rate) == (pytest.approx(930 / 21), 1)
    np.testing.assert_allclose(score.episode_returns[[GOALS.index((4, 4)), 0]], [[7.3] * 4, [13.9] * 4], rtol=1e-6)


def test_the_grid_draws_every_goal_and_has_walls():
    goals, cells, rewards, _ = play(GridGoal(), lambda goal, cell, key: jax.random.randint(key, (), 0, 5), 15, 10_000)
    drawn, counts = np.unique(goals, axis=0, return_counts=True)
    assert list(map(tuple, drawn)) == GOALS
    np.testing.assert_allclose(counts, 10_000 / 21, rtol=0.2)
    assert (cells.min(), cells.max()) == (0, 4)
    assert rewards.sum(axis=1).mean() == pytest.approx(-1.1655, abs=0.04)


def test_the_exact_belief_over_the_grid():
    source, hints = source_of("surefoot/GridGoal"), []
    with opened(source, 1) as simulator:
        simulator.reset([seed_with_task(0, FIRST_HELD_OUT + GOALS.index((0, 3)))])
        records = simulator.records
        for cell in [*FIRST, *SECOND[:5]]:
            hints.append(records.hints[0].copy())
            simulator.step([np.array([towards(cell, records.observation[0][0])])], np.ones(1, bool))
    hints = source.spec.tasks.split(np.array(hints))
    assert (hints["task"] == [0, 3]).all()
    assert (hints["index"] == 3).all()
    for step, cells in ((0, GOALS), (15, SECOND[1:]), (17, SECOND[2:]), (18, [(0, 3)]), (19, [(0, 3)])):
        expected = np.zeros((5, 5))
        expected[tuple(np.transpose(cells))] = 1 / len(cells)
        np.testing.assert_allclose(hints["belief"][step], expected.ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "task", "progress"),
    [(HalfCheetahDirection, -1, lambda v: -v), (HalfCheetahTargetSpeed, 0.1, lambda v: -abs(v - 0.1))],
)
def test_a_cheetahs_steps(family, task, progress):
    pytest.importorskip("mujoco")
    with contextlib.closing(family()) as env:
        env.set_task(task)
        assert env.reset(seed=0)[0].shape == env.observation_space.shape == (20,)
        data = env.unwrapped.data
        for step, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (200, 6)), 1):
            before = data.qpos[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            assert reward == pytest.approx(progress((data.qpos[0] - before) / 0.05) - 0.05 * action @ action)
            np.testing.assert_array_equal(observation, [*data.qpos[1:], *data.qvel, *data.subtree_com[1]])
            assert (terminated, truncated) == (False, step == 200)


def test_the_cheetahs_tasks():
    pytest.importorskip("mujoco")
    rng = np.random.default_rng(0)
    with HalfCheetahDirection() as one, HalfCheetahTargetSpeed() as other, HalfCheetahTargetSpeed(3) as fast:
        directions, *speeds = ([env.sample_task(rng) for _ in range(1000)] for env in (one, other, fast))
    assert (set(directions), np.mean(directions)) == ({1, -1}, pytest.approx(0, abs=0.1))
    np.testing.assert_allclose(np.quantile(speeds, [0, 0.5, 1], axis=1).T, [[0, 1, 2], [0, 1.5, 3]], atol=0.15)
    spec = source_of("surefoot/HalfCheetahDirection").spec
    assert (spec.max_episode_steps, spec.tasks.num_eval_tasks, spec.tasks.task_size) == (200, 2, 1)
