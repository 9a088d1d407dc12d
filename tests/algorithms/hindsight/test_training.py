"""Whole runs on Python goal environments, and what is refused before one starts."""

import jax
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import surefoot as sf
from surefoot.errors import SettingError
from surefoot.experience.rollout import Stream, collect_episodes
from tests.algorithms.hindsight import line
from tests.algorithms.hindsight.corridors import Corridor, Jammed
from tests.algorithms.off_policy.toys import SHOWN, Diary, Watcher, train
from tests.experience.walk import COPIES, walk


@pytest.fixture(scope="module")
def jammed():
    sizes = {"episode_steps": 4, "batch_steps": 64, "goals": 8, "sample_steps": 256, "hidden_sizes": (8,)}
    rates = {"max_kl": 0.02, "entropy_weight": 0.25, "critic_learning_rate": 0.02, "critic_epochs": 4}
    algorithm = line.htrpo(**sizes, **rates, keep_original=True)
    return train(algorithm, Jammed, steps=2000, num_envs=16, workers=0).metrics


def test_htrpo_learns_a_python_corridor_with_masks_and_logs_its_success_rate(jammed):
    assert jammed["success_rate"][0] == 0
    assert jammed["success_rate"][-20:].mean() > 0.8, "A random policy succeeds half of the time."
    np.testing.assert_array_equal(jammed["success_rate"], jammed["episode_return"])
    assert set(jammed["episodes"]) == {16}


def test_an_update_in_which_nothing_moved_is_logged_as_skipped_with_blanks(jammed):
    assert np.flatnonzero(jammed["skipped"]).tolist() == [0]
    for name in ("kl", "value_loss", "pair_success_rate"):
        assert np.flatnonzero(np.isnan(jammed[name])).tolist() == [0]


@pytest.fixture(scope="module")
def replayed():
    """The log, the environment, and the rows of all the minibatches that were learned from."""
    SHOWN.clear()
    algorithm = Watcher(
        hindsight="future",
        hindsight_ratio=3,
        relative_goals=False,
        n_step=1,
        gamma=0.5,
        hidden_sizes=(2,),
        normalise_observations=False,
        minibatch_size=32,
        batch_steps=16,
        updates_per_step=0.25,
        epochs=1,
        warmup_steps=32,
        replay_size=64,
    )
    run = train(algorithm, env := Corridor(), steps=160)
    return run.metrics, env, jax.tree.map(lambda *parts: np.concatenate(parts), *(batch for batch, _ in SHOWN))


def test_an_off_policy_method_learns_from_rows_that_a_python_environment_has_judged_anew(replayed):
    metrics, _, rows = replayed
    there = (rows.successor[0] == rows.successor[1]).all(axis=1)
    np.testing.assert_array_equal([np.sign(rows.reward), rows.discount], [there, 0.5 * ~there])
    np.testing.assert_array_equal(*(seen[1] for seen in (rows.observation, rows.successor)))
    assert 0.15 < np.isin(rows.observation[1][:, 0], [2, 5], invert=True).mean() < 0.75
    np.testing.assert_array_equal(metrics["success_rate"], metrics["episode_return"])
    assert metrics["success_rate"].max() > 0


def test_each_episode_has_a_column_and_a_longer_one_goes_on_in_the_next():
    def play(key):
        model = line.htrpo().init_learner(walk().spec, key).model
        return collect_episodes(walk().batch(), model, Stream.start(walk().batch(), model, key), 4, 3, key)[1]

    rollout = jax.device_get(jax.jit(play)(jax.random.key(0)))
    (time, length), valid = np.moveaxis(rollout.view.observation[0], -1, 0), rollout.transition.valid
    assert valid.shape == (3, 4 * COPIES)
    np.testing.assert_array_equal(valid, time[0] + np.arange(3)[:, None] < np.minimum(length[0], 5))
    np.testing.assert_array_equal((time - time[0])[valid], np.nonzero(valid)[0])
    cut = ~rollout.transition.finished.any(axis=0)[:-COPIES]
    assert 0 < cut.mean() < 1
    np.testing.assert_array_equal(time[0, COPIES:], 3 * cut)


@pytest.mark.parametrize("algorithm", [sf.HTRPO(), sf.SAC(hindsight="future", warmup_steps=0)])
def test_an_environment_without_goals_or_without_their_reward_is_refused_before_training(algorithm):
    with pytest.raises(sf.SurefootError, match=r"(HTRPO|SAC) learns in hindsight, which needs a goal environment"):
        train(algorithm, Diary)
    with pytest.raises(sf.SurefootError, match="Mute has no compute_reward"):
        train(algorithm, type("Mute", (Corridor,), {"compute_reward": None}))


def test_htrpo_refuses_a_vector_environment():
    with pytest.raises(sf.SurefootError, match="environments that can wait"):
        train(line.htrpo(), SyncVectorEnv([Corridor] * 2, autoreset_mode=AutoresetMode.NEXT_STEP))


def test_no_goals_and_no_original_data_is_refused():
    with pytest.raises(SettingError, match="keep_original=True"):
        line.htrpo(goals=0)


def test_compute_reward_is_asked_only_about_goals_that_the_environment_has_shown(replayed):
    assert np.concatenate(replayed[1].asked, axis=None).min() >= 1
