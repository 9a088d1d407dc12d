"""Python environments that are restarted from saved states give what the same ones in JAX give."""

import dataclasses

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot.algorithms.assisted import simulators
from surefoot.algorithms.assisted.sigmas import for_sigmas, measure_sigmas
from surefoot.envs.envs import Envs
from surefoot.envs.python.states import Saving
from surefoot.errors import SettingError
from surefoot.parts import Architecture, Model, Stream, collect
from tests.algorithms.assisted.known import GAMMA, KEY, TINY, Chain, chain_model, episodes, source


class PythonChain(gymnasium.Env):
    observation_space, action_space = Chain.observation_space, Chain.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.eye(8, dtype=np.float32)[0], {}

    def step(self, action):
        reward, self.place = (1.0 + action) * (self.place % 2 == action), self.place // 2 * 2 + 2 + int(action)
        return np.eye(8, dtype=np.float32)[self.place], reward, self.place >= 6, False, {}

    def get_state(self):
        return [self.place]

    def set_state(self, state):
        self.place = int(state[0])


class ObservedChain(PythonChain):
    def state_of(self, observation):
        return [observation.argmax()]


def gradient(estimator, model, rollout, simulator):
    return jax.jit(lambda: estimator.parts(model, estimator.read(model, rollout, GAMMA, 1.0), simulator, KEY).total)


def played(envs, model, steps):
    batch = envs.batch()
    return envs.run(
        jax.jit(lambda: collect(batch, model, Stream.start(batch, model, KEY), steps, jax.random.key(1))[1])
    )


@pytest.mark.parametrize("estimator", [sf.TrajectoryWise(), sf.DoublyRobust(rollouts=2, rollout_steps=3)])
def test_the_gradient_from_saved_states_is_that_of_the_compiled_simulator(estimator):
    model = chain_model()
    with Envs(source(PythonChain), 6, workers=0) as envs:
        simulator = simulators.open_for_imagining(envs, envs.source)
        rollout = played(envs, model, 3)
        ours = envs.run(gradient(estimator, model, rollout, simulator))
    assert np.abs(ours).max() > 0.1
    assert_allclose(ours, gradient(estimator, model, rollout, source(Chain).vectorised(1))(), atol=1e-5)


def test_a_simulator_with_state_of_serves_a_real_environment_that_saves_nothing():
    model, estimator = chain_model(), sf.StateActionBaseline(expectation="sampled", actions=3)
    rollout = episodes(source(Chain), model, 6)
    with Envs(source(Chain), 6) as envs:
        simulator = simulators.open_for_imagining(envs, source(ObservedChain))
        ours = envs.run(gradient(estimator, model, rollout, simulator))
    assert_allclose(ours, gradient(estimator, model, rollout, source(Chain).vectorised(1))(), atol=1e-5)


def test_the_split_of_the_variance_is_that_of_the_compiled_environment():
    def sigmas(env):
        with Envs(source(env), 1) as envs:
            real = for_sigmas(envs)
            return envs.run(jax.jit(lambda: measure_sigmas(real, chain_model(), GAMMA, 1, (12, 4, 3), KEY)))

    assert_allclose(*(jax.tree.leaves(sigmas(env)) for env in (PythonChain, Chain)), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "Hopper-v5", "Reacher-v5"]
)
def test_gymnasiums_tasks_repeat_their_real_steps_from_saved_states(name):
    if "v5" in name:
        pytest.importorskip("mujoco")
    with Envs(source(name), 2, workers=0) as envs:
        simulator = simulators.open_for_imagining(envs, envs.source)
        model = Model.make(envs.spec, Architecture(()), key=KEY)
        rollout = jax.tree.map(lambda part: part[:, 0], played(envs, model, 40))
        action, keys, taken = model.actor.to_env(rollout.action), jax.random.split(KEY, 40), rollout.transition
        _, result = envs.run(lambda: simulator.imagine(rollout.view, action, keys, taken.valid))
    assert_allclose(result.successor[0], taken.successor[0], rtol=1e-3, atol=1e-3)
    assert_allclose(result.reward, taken.reward, atol=1e-3)
    assert result.terminated.tolist() == taken.terminated.tolist()


@pytest.mark.exhaustive
def test_a_run_imagines_and_diagnoses_in_workers_or_not_alike():
    estimator = sf.TrajectoryWise()
    algorithm = sf.VPG(**TINY, estimator=estimator, simulator="same", diagnose_every=1, diagnostic_time=2)
    algorithm = dataclasses.replace(algorithm, diagnostic_samples=(3, 3, 3))
    options = {"steps": 64, "num_envs": 2, "eval_episodes": 0, "progress": False}
    here, elsewhere = (sf.train(algorithm, "CartPole-v1", workers=workers, **options) for workers in (0, 1))
    assert here.policy == elsewhere.policy
    assert (here.metrics["action_norm"] > 0).all()
    assert (here.metrics["diagnostic_survivors"] == 3).all()
    found = sf.diagnose(
        here.policy,
        "CartPole-v1",
        episodes=2,
        reference_episodes=2,
        time=2,
        samples=(3, 3, 3),
        estimators={"own": estimator},
    )
    assert found.sigmas and found.errors["own"] > 0 and not found.notes


class PaysForSteadiness(PythonChain):
    last = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        reward, self.last = reward - (action != self.last), action
        return observation, reward, *rest


class HasClock(PythonChain):
    def reset(self, *, seed=None, options=None):
        self.time = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.time += 1
        return np.zeros(8, np.float32), 1.0, False, self.time == 50, {}


class HasGoal(PythonChain):
    def reset(self, *, seed=None, options=None):
        returned, self.goal = super().reset(seed=seed), self.np_random.random()
        return returned

    def step(self, action):
        return np.zeros(8, np.float32), self.goal, False, False, {}


class SavesDict(PythonChain):
    def get_state(self):
        return {"place": self.place}


class Masked(PythonChain):
    def action_masks(self):
        return np.array([True, self.place != 2])

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def test_no_masked_action_is_imagined():
    with Envs(source(Masked), 6, workers=0) as envs:
        simulator = simulators.open_for_imagining(envs, envs.source)
        model = Model.make(envs.spec, Architecture(()), key=KEY)
        rollout = played(envs, model, 3)
        assert not rollout.view.mask.all()
        assert np.isfinite(envs.run(gradient(sf.StateActionBaseline(), model, rollout, simulator))).all()


def test_a_state_keeps_more_than_32_bits_on_its_way_through_compiled_code():
    env = Saving(PythonChain())
    env.env.place = 10**8 + 1
    assert Saving.states_in(np.float32([env.hints()])) == 10**8 + 1


def stacked():
    return gymnasium.wrappers.FrameStackObservation(gymnasium.make("Pendulum-v1"), 2)


@pytest.mark.parametrize(
    ("env", "estimator", "words"),
    [
        *((env, sf.TrajectoryWise(), "steps otherwise") for env in (stacked, PaysForSteadiness, HasClock, HasGoal)),
        (SavesDict, sf.TrajectoryWise(), "an array of numbers"),
        ("Pendulum-v1", sf.TrajectoryWise(expectation="quadratic"), "differentiates the simulator"),
    ],
)
def test_what_cannot_be_restarted_or_differentiated_is_refused(env, estimator, words):
    with pytest.raises(SettingError, match=words):
        sf.train(sf.VPG(**TINY, estimator=estimator, simulator="same"), env, progress=False)
