"""What is drawn from the replay for each update, and how many updates there are."""

import dataclasses
import time
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.maths.moments import Moments
from surefoot.networks.normaliser import Normaliser
from surefoot.updates.gradient_steps import delayed, gradient_steps, logged
from tests.algorithms.off_policy.learners import made, same
from tests.algorithms.off_policy.toys import SHOWN, Diary, Watcher, train
from tests.experience.test_replay import SPEC, filled
from tests.experience.walk import scrambled

DRAWS = {"minibatch_size": 10, "top_reward_share": 0.2, "top_return_share": 0.1, "epochs": 2}
WATCHER = Watcher(hidden_sizes=(2,), gamma=0.5, n_step=2, **DRAWS)


@jax.jit
def learn(learner, replay):
    driver, key, stream = WATCHER.replay_driver, jax.random.key(0), SimpleNamespace(env=SimpleNamespace(total_steps=0))
    state = SimpleNamespace(learner=learner, stream=stream, schedule=lambda _: 1.0, keys=(key,), logged=None)
    _, read, summary = driver.draw(replay, 3, 0.0, key, None)
    after, values, _ = driver.learn(state, read, None, 3)
    return after, values | summary


def round_of(*, updates=0):
    """Three minibatches, for a learner whose targets are far from its model and that halves what it sees."""
    learner = scrambled(jax.eval_shape(lambda: WATCHER.init_learner(SPEC, jax.random.key(0))))
    moments = Moments(np.float32(1), np.float32([0, 0]), np.float32([4, 4]))
    halving = dataclasses.replace(Normaliser.make(SPEC.observations), moments=(moments,))
    model = dataclasses.replace(learner.model, normaliser=halving)
    replay = filled(["C.......", ""], 16, lambda copy, i: [5.0, 0, 0, 8, 0, 0, 0, 0][i])
    SHOWN.clear()
    after, values = jax.device_get(learn(dataclasses.replace(learner, model=model, updates=updates), replay))
    jax.effects_barrier()
    return after, values, list(SHOWN)


def test_each_minibatch_is_used_for_its_epochs_with_fresh_noise_each_time():
    after, values, shown = round_of()
    batches, noise = zip(*shown, strict=True)
    assert [same(*batches[i : i + 2]) for i in range(5)] == [True, False, True, False, True]
    assert len(np.unique(noise)) == 6 * 2 * 10
    assert (after.updates, values["number"]) == (6, pytest.approx(3.5))


def test_a_minibatch_has_its_shares_its_n_step_sums_and_normalised_observations():
    for batch, _ in round_of()[2]:
        step = np.rint(64 * batch.action[:, 0]).astype(int)
        assert step[:3].tolist() == [3, 3, 0]
        steps_taken = np.where((step == 0) | (step == 7), 1, 2)
        np.testing.assert_allclose(batch.reward, np.array([5, 0, 4, 8, 0, 0, 0, 0])[step])
        np.testing.assert_allclose(batch.discount, 0.5**steps_taken)
        np.testing.assert_allclose(batch.observation[0][:, 1], step / 2, rtol=1e-5)
        np.testing.assert_allclose(batch.successor[0][:, 1], (step + steps_taken - 0.5) / 2, rtol=1e-5)


def test_nothing_is_learned_during_the_warm_up():
    SHOWN.clear()
    run = train(
        Watcher(hidden_sizes=(2,), batch_steps=4, warmup_steps=8, minibatch_size=2), "surefoot/Pendulum", steps=12
    )
    assert (run.metrics["gradient_steps"].tolist(), len(SHOWN)) == ([0, 0, 4], 4)


def test_by_default_learning_begins_when_the_random_actions_end():
    algorithm = Watcher(hidden_sizes=(2,), batch_steps=500, updates_per_step=0.002, minibatch_size=2)
    assert train(algorithm, "surefoot/Pendulum", steps=1500).metrics["gradient_steps"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(("updates", "copied"), [(0, True), (1, False)])
def test_targets_take_up_the_weights_that_start_from_put_in_and_only_at_first(updates, copied):
    after = round_of(updates=updates)[0]
    assert same(after.targets, (after.model.actor, after.model.critics)) == copied


def test_a_ratio_of_less_than_one_update_to_a_batch_is_kept_or_refused():
    try:
        algorithm = Watcher(hidden_sizes=(2,), batch_steps=1, updates_per_step=0.25, warmup_steps=0, replay_size=64)
        run = train(algorithm, Diary(), steps=41)
    except sf.SurefootError as error:
        assert "updates_per_step" in str(error)
    else:
        assert run.metrics["gradient_steps"][-1] == pytest.approx(10, abs=1)


def test_fractions_from_a_space_of_integers_are_learned_from_as_they_were_acted_on_or_refused():
    class Scaled(Diary):
        """As under a wrapper that scales bytes down and leaves the space alone."""

        observation_space = spaces.Box(0, 255, (1,), np.uint8)

        def step(self, action):
            return np.float32([0.5]), *super().step(action)[1:]

    SHOWN.clear()
    settings = {"batch_steps": 2, "warmup_steps": 0, "replay_size": 64, "normalise_observations": False}
    try:
        train(Watcher(hidden_sizes=(2,), **settings), Scaled(), steps=4)
    except sf.SurefootError as error:
        assert "observation" in str(error)
    else:
        assert set(SHOWN[-1][0].successor[0].ravel().tolist()) == {0.5}


def test_the_warm_up_is_blank_in_the_log_and_is_left_out_of_the_steady_rate():
    algorithm = Watcher(hidden_sizes=(2,), batch_steps=64, updates_per_step=1 / 64, warmup_steps=64, replay_size=64)
    run = train(algorithm, Diary(before_step=lambda count: time.sleep(2 * (count == 30))), steps=128)
    np.testing.assert_array_equal(run.metrics["number"], [np.nan, 1])
    assert run.steps_per_second > 128 / 2


def test_a_run_that_ends_within_its_warm_up_warns():
    with Envs(resolve(Diary, {})[1], 1, steps=500) as envs, pytest.warns(match="Nothing is learned in the first 500"):
        sf.SAC(warmup_steps=500).prepare(envs)


def test_a_delayed_actor_s_loss_is_averaged_over_its_own_steps_and_is_blank_without_any():
    def step(learner):
        return learner, {"actor_loss": 3.0 * learner.updates}

    def update(learner, *_):
        return delayed(step, learner, 3)

    def log(count):
        start = dataclasses.replace(made(sf.DDPG(hidden_sizes=())), updates=jnp.int32(0))
        _, means = gradient_steps(update, start, (jnp.zeros(8), jnp.zeros(8)), lambda *_: None, count, 1.0)
        return logged(means, jnp.array(False))

    assert log(7) == ({"actor_loss": pytest.approx(13.5)}, {"actor_loss": False})
    assert log(2)[1] == {"actor_loss": True}
