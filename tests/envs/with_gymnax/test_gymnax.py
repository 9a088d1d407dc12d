"""gymnax needs an older Gymnasium, so these run by name, in an installation with the `gymnax` extra."""

import gymnax
import jax
import numpy as np
import pytest
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import FlattenObservationWrapper

import surefoot as sf
from tests.envs.driving import rollouts, source_of, train_briefly

ENV, DEFAULTS = gymnax.make("Pendulum-v1")
PARAMS = DEFAULTS.replace(max_steps_in_episode=3, g=2.0)
FORMS = {
    "name": lambda: source_of("gymnax/Pendulum-v1", max_steps_in_episode=3, g=2.0),
    "pair": lambda: source_of((ENV, PARAMS)),
    "factory of a wrapper": lambda: source_of(lambda: (FlattenObservationWrapper(ENV), PARAMS)),
    "five-value wrapper": lambda: source_of((LegacyStepAPIWrapper(ENV), PARAMS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_time_limit_is_a_truncation_with_the_true_final_observation(form):
    [(view, transition)] = rollouts(FORMS[form](), 6)
    assert transition.truncated[:, 0].tolist() == [False, False, True] * 2
    assert not transition.terminated.any()
    assert len(np.unique(view.observation[0][::3, :, 0])) == 4
    key = jax.random.key(0)
    cos, sin, spin = view.observation[0][0, 0]
    state = ENV.reset(key, PARAMS)[1].replace(theta=np.arctan2(sin, cos), theta_dot=spin)
    for t in range(3):
        _, state, reward, *_, info = ENV.step(key, state, np.zeros(1, np.float32), PARAMS)
        np.testing.assert_allclose(transition.successor[0][t, 0], info["final_observation"], atol=1e-5)
        assert transition.reward[t, 0] == pytest.approx(float(reward), abs=1e-4)


def test_a_real_ending_is_a_termination():
    [(_, transition)] = rollouts(source_of(gymnax.make("CartPole-v1")[0]), 30)
    assert transition.terminated.sum() >= 4
    assert not transition.truncated.any()
    assert (np.abs(transition.successor[0][transition.terminated][:, 2]) > 0.2).all()


def test_a_wrapper_and_the_classs_arguments_take_effect():
    assert source_of("gymnax/Catch-bsuite", rows=4).spec.observations.leaves[0].shape == (4, 5)
    [(view, _)] = rollouts(source_of(FlattenObservationWrapper(gymnax.make("Catch-bsuite")[0])), 2)
    assert view.observation[0].shape == (2, 2, 50)


def test_it_trains_and_evaluates():
    run = train_briefly("gymnax/CartPole-v1", env_kwargs={"max_steps_in_episode": 4}, num_envs=4, eval_episodes=2)
    assert set(run.metrics["episode_length"]) == set(run.score.lengths) == {4}


@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("Cartpol-v1", {}, "gymnax has no environment named 'Cartpol-v1'. Did you mean 'CartPole-v1'"),
        ("CartPole-v1", {"gravty": 1.0}, "Did you mean 'gravity'"),
        ("Catch-bsuite", {"colums": 3}, "Did you mean 'columns'"),
        ("CartPole-v1", {"gravity": "low"}, "Give a value like 9.8"),
    ],
)
def test_mistakes_are_named(name, kwargs, words):
    with pytest.raises(sf.SurefootError, match=words):
        source_of(f"gymnax/{name}", **kwargs)
