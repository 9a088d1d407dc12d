"""ARS's step, and the trial of candidates that both methods share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.compiled_source import CompiledSource
from surefoot.envs.envs import Envs
from surefoot.errors import SettingError
from surefoot.maths.moments import Moments

DIRECTIONS = jnp.array([[1.0, 0], [0, 1], [1, 1]])
RETURNS = jnp.array([[3.0, 1, 0], [1, 2, 5]])


def update(returns, top):
    return jax.jit(sf.ARS(directions=3, top_directions=top, learning_rate=0.02).update)(DIRECTIONS, returns)


@pytest.mark.parametrize(
    ("top", "spread", "change"),
    [
        (None, 1.632993, (-0.012247, -0.024495)),
        (2, 1.920286, (-0.015623, -0.026038)),
        (1, 2.5, (-0.04, -0.04)),
    ],
)
def test_ars_takes_the_worked_step_whatever_the_scale_of_the_returns(top, spread, change):
    found, found_spread = update(RETURNS, top)
    np.testing.assert_allclose(found, change, atol=1e-6)
    assert found_spread == pytest.approx(spread)
    np.testing.assert_allclose(update(40 * RETURNS - 1000, top)[0], change, atol=1e-6)


def test_equal_returns_give_no_step():
    np.testing.assert_array_equal(update(jnp.full((2, 3), 500.0), 2)[0], 0)


def test_a_tie_keeps_no_more_than_the_top_directions():
    change, _ = update(jnp.array([[1.0, 1, 1], [0, 0, 0]]), 1)
    assert any(np.allclose(change, 0.04 * direction) for direction in DIRECTIONS)


def test_more_top_directions_than_directions_are_refused():
    with pytest.raises(SettingError, match="top_directions=4 is more than the 3"):
        sf.ARS(directions=3, top_directions=4)


def test_pooled_moments_are_those_of_all_the_values():
    groups = np.split(np.random.default_rng(0).normal([100, 0], [1, 5], (30, 2)), [4, 5, 17])
    own, *others = (Moments(jnp.float32(len(part)), part.mean(axis=0), part.var(axis=0)) for part in groups)
    stacked = jax.tree.map(lambda *parts: np.reshape(parts, (2, 2, *parts[0].shape)), *others, Moments.empty((2,)))
    pooled, values = jax.jit(Moments.pooled)(own, stacked), np.concatenate(groups)
    assert pooled.count == 30
    np.testing.assert_allclose(pooled.mean, values.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(pooled.variance, values.var(axis=0), rtol=1e-4)


class Count(sf.Env):
    """It shows (time, length, 7.3) and pays the action. It ends at a length of 2 to 6."""

    observation_space = spaces.Box(0.0, 9.0, (3,))
    action_space = spaces.Box(-100.0, 100.0, (1,))

    def reset(self, key):
        state = jnp.array([0, 2 + jax.random.bits(key, (), jnp.uint8) % 5, 7.3], jnp.float32)
        return state, state

    def step(self, state, action, key):
        state = state.at[0].add(1)
        return state, sf.Outcome(state, action[0], terminated=state[0] == state[1])


@pytest.fixture(scope="module")
def tried():
    """Three candidates that act 10·time + (10, 20, 30), for two episodes each on five copies, cut after 4 steps."""
    settings = {"hidden_sizes": (), "normalise_observations": True}
    algorithm = sf.ARS(episodes=2, episode_steps=4, alive_bonus=1.5, **settings)
    envs = Envs(CompiledSource(Count(), ()), 5)

    def trial(key):
        model, starts = algorithm.init_model(envs.spec, key), jax.random.split(key, (3, 2))
        weights = jnp.array([[0.1, 0, 0, bias] for bias in (0.1, 0.2, 0.3)])
        done = algorithm.tried(envs, envs.batch().reset(key), model, weights, starts, key)
        return done, starts

    done, starts = jax.jit(trial)(jax.random.key(2))
    lengths = np.asarray(jax.jit(jax.vmap(jax.vmap(Count().reset)))(starts)[0][..., 1], int)
    assert lengths.min() < 4 < lengths.max()
    return done, lengths


def test_the_alive_bonus_is_taken_from_the_fitness_and_not_from_the_log(tried):
    """The returns also show that the normaliser stood still from one wave to the next."""
    trial, lengths = tried
    steps = np.minimum(lengths, 4)
    returns = np.array([[10], [20], [30]]) * steps + 10 * steps * (steps - 1) / 2
    np.testing.assert_allclose(trial.fitness, (returns - 1.5 * steps).mean(axis=1), rtol=1e-5)
    assert trial.tally.returns == pytest.approx(returns.sum())
    assert (trial.tally.episodes, trial.tally.steps) == (6, steps.sum())


def test_the_normaliser_has_seen_each_state_that_was_acted_on_once(tried):
    trial, lengths = tried
    states = np.array([(time, length, 7.3) for length in lengths.flat for time in range(min(length, 4))])
    (moments,) = trial.model.normaliser.moments
    assert moments.count == len(states)
    np.testing.assert_allclose(moments.mean, states.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, states.var(axis=0), rtol=1e-5, atol=1e-12)
    (seen,) = trial.model.normaliser((states.astype(np.float32),))
    np.testing.assert_array_equal(seen[:, 2], 0, "A constant entry is no signal.")
