"""Learned simulators."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot.algorithms.assisted.learned import LearnedWorld
from surefoot.envs.batch import View
from surefoot.envs.envs import Envs
from surefoot.experience.ring import Ring
from surefoot.parts import Stream, collect
from tests.algorithms.assisted.known import KEY, linear, source


def fitted(real, hidden_sizes, updates, only=None):
    size = real.spec.observations.size
    model, batch = linear(real, (np.zeros((size, 1)), [0]), (np.zeros((size, 1)), [0])), Envs(real, 32).batch()

    def fit():
        _, rollout = collect(batch, model, Stream.start(batch, model, KEY), 16, jax.random.key(1))
        return LearnedWorld.make(real.spec, hidden_sizes, 1000, KEY).fitted(rollout, model.actor, updates, KEY, only)[0]

    return jax.jit(fit)()


def imagined(world, real, observations, actions, known=None):
    imagine, keys = world.simulator(real.spec, 1, known).imagine, jax.random.split(KEY, len(actions))
    return jax.device_get(
        jax.jit(imagine)(View((np.float32(observations),), None), (np.float32(actions),), keys, None)[1]
    )


@functools.cache
def cart():
    real = source("surefoot/CartPoleBalance")
    return fitted(real, (32, 32), 600), real


def test_a_linear_model_recovers_a_and_b_across_resets():
    real = source("surefoot/LQR", noise_std=0.0, max_episode_steps=3)
    world, points = fitted(real, (), 3000), np.eye(4, 3)
    result = imagined(world, real, points[:, :2], points[:, 2:], real.env.outcome_of)
    assert_allclose(result.successor[0], [[1, 0], [0.1, 1], [0, 0.1], [0, 0]], atol=1e-3)
    assert_allclose(result.reward, [-1, -1, -0.1, 0])
    assert (world.moves.filled, world.starts.filled) == (16 * 32, 6 * 32)


def test_each_network_takes_its_own_number_of_minibatches():
    real = source("surefoot/LQR")
    uneven = fitted(real, (), 5, {"change": 5, "ending": 5, "reward": 0}).dynamics.nets
    even, fresh = fitted(real, (), 5).dynamics.nets, LearnedWorld.make(real.spec, (), 1, KEY).dynamics.nets
    assert_allclose(uneven["change"][1].weight, even["change"][1].weight)
    assert_allclose(uneven["reward"][1].weight, fresh["reward"][1].weight, rtol=1e-5)
    assert not np.allclose(even["reward"][1].weight, fresh["reward"][1].weight)


def test_the_reward_and_the_ending_are_learned_and_actions_are_clipped():
    falling = np.array([-0.06, 0.18, -0.7, 2])
    result = imagined(*cart(), [0 * falling, 0 * falling, falling, -falling], [[1], [5], [0], [0]])
    assert (result.successor[0][0] == result.successor[0][1]).all()
    assert_allclose(result.successor[0][0], (0.011230, -0.027848, 0.373702, -0.922854), rtol=0.2)
    assert_allclose(result.reward, 1, atol=1e-5)
    assert result.terminated.tolist() == [False, False, True, True]


@pytest.mark.parametrize(("factor", "ends"), [(0.0, False), (np.nan, True)])
def test_a_zero_output_predicts_no_change_and_one_that_is_not_finite_ends_the_episode(factor, ends):
    world, real = cart()
    head = jax.tree.map(lambda part: factor * np.asarray(part), world.dynamics.nets["change"][1])
    dynamics = eqx.tree_at(lambda own: own.nets["change"][1], world.dynamics, head)
    result = imagined(dataclasses.replace(world, dynamics=dynamics), real, [[0.01, 0.02, 0.03, 0.04]], [[1]])
    assert_allclose(result.successor[0], [[0.01, 0.02, 0.03, 0.04]])
    assert (result.terminated.item(), result.reward.item()) == (ends, pytest.approx(1.0 - ends, abs=1e-5))


def test_a_ring_keeps_the_latest_wanted_rows_of_more_than_it_holds():
    rows = jnp.arange(10)
    ring = jax.jit(lambda: Ring.empty(rows, 3).adding(rows[:2]).adding(rows, rows % 2 == 1).adding(rows[:1]))()
    assert (sorted(ring.rows.tolist()), ring.filled) == ([0, 7, 9], 3)
