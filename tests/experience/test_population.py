"""Whole episodes for many actors at once."""

import functools

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.experience.population import PopulationRollout
from surefoot.maths.distributions import Gaussian, Joint
from tests.envs.driving import source_of

MEMBERS, EPISODES, LIMIT = 5, 3, 4
GAINS = np.arange(1, MEMBERS + 1, dtype=np.float32)


class Stay(sf.Env):
    """It shows (time, length) and pays the action. It ends at a length of 2 to 6."""

    observation_space = spaces.Box(0.0, 9.0, (2,))
    action_space = spaces.Box(-99.0, 99.0, (1,))

    def reset(self, key):
        state = jnp.array([0, 2 + jax.random.bits(key, (), jnp.uint8) % 5], jnp.float32)
        return state, state

    def step(self, state, action, key):
        state = state.at[0].add(1)
        return state, sf.Outcome(state, action[0], terminated=state[0] == state[1])


def python_stay():
    """The same in Python, with noise in its rewards. Being local, the class reaches a worker without this module."""

    class PythonStay(gymnasium.Env):
        observation_space = spaces.Box(0.0, 9.0, (2,))
        action_space = spaces.Box(-99.0, 99.0, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.time, self.length = 0, self.np_random.integers(2, 7)
            return np.float32([0, self.length]), {}

        def step(self, action):
            self.time += 1
            reward = action[0] + self.np_random.uniform(-0.01, 0.01)
            return np.float32([self.time, self.length]), reward, self.time == self.length, False, {}

    return PythonStay


class Counting(eqx.Module):
    """Its greedy action is its gain times the steps that it remembers taking, this one included."""

    gain: jax.Array

    def step(self, observation, mask, memory):
        return Joint((Gaussian(self.gain * (memory + 1), jnp.zeros_like(memory)),)), memory + 1

    def blank_memory(self, *batch):
        return jnp.zeros((*batch, 1))

    def to_env(self, action):
        return action


def played(env, copies, *, workers=None, **roles):
    """The record of every member's episodes, and the steps taken. The first and the last member start alike."""
    with Envs(source_of(env), copies, workers=workers) as envs:
        batch = envs.batch()

        def play(key):
            starts = jax.random.split(key, (MEMBERS - 1, EPISODES))[np.arange(MEMBERS) % (MEMBERS - 1)]
            arena = PopulationRollout(batch, LIMIT, lambda observation: observation)
            state, result = arena.record(batch.reset(key), Counting(jnp.asarray(GAINS)), starts, key, **roles)
            return result, state.steps.sum()

        return jax.tree.map(np.asarray, envs.run(functools.partial(jax.jit(play), jax.random.key(2))))


def lengths_in(result):
    return result.notes.view.observation[0][:, :, 0, 1]


def greedy_returns(result):
    steps = np.minimum(lengths_in(result), LIMIT)
    return GAINS[:, None] * steps * (steps + 1) / 2


@pytest.fixture(scope="module")
def at_once():
    return played(Stay, MEMBERS * EPISODES)


def test_each_member_plays_its_own_episodes_with_fresh_memory_until_they_end_or_are_cut(at_once):
    result, steps = at_once
    lengths, taken = lengths_in(result), result.notes.transition
    assert lengths.min() < LIMIT < lengths.max()
    np.testing.assert_array_equal(result.returns, greedy_returns(result))
    np.testing.assert_array_equal(result.tallies.lengths, np.minimum(lengths, LIMIT))
    np.testing.assert_array_equal(taken.valid, np.arange(LIMIT) < lengths[..., None])
    np.testing.assert_array_equal(taken.terminated.any(axis=-1), lengths <= LIMIT)
    assert taken.truncated[lengths > LIMIT, -1].all()
    assert result.tally.episodes == MEMBERS * EPISODES
    assert result.tally.steps == steps == np.minimum(lengths, LIMIT).sum()


def test_equal_keys_give_equal_starts(at_once):
    lengths = lengths_in(at_once[0])
    np.testing.assert_array_equal(lengths[0], lengths[-1])
    assert not np.array_equal(lengths[0], lengths[1])


@pytest.mark.parametrize("copies", [2, 7, 17], ids=["fewer than episodes", "waves", "to spare"])
def test_the_number_of_copies_changes_nothing(at_once, copies):
    result, steps = played(Stay, copies)
    jax.tree.map(np.testing.assert_array_equal, (result.tallies, steps), (at_once[0].tallies, at_once[1]))
    np.testing.assert_array_equal(lengths_in(result), lengths_in(at_once[0]))


def test_only_those_sampling_stray_and_those_resting_do_not_play(at_once):
    result, steps = played(Stay, 7, sampling=jnp.arange(MEMBERS) == 3, resting=jnp.arange(MEMBERS) == 1)
    greedy = at_once[0].returns
    np.testing.assert_array_equal(result.returns[::2], greedy[::2])
    assert (result.returns[3] != greedy[3]).all()
    assert not result.tallies.episodes[1].any()
    assert steps == at_once[1] - at_once[0].tallies.steps[1].sum()


@pytest.mark.exhaustive
def test_python_environments_give_the_same_results_serially_and_in_waves_over_workers():
    serial, _ = played(python_stay(), MEMBERS * EPISODES, workers=0)
    spread, _ = played(python_stay(), 7, workers=2)
    jax.tree.map(np.testing.assert_array_equal, serial.tallies, spread.tallies)
    noise = serial.returns - greedy_returns(serial)
    assert 0 < np.abs(noise).max() < 0.05
    np.testing.assert_allclose(noise[0], noise[-1], atol=1e-5, err_msg="Equal keys seed equal episodes.")
