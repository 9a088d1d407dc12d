"""Long compiled episodes are played in a compiled loop, which must change nothing."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import surefoot as sf
from surefoot.envs.compiled_simulator import CompiledSimulator
from surefoot.envs.resolve import resolve
from surefoot.parts import Architecture, Model

evaluation = importlib.import_module("surefoot.evaluation.evaluate")


class Wander(sf.Env):
    observation_space, action_space = Box(-9, 9, (2,)), Box(-1, 1, (1,))

    def __init__(self, nan_at=0):
        self.nan_at = nan_at

    def reset(self, key):
        return (0, place := jax.random.normal(key, (2,))), place

    def step(self, state, action, key):
        time, place = state[0] + 1, 0.8 * state[1] + 0.3 * action + 0.5 * jax.random.normal(key, (2,))
        reward = jnp.where(time == self.nan_at, jnp.nan, place[1])
        return (time, place), sf.Outcome(place, reward, terminated=place[0] > 2.3, info={"cost": abs(action[0])})


def policy(**architecture):
    spec = resolve(Wander, {})[1].spec
    return sf.Policy(Model.make(spec, Architecture((4,), **architecture), key=jax.random.key(0)))


def test_the_score_is_that_of_single_steps(monkeypatch):
    recurrent, options = policy(memory_size=4), {"episodes": 8, "deterministic": False, "max_steps": 150}
    expected, steps, step = sf.evaluate(recurrent, Wander, **options), [], CompiledSimulator.step
    monkeypatch.setattr(evaluation, "_STEPS_BEFORE_COASTING", 1)
    monkeypatch.setattr(CompiledSimulator, "step", lambda *arguments: steps.append(1) or step(*arguments))
    score = sf.evaluate(recurrent, Wander, **options)
    assert len(steps) <= 9
    assert 0 < score.cut == expected.cut < 8
    assert score.lengths.tolist() == expected.lengths.tolist()
    np.testing.assert_allclose([score.returns, score.costs[:, 0]], [expected.returns, expected.costs[:, 0]], atol=1e-4)


def test_a_fault_is_named_with_its_step(monkeypatch):
    monkeypatch.setattr(evaluation, "_STEPS_BEFORE_COASTING", 1)
    with pytest.raises(sf.SurefootError, match=r"reward is NaN.* at its step 9"):
        sf.evaluate(policy(), Wander(nan_at=9))
