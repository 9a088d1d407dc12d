"""The order of things in a round, and what PicCoLO's predictors give."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import collect
from tests.algorithms.assisted.known import KEY, TINY, source


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def opened(algorithm):
    envs = Envs(source("surefoot/LQR", max_episode_steps=4), 4)
    algorithm.prepare(envs)
    return envs


@functools.cache
def rounds(**settings):
    """PicCoLO's state before each of four rounds and after the last, and each round's logs."""
    algorithm = sf.PicCoLO(**TINY | {"base_learner": "adagrad", "normalise_observations": False} | settings)
    envs = opened(algorithm)

    def one(state, _):
        state, metrics = algorithm.step(envs, state)
        return state, (state, metrics.values)

    def run():
        first = algorithm.init(envs, 1000, KEY)
        states, values = jax.lax.scan(one, first, length=4)[1]
        return first, states, values

    first, states, values = jax.jit(run)()
    later = jax.tree.map(np.asarray, dataclasses.replace(states, key=None))
    return [first, *(jax.tree.map(lambda stack, i=i: stack[i], later) for i in range(4))], jax.device_get(values)


def gradients(states):
    return np.diff([sum(state.learner.assistance.part_sums) for state in states], axis=0)


def actors(states):
    return np.array([flat(state.learner.model.actor) for state in states])


def predictions(states):
    return np.array([state.learner.opt_state.course.prediction for state in states])


def test_each_step_is_on_the_gradient_less_the_old_prediction_plus_the_new_shortened_one():
    states, logs = rounds(predictor="replay", replay_batches=2, learning_rate=0.5, rate_decay=0.0)
    real, predicted = gradients(states)[1:], predictions(states)[1:]
    scale = np.sqrt([state.learner.opt_state.course.pace.second for state in states[2:]])
    assert_allclose(np.diff(actors(states), axis=0)[1:] * scale / 0.5, real + np.diff(predicted, axis=0), atol=1e-4)
    assert_allclose(logs["prediction_error"][1:], np.linalg.norm(real - predicted[:-1], axis=1), rtol=1e-4)
    assert 0.03 < logs["prediction_kl"].max() < 0.07
    kept = [state.learner.opt_state.evidence for state in states]
    assert [evidence.states.valid.sum() for evidence in kept] == [0, 32, 64, 64, 64]
    assert (kept[3].log_prob[:32] == kept[2].log_prob[32:]).all()


@pytest.mark.parametrize("predictor", ["auto", "last-gradient", "adversarial"])
def test_where_the_policy_stands_still_the_last_batch_predicts_the_last_gradient(predictor):
    estimator = sf.StateBaseline(discount_steps=True)
    states, _ = rounds(predictor=predictor, learning_rate=1e-9, entropy_weight=0.3, estimator=estimator, warmup_steps=0)
    expected = gradients(states) + 0.3 * (np.arange(4) == 3)
    if predictor == "adversarial":
        norms = np.linalg.norm(expected, axis=1, keepdims=True)
        expected *= -np.maximum.accumulate(norms) / norms
    assert_allclose(predictions(states)[1:], expected, atol=1e-3)


def test_with_no_predictor_adam_takes_no_step_on_its_momentum():
    states, _ = rounds(predictor="none", base_learner="adam", normalise_observations=True, normaliser_steps=32)
    assert [state.learner.opt_state.course.pace.steps for state in states] == [0, 0, 0, 1, 2]


def test_the_normaliser_is_set_and_frozen_and_then_the_critic_is_fitted_before_the_actor_moves():
    states, _ = rounds(predictor="none", base_learner="adam", normalise_observations=True, normaliser_steps=32)
    for name, moves in {"normaliser": [1, 0, 0, 0], "critic": [0, 1, 1, 1], "actor": [0, 0, 1, 1]}.items():
        values = [flat(getattr(state.learner.model, name)) for state in states]
        assert np.diff(values, axis=0).any(axis=1).tolist() == moves, name


def test_simulated_steps_can_fit_the_critic_and_never_reach_the_normaliser():
    states, logs = rounds(
        rule="dyna", simulator="same", simulated_steps=8, critic_data="simulated", normalise_observations=True
    )
    model = states[-1].learner.model
    assert (model.critic.targets.count, model.normaliser.moments[0].count) == (4 * 8, 4 * 32)
    assert logs["simulated_steps"].tolist() == [16, 32, 48, 64]
    assert (logs["prediction_norm"][2:] > 0).all()


@pytest.mark.parametrize("cls", [sf.VPG, sf.NPG])
def test_the_step_follows_a_gradient_that_was_taken_before_anything_was_fitted(cls):
    estimator = sf.TrajectoryWise(expectation="quadratic", style="next")
    damped = {"cg_damping": 1e6} if cls is sf.NPG else {}
    algorithm = cls(
        **TINY,
        **damped,
        estimator=estimator,
        learning_rate=1.0,
        critic_learning_rate=0.5,
        model_sizes=(),
        model_updates=20,
    )
    envs = opened(algorithm)

    @jax.jit
    def one_round():
        state = algorithm.init(envs, 1000, KEY)
        model, world = state.learner.model, state.learner.assistance.world
        _, rollout = collect(envs.batch(), model, state.stream, 8, KEY)
        learner = state.learner.primed(rollout)
        model = learner.model
        learner, _ = algorithm.driver.learn(envs, learner, rollout, key=KEY)
        before = estimator.parts(model, algorithm.driver.read(model, rollout), world.simulator(envs.spec, 1, None), KEY)
        return learner.assistance.part_sums, before, ravel_pytree(learner.model.actor)[0] - ravel_pytree(model.actor)[0]

    used, before, step = jax.device_get(one_round())
    assert_allclose(used, np.array(before) / 32, rtol=1e-3, atol=1e-6)
    assert_allclose(step, used.total / 1e6 if damped else np.sign(used.total), rtol=0.02, atol=1e-7)
