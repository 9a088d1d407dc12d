"""SAC's categorical critics."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot.envs.batch import Episode, Transition
from surefoot.networks.categorical_critic import BatchNorm
from surefoot.updates.categorical import including_returns, projected
from tests.algorithms.off_policy.learners import BATCH, NOISE, ROWS, TINY, made, same

ALGORITHM = sf.SAC(**TINY, categorical=True, critic_width=4, initial_temperature=0.3)


def reaching(bound):
    learner, step = made(ALGORITHM), Transition(*[None] * 8)
    episode = Episode(np.ones(1), np.ones(1, int), None)
    step = dataclasses.replace(step, reward=np.array([bound / 1.5]), valid=np.ones(1, bool), episode=episode)
    return including_returns(learner, step, 0.99)


def update(learner, batch=BATCH, algorithm=ALGORITHM):
    return jax.jit(algorithm.update)(dataclasses.replace(learner, updates=learner.updates + 1), batch, NOISE)


def probabilities(critic, inputs):
    """In training, by NumPy."""

    def norm(i, x):
        return critic.norms[i].scale * (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) + critic.norms[i].shift

    first, widen, narrow = critic.matrices
    h = norm(0, inputs) @ first
    h = h + np.maximum(norm(2, np.maximum(norm(1, h @ widen), 0) @ narrow), 0)
    odds = np.exp(
        critic.gain * h / np.sqrt((h**2).mean(1, keepdims=True) + 1e-6) @ critic.head.weight + critic.head.bias
    )
    return odds / odds.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("places", "expected"),
    [((0, 0.5, 1), (0, 0.45, 0.55)), ((0.5, 0.5, 0.5), (0, 0.5, 0.5)), ((-7, 0, 7), (0.2, 0.5, 0.3))],
)
def test_the_projection_keeps_all_the_mass(places, expected):
    assert_allclose(projected(jnp.array([[0.2, 0.5, 0.3]]), jnp.array([places]))[0], expected, atol=1e-6)


def test_the_loss_is_the_cross_entropy_to_the_lower_target_with_both_halves_normalised_together():
    learner = update(update(reaching(6))[0])[0]  # The targets now differ from the critics.
    values, learner = update(learner)[1], jax.device_get(learner)
    policy, atoms = learner.model.actor(BATCH.successor), np.linspace(-6, 6, 101)
    halves = [(BATCH.observation[0], BATCH.action), (BATCH.successor[0], policy.shape_noise(NOISE[0]))]
    inputs = np.vstack([np.hstack(half) for half in halves])
    later = [probabilities(critic, inputs)[ROWS:] for critic in learner.targets.critics]
    bonus = -np.exp(learner.extra_state.log_temperature) * np.asarray(policy.log_prob(NOISE[0]))
    loss = 0
    for row in range(ROWS):
        mass = min((each[row] for each in later), key=lambda mass: mass @ atoms)
        moved = np.clip(BATCH.reward[row] + BATCH.discount[row] * (atoms + bonus[row]), -6, 6)
        target = np.maximum(1 - abs(moved - atoms[:, None]) / 0.12, 0) @ mass
        loss -= sum(target @ np.log(probabilities(critic, inputs)[row]) for critic in learner.model.critics) / ROWS
    assert learner.model.critics[0].bound == 6
    assert values["critic_loss"] == pytest.approx(loss, rel=1e-4)


def test_after_a_step_the_weights_have_their_lengths_and_the_statistics_have_moved_a_hundredth():
    learner = reaching(6)
    critic = update(learner)[0].model.critics[0]
    for weight in (*critic.matrices, critic.head.weight):
        assert_allclose(np.linalg.norm(weight, axis=0), 1, rtol=1e-5)
    assert_allclose([np.mean(critic.gain**2), *(np.mean(n.scale**2 + n.shift**2) for n in critic.norms)], 1, rtol=1e-5)
    assert not same(critic.matrices, learner.model.critics[0].matrices)
    seen = np.vstack([BATCH.observation[0], BATCH.successor[0]])
    assert_allclose(critic.norms[0].running.mean[:2], 0.01 * seen.mean(0), atol=1e-6)
    assert_allclose(critic.norms[0].running.variance[:2], 0.99 + 0.01 * seen.var(0), rtol=1e-5)
    assert same(BatchNorm.make(3).projected(), BatchNorm.make(3))


def test_the_value_of_a_row_does_not_depend_on_the_other_rows():
    critic = reaching(6).model.critics[0]
    alone = critic((BATCH.observation[0][:1],), BATCH.action[:1])
    assert_allclose(alone[0], critic(BATCH.observation, BATCH.action)[0], atol=1e-6)


def test_the_atoms_widen_to_a_reward_that_no_episode_paid_and_a_change_of_unit_keeps_the_values():
    learner, values = update(
        reaching(2), dataclasses.replace(BATCH, reward=np.full(ROWS, 50.0), discount=0 * BATCH.discount)
    )
    assert values["clipped_share"] == pytest.approx(1)
    assert_allclose([critic.bound for critic in (*learner.model.critics, *learner.targets.critics)], 50, rtol=1e-5)
    critic = learner.model.critics[0]
    assert_allclose(critic.times(3)(BATCH.observation, BATCH.action), 3 * critic(BATCH.observation, BATCH.action), 1e-4)


def test_a_delayed_actor_waits_for_its_turn():
    algorithm, start = dataclasses.replace(ALGORITHM, policy_delay=2), reaching(6)
    first, _ = update(start, algorithm=algorithm)
    assert same(first.model.actor, start.model.actor)
    assert not same(update(first, algorithm=algorithm)[0].model.actor, start.model.actor)


@pytest.mark.exhaustive
def test_its_policy_exports_and_starts_a_run_with_plain_critics(tmp_path):
    algorithm = dataclasses.replace(ALGORITHM, warmup_steps=64, minibatch_size=8)
    options = {"steps": 192, "eval_episodes": 0, "progress": False}
    run = sf.train(algorithm, "surefoot/Pendulum", out=tmp_path, **options)
    assert sf.load(tmp_path) == run.policy
    sf.export(tmp_path, tmp_path / "policy.onnx")
    plain = sf.SAC(**TINY | {"learning_rate": 1e-12}, warmup_steps=64, minibatch_size=8)
    tuned = sf.train(plain, "surefoot/Pendulum", start_from=tmp_path, **options)
    assert_allclose(*(each.policy.model.actor.network.head.weight for each in (tuned, run)), atol=1e-6)
