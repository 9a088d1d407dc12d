import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.maths.descent import Optimiser
from surefoot.maths.moments import Moments
from surefoot.parts import Samples
from surefoot.updates.critics import CriticFit, estimate, value_error
from tests.algorithms.on_policy.batches import changed, flat, learner_for, rollout_for, slow_advantages, tiny, values_of
from tests.experience.walk import COPIES
from tests.maths.problems import close, identical


@eqx.filter_jit
def _fitted(fit, model, rollout, decay):
    state = fit.init(model.critic, COPIES)
    found = estimate(model.critic, state, model.normaliser, rollout, rollout.transition.reward, 0.9, 0.8)
    critic, _, values = fit(model.critic, state, Samples.of(rollout, model.normaliser), found, decay, jax.random.key(0))
    return dataclasses.replace(model, critic=critic), found, values


def fitted(model, rollout, decay=1.0, optimiser="adam", **settings):
    fit = CriticFit(Optimiser(1e-3, optimiser), **{"epochs": 1, "minibatch_size": None} | settings)
    return jax.device_get(_fitted(fit, model, rollout, np.array(decay)))


@pytest.fixture
def model():
    return learner_for(tiny(sf.A2C)).model


def untrained(model):
    head = jax.tree.map(np.zeros_like, model.critic.network.head)
    moments = jax.device_get(Moments.empty())
    return eqx.tree_at(lambda model: (model.critic.network.head, model.critic.targets), model, (head, moments))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("plain", [0.25, 9, 0.81, 2.25]), ("huber", [0.25, 5, 0.81, 2]), ("clipped", [0.64, 9, 0.81, 2.25])],
)
def test_each_value_loss(kind, expected):
    close(jax.jit(value_error, static_argnums=0)(kind, np.array([0.5, 4, 0.1, -0.5]), 1.0, 0.0, 0.2), expected)


def test_advantages_follow_the_recursion_and_stop_at_steps_that_are_not_valid(model):
    rollout = rollout_for(model)
    rollout = changed(rollout, terminated=rollout.transition.terminated & (np.arange(COPIES) != 1))
    rollout = changed(rollout, truncated=rollout.transition.truncated & (np.arange(COPIES) != 1))
    close(fitted(model, rollout)[1].advantage, slow_advantages(model, rollout, 0.9, 0.8), 1e-12)


@pytest.mark.parametrize("loss", ["plain", "huber", "clipped"])
def test_the_target_is_the_raw_advantage_plus_the_value(model, loss):
    rollout = rollout_for(model)
    _, found, values = fitted(model, rollout, loss=loss, normalise=False, penalty=0.01)
    advantage, value = found.advantage[rollout.transition.valid], found.value[rollout.transition.valid]
    error = np.abs(advantage) / model.critic.scale
    errors = np.where((error > 1) & (loss == "huber"), 2 * error - 1, error**2)
    close(values["value_loss"], errors.mean() + 0.01 * np.sum(flat(model.critic.network) ** 2), 1e-10)
    close(values["explained_variance"], 1 - advantage.var() / (advantage + value).var(), 1e-10)


def test_rescaling_keeps_the_values(model):
    rollout = rollout_for(model)
    after, _, _ = fitted(model, changed(rollout, reward=1000 * rollout.transition.reward), decay=0.0)
    assert after.critic.scale > 100 * model.critic.scale
    close(values_of(after, rollout.view.observation), values_of(model, rollout.view.observation), 1e-9)


def test_the_fit_does_not_depend_on_the_unit_of_reward(model):
    def values(unit):
        current = untrained(model)
        for seed in range(3):
            rollout = rollout_for(model, seed)
            current, _, _ = fitted(current, changed(rollout, reward=unit * rollout.transition.reward))
        return np.asarray(values_of(current, rollout.view.observation)) / unit

    assert values(1.0).std() > 1e-4
    close(values(1e4), values(1.0))


@pytest.mark.parametrize("prepare", [untrained, lambda model: model], ids=["first fit", "later fit"])
def test_the_clip_is_centred_on_where_the_fit_starts(model, prepare):
    model, rollout = prepare(model), rollout_for(model)
    rollout = changed(rollout, reward=rollout.transition.reward + 50)
    clipped, plain = fitted(model, rollout, loss="clipped"), fitted(model, rollout)
    close(clipped[2]["value_loss"], plain[2]["value_loss"], 1e-10)
    close(flat(clipped[0].critic), flat(plain[0].critic), 1e-10)


def test_lbfgs_fits_a_linear_critic_exactly_and_rolls_back_from_a_nan():
    model = learner_for(tiny(sf.A2C, hidden_sizes=(), normalise_observations=False)).model
    model, rollout = untrained(model), rollout_for(model)
    seen = np.broadcast_to(np.stack([np.arange(4.0), np.zeros(4)], axis=1), (6, 4, 2))
    rewards, always = np.tile([1.0, 3, 2, 5], (6, 1)), np.ones((6, 4), bool)
    rollout = eqx.tree_at(lambda rollout: rollout.view.observation, rollout, (seen,))
    rollout, settings = (
        changed(rollout, terminated=always, valid=always),
        {"optimiser": "lbfgs", "epochs": 20, "normalise": False},
    )

    after, _, values = fitted(model, changed(rollout, reward=rewards), **settings)
    close(values_of(after, (seen[0],)), [1.1, 2.2, 3.3, 4.4])
    close([values["value_loss"], values["critic_rollbacks"]], [0.675, 0])

    again, _, values = fitted(after, changed(rollout, reward=np.where(rewards == 2, np.nan, rewards)), **settings)
    assert identical(again.critic, after.critic)
    assert values["critic_rollbacks"] == 10


@pytest.mark.parametrize(("ending", "expected"), [("truncated", 10), ("terminated", 1)])
def test_a_time_limit_is_not_death(model, ending, expected):
    rollout, always = rollout_for(model), np.ones((6, 4), bool)
    seen = (np.zeros((6, 4, 2)),)
    flags = {"terminated": ~always, "truncated": ~always, ending: always}
    rollout = changed(rollout, reward=np.ones((6, 4)), successor=seen, **flags)
    rollout = eqx.tree_at(lambda rollout: rollout.view.observation, rollout, seen)
    for decay in np.linspace(30, 0, 400):
        model, _, _ = fitted(model, rollout, decay)
    close(values_of(model, seen), expected, 0.05)
