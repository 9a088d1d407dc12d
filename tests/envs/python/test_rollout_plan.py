"""A rollout that is played beside the environments is the one that a call for each step would give."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.python import rollout_plan, wire
from surefoot.envs.python.bridge import BridgedEnvs
from surefoot.envs.resolve import resolve
from surefoot.parts import Architecture, Model, Stream, collect
from tests.envs import toys
from tests.envs.python.test_lost_workers import hiring
from tests.runs.toys import Walk

KEY = jax.random.key(0)
STRUCTURED = spaces.Dict(a=spaces.MultiDiscrete([2, 3], start=[1, -1]), b=spaces.Box(-2, 5, (2,)))


class Shown(toys.Echo):
    def __init__(self):
        super().__init__(STRUCTURED)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"a": np.array([1, 0]), "b": np.zeros(2, np.float32)}, {}


CASES = {
    "discrete": ("CartPole-v1", {}, {}),
    "whole episodes": ("CartPole-v1", {}, {"finish_within": 40}),
    "recurrent": (Walk, {"memory_size": 4}, {}),
    "masked": (lambda: toys.Counter(length=5, masked=True), {}, {}),
    "structured": (Shown, {}, {}),
}


def two_rollouts(env, architecture=None, options=None, **where):
    with Envs(resolve(env, {})[1], 3, **{"workers": 0} | where) as envs:
        batch = envs.batch()

        def program():
            model = Model.make(envs.spec, Architecture((8,), **architecture or {}), critic=False, key=KEY)
            stream, first = collect(batch, model, Stream.start(batch, model, KEY), 12, KEY, **options or {})
            return first, collect(batch, model, stream, 12, jax.random.key(1), **options or {})[1]

        return jax.device_get(envs.run(jax.jit(program)))


def taken(rollouts):
    return [leaf[rollout.transition.valid] for rollout in rollouts for leaf in jax.tree.leaves(rollout)]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_it_equals_stepping_by_callback(case, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BridgedEnvs, "step", None)
        planned = two_rollouts(*case)
    monkeypatch.setattr(BridgedEnvs, "record", lambda *_: None)
    for ours, stepped in zip(taken(planned), taken(two_rollouts(*case)), strict=True):
        np.testing.assert_allclose(ours, stepped, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"finish_within": 40}])
def test_workers_change_no_bit(options):
    here, elsewhere = (two_rollouts("CartPole-v1", None, options, workers=workers) for workers in (0, 2))
    np.testing.assert_equal(taken(elsewhere), taken(here))


def test_pausing_changes_nothing(monkeypatch):
    whole = two_rollouts(Walk)
    monkeypatch.setattr(rollout_plan, "PAUSE_SECONDS", 0)
    np.testing.assert_equal(taken(two_rollouts(Walk, workers=2, hire=hiring(wire.PLAY))), taken(whole))


def test_an_interrupt_is_heard_in_the_middle_of_a_rollout(monkeypatch):
    copies = []

    def made():
        copies.append(Walk(length=None))
        return copies[-1]

    def pulse():
        if getattr(copies[-1], "time", 0) >= 2 and len(copies) > 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(rollout_plan, "PAUSE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        two_rollouts(made, pulse=pulse)
    assert [copy.time for copy in copies[-3:]] == [2, 2, 2]


def test_a_lost_worker_s_share_of_the_rollout_is_left_out_and_its_episodes_begin_again():
    with pytest.warns(sf.SurefootWarning, match="was lost"):
        first, second = two_rollouts(Walk, workers=3, hire=hiring(wire.PLAY, 2))
    assert first.transition.valid.sum(axis=0).tolist() == [12, 0, 12]
    assert second.transition.valid.all()
    assert second.first[0].tolist() == [False, True, False]
    assert second.view.observation[0][0, :, 0].tolist() == [5, 0, 5]
