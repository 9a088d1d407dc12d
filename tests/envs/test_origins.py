"""Readings that vary by less than 32 bits can resolve."""

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.testing.teams import team_of_one
from tests.envs.driving import source_of

FAR = 1.8e9


class Clock(gymnasium.Env):
    """Say whether a reading of `centre` ± 30 is above its centre."""

    action_space = spaces.Discrete(2)

    def __init__(self, centre=FAR, declared="float64", spread=30):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.dtype(declared))
        self.centre, self.spread = centre, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = self.centre + self.spread * self.np_random.uniform(-1, 1, 1)
        return self.reading, {}

    def step(self, action):
        return self.reading, float(action == (self.reading[0] > self.centre)), True, False, {}


class CompiledClock(sf.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), np.float64), spaces.Discrete(2)

    def reset(self, key):
        return (FAR + 30 * jax.random.uniform(key, (1,), float, -1, 1),) * 2

    def step(self, state, action, key):
        return state, sf.Outcome(state, 0.0, True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return sf.train(
        sf.PPO(), Clock, steps=16_000, eval_episodes=200, out=tmp_path_factory.mktemp("run"), progress=False
    )


def test_the_trained_the_saved_and_the_exported_policy_all_resolve_the_reading(run, tmp_path):
    assert run.score.mean_return > 0.9
    readings = FAR + np.array([[-20.0], [-8], [8], [20]])
    assert sf.load(run.out).act(readings).tolist() == [0, 0, 1, 1]
    sf.export(run.out, tmp_path / "policy.onnx")
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": readings})
    assert actions.tolist() == [0, 0, 1, 1]


def test_fine_tuning_keeps_the_origin_that_the_weights_rest_on(run):
    shifted = {"centre": FAR + 1}
    tuned = sf.train(
        sf.PPO(), Clock, env_kwargs=shifted, steps=1, start_from=run.policy, eval_episodes=100, progress=False
    )
    assert tuned.policy.model.spec.origins == run.policy.model.spec.origins
    assert tuned.score.mean_return > 0.9


FORMS = {
    "declared as 32 bits": lambda: Clock(declared="float32"),
    "near one": lambda: Clock(1.0, spread=3e-8),
    "vector": lambda: SyncVectorEnv([Clock] * 4),
    "team": lambda: team_of_one(Clock),
    "compiled": CompiledClock,
}


@pytest.mark.parametrize("form", FORMS)
def test_compiled_code_sees_the_variation(form):
    with jax.enable_x64(form == "compiled"), Envs(source_of(FORMS[form]), 4) as envs:
        seen = jax.jit(envs.batch().reset)(jax.random.key(0)).view.observation[0]
    assert len(np.unique(seen)) == 4
    assert np.abs(seen).max() < 20 * np.ptp(seen)


@pytest.mark.parametrize("name", ["Hopper-v5", "Ant-v5", "HalfCheetah-v5", "Reacher-v5", "InvertedDoublePendulum-v5"])
def test_ordinary_readings_in_64_bits_are_left_as_they_are(name):
    assert not source_of(name).spec.origins
