import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.compiled import CompiledEnvs
from surefoot.envs.tasks.bit_flip import BitFlip
from tests.envs.driving import source_of

BITS, EPISODES = 4, 30_000


@pytest.fixture(scope="module")
def play():
    """A function from a policy to the first observations, and each step's result with whether it was in the episode."""
    source = source_of("surefoot/BitFlip", bits=BITS)
    copies = CompiledEnvs(source.env, source.spec, EPISODES)
    keys = jax.random.split(jax.random.key(0), EPISODES)
    start, advance = jax.jit(copies.start)(keys), jax.jit(copies.advance)

    def play(policy):
        (inner, view), going, results = start, np.ones(EPISODES, bool), []
        for _ in range(BITS):
            inner, view, result = jax.device_get(advance(inner, (np.int32(policy(*view.observation[:2])),), keys))
            results.append(result._replace(valid=going))
            going = going & ~result.terminated
        return jax.device_get(start[1].observation), jax.tree.map(lambda *parts: np.stack(parts), *results)

    return play


def test_it_starts_at_zero_with_any_other_goal_as_likely_as_the_next(play):
    (achieved, desired, observation), _ = play(lambda *_: np.zeros(EPISODES))
    assert not achieved.any()
    assert not observation.any()
    shares = np.bincount((desired @ 2 ** np.arange(BITS)).astype(int)) / EPISODES
    np.testing.assert_allclose(shares, [0] + [1 / 15] * 15, rtol=0.08)


def test_with_a_random_start_every_two_different_patterns_are_as_likely():
    _, seen = jax.jit(jax.vmap(BitFlip(2, random_start=True).reset))(jax.random.split(jax.random.key(0), EPISODES))
    start, goal = (np.asarray(seen[key]) @ [1, 2] for key in ("achieved_goal", "desired_goal"))
    np.testing.assert_allclose(
        np.bincount(4 * start + goal, minlength=16) / EPISODES, 1 / 12 - np.eye(4).ravel() / 12, rtol=0.08
    )


def test_the_best_policy_takes_a_step_for_each_wrong_bit_and_terminates_even_on_the_last_step(play):
    (_, desired, _), steps = play(lambda achieved, desired: np.argmax(achieved != desired, axis=1))
    distance = desired.sum(axis=1)
    assert distance.max() == BITS
    np.testing.assert_array_equal(steps.valid.sum(axis=0), distance)
    np.testing.assert_array_equal(steps.reward.sum(axis=0, where=steps.valid), 1 - distance)
    assert (steps.terminated & steps.valid).any(axis=0).all()


def test_a_random_policy_succeeds_as_often_as_the_markov_chain_says_and_is_cut_after_a_step_for_each_bit(play):
    rng = np.random.default_rng(0)
    _, steps = play(lambda *_: rng.integers(BITS, size=EPISODES))
    assert steps.terminated.any(axis=0).mean() == pytest.approx(0.210417, abs=0.008)
    np.testing.assert_array_equal(steps.extras[..., 0], steps.terminated)
    assert steps.truncated.mean(axis=1).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("bits", [0, 2.5, True, "8"])
def test_bits_must_be_a_positive_whole_number(bits):
    with pytest.raises(sf.SurefootError, match="whole number of bits"):
        BitFlip(bits)
