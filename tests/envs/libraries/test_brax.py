import jax
import numpy as np
import pytest
from brax import envs
from brax.envs.wrappers import training

import surefoot as sf
from surefoot.envs.resolve import resolve
from tests.envs.driving import rollouts, source_of, train_briefly

pytestmark = pytest.mark.filterwarnings("ignore:Brax System:UserWarning", "ignore:Accessing `ncon`:DeprecationWarning")


@pytest.mark.exhaustive
def test_real_physics_ends_truncates_and_starts_afresh():
    source = source_of("brax/inverted_pendulum", backend="positional", episode_length=3)
    [(view, transition)] = rollouts(source, 6)
    observation, successor = view.observation[0], transition.successor[0]
    assert transition.truncated[:, 0].tolist() == [False, False, True] * 2
    assert not transition.terminated.any()
    assert len(np.unique(observation[::3, :, 0])) == 4
    np.testing.assert_array_equal(successor[:2], observation[1:3])

    task = envs.get_environment("inverted_pendulum", backend="positional")
    state = jax.jit(task.reset)(jax.random.split(jax.random.split(jax.random.key(0), 7)[0], 2)[0])
    step, state = jax.jit(source.env.step), jax.tree.map(np.asarray, state)
    for t in range(3):
        state, outcome = jax.tree.map(np.asarray, step(state, np.zeros(1, np.float32), None))
        np.testing.assert_allclose(successor[t, 0], state.obs, atol=1e-3)
    for _ in range(100):
        state, outcome = jax.tree.map(np.asarray, step(state, np.ones(1, np.float32), None))
        if outcome.terminated:
            break
    assert outcome.terminated
    assert abs(state.obs[1]) > 0.2


def test_a_scanned_batch_agrees_with_eager_steps():
    task = envs.get_environment("fast")
    [(_, transition)] = rollouts(source_of(lambda: task), 3)
    state = task.reset(jax.random.key(0))
    for t in range(3):
        state = task.step(state, np.zeros(1, np.float32))
        np.testing.assert_allclose(transition.successor[0][t, 0], state.obs, rtol=1e-5)
        assert transition.reward[t, 0] == pytest.approx(float(state.reward))


def test_it_trains_saves_and_resumes(tmp_path):
    run = train_briefly("brax/fast", env_kwargs={"episode_length": 4}, num_envs=4, eval_episodes=2, out=tmp_path)
    assert set(run.metrics["episode_length"]) == set(run.score.lengths) == {4}
    assert sf.resume(tmp_path, steps=160, progress=False).steps == 160


def test_the_wrappers_of_create_leave_only_their_time_limit():
    source = source_of(envs.create("fast", episode_length=7, batch_size=3))
    assert (source.spec.max_episode_steps, source.fixed_size) == (7, None)
    assert source.spec.observations.leaves[0].shape == (2,)


def test_dict_observations_keep_their_keys():
    leaves = source_of("brax/fast", obs_mode="dict_state").spec.observations.leaves
    assert ("state",) in [leaf.path for leaf in leaves]


@pytest.mark.parametrize(
    ("make", "kwargs", "words"),
    [
        (lambda: "brax/hoper", {}, "brax has no environment named 'hoper'. Did you mean 'hopper'"),
        (lambda: "brax/inverted_pendulum", {"bakend": "spring"}, "Did you mean 'backend'"),
        (lambda: "brax/inverted_pendulum", {"backend": "jelly"}, "Cannot make .*backend should be in"),
        (lambda: "brax/fast", {"episode_length": 0}, "whole number of at least 1"),
        (lambda: envs.create("fast", action_repeat=2), {}, "action_repeat is not supported"),
        (lambda: envs.Wrapper(training.AutoResetWrapper(envs.get_environment("fast"))), {}, "AutoResetWrapper off"),
    ],
)
def test_mistakes_are_named(make, kwargs, words):
    with pytest.raises(sf.SurefootError, match=words):
        source_of(make(), **kwargs)


def test_the_swimmers_fluid_forces_can_be_traced():
    assert resolve("brax/swimmer", {})[1].spec.actions.size == 2
