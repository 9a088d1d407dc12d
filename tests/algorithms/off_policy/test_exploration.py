import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.maths.bounded import Jittered
from surefoot.settings import part_from
from surefoot.updates.exploration import Exploration
from tests.algorithms.off_policy.learners import spec_of

COPIES = 4000

NOISE = np.random.default_rng(0).normal(size=(COPIES, 1)).astype(np.float32)


def act(algorithm, steps, *, noise=NOISE, memory=NOISE[::-1], first=False):
    """The actions of an actor whose greedy one is 0, and what is remembered, after `steps` steps of 1,000."""
    exploration, actor = part_from(algorithm, Exploration, horizon=1000.0), Jittered(np.zeros_like(noise), 0.2)
    return jax.device_get(exploration(actor, noise, np.broadcast_to(first, COPIES), memory, np.full(COPIES, steps)))


def assert_noise(action, expected):
    np.testing.assert_allclose(action, np.clip(0.2 * expected, -1, 1), atol=1e-6)


@pytest.mark.parametrize("cls", [sf.DDPG, sf.TD3, sf.SAC])
def test_actions_are_uniform_until_the_copies_together_have_warmed_up(cls):
    algorithm = cls(warmup_steps=100, random_warmup=True)
    quantiles = np.quantile(act(algorithm, 99)[0], np.linspace(0, 1, 9))
    np.testing.assert_allclose(quantiles, np.linspace(-1, 1, 9), atol=0.04)
    assert_noise(act(algorithm, 100)[0], NOISE)


@pytest.mark.parametrize("cls", [sf.DDPG, sf.TD3, sf.SAC])
def test_without_a_random_warm_up_the_actor_acts_from_the_start(cls):
    assert_noise(act(cls(warmup_steps=100, random_warmup=False), 1)[0], NOISE)


@pytest.mark.parametrize(("fraction", "steps", "on"), [(0.5, 499, 1), (0.5, 500, 0), (1, 5000, 1), (0, 1, 0)])
def test_noise_is_on_for_its_share_of_the_horizon(fraction, steps, on):
    assert_noise(act(sf.DDPG(warmup_steps=0, noise="gaussian", explore_fraction=fraction), steps)[0], on * NOISE)


def test_drifting_noise_fades_by_theta_and_starts_again_in_the_copies_whose_episodes_do():
    first = np.arange(COPIES) % 2 == 0
    action, _ = act(sf.TD3(warmup_steps=0, noise="ornstein-uhlenbeck", noise_theta=0.4), 1, first=first)
    assert_noise(action, NOISE + 0.6 * NOISE[::-1] * ~first[:, None])


def test_drifting_noise_settles_at_its_known_spread():
    algorithm, memory = sf.DDPG(warmup_steps=0, noise="ornstein-uhlenbeck", noise_theta=0.15), 0 * NOISE
    for noise in np.random.default_rng(1).normal(size=(30, COPIES, 1)).astype(np.float32):
        _, memory = act(algorithm, 1, noise=noise, memory=memory)
    assert 0.2 * memory.std() == pytest.approx(0.37966, rel=0.03)


@pytest.mark.parametrize(
    "algorithm", [sf.DDPG(noise_std=0.7), sf.TD3(noise_std=0.7), sf.SAC(form="deterministic", noise_std=0.7)]
)
def test_noise_std_is_the_spread_that_the_actor_samples_with(algorithm):
    def distribution(key):
        return algorithm.init_learner(spec_of(), key).model.actor((np.zeros(2, np.float32),))

    assert jax.eval_shape(distribution, jax.random.key(0)).std == 0.7
