"""One whole run: two limits, lopsided bounds, and a vector environment that spends a step on each reset."""

import json

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import surefoot as sf
from surefoot.storage.arrays import read_arrays
from surefoot.updates.multipliers import ProjectedMultiplier
from tests.algorithms.off_policy.toys import HIGH, LOW, Diary, train

LENGTH, WARMUP = 7, 20
ALGORITHM = sf.TD3(
    hidden_sizes=(2,),
    minibatch_size=4,
    batch_steps=6,
    updates_per_step=0.5,
    epochs=2,
    warmup_steps=WARMUP,
    replay_size=200,
    noise="gaussian",
    noise_std=2.0,
    explore_fraction=0.75,
    cost_limit=(5, 3),
    headroom=0.2,
    multiplier=ProjectedMultiplier(rate=0.1, initial=0.5),
    verdict_episodes=32,
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The run, its copies of the environment, and its checkpoint's arrays."""
    env = SyncVectorEnv([lambda: Diary(LENGTH)] * 2, autoreset_mode=AutoresetMode.NEXT_STEP)
    options = {"steps": 84, "eval_env": Diary(LENGTH), "eval_episodes": 1, "out": tmp_path_factory.mktemp("run")}
    with pytest.warns(UserWarning, match="has not met its cost limits"):
        run = train(ALGORITHM, env, **options)
    return run, env.envs, read_arrays(run.out / "checkpoint.safetensors", "checkpoint")[1]


def warm(run):
    """Whether each update began after the warm-up."""
    return np.append(0, run.metrics["steps"][:-1]) >= WARMUP


def test_each_update_after_the_warm_up_takes_its_gradient_steps(trained):
    run = trained[0]
    assert set(np.diff(run.metrics["steps"])) == {4, 6}
    np.testing.assert_array_equal(run.metrics["gradient_steps"], 6 * np.cumsum(warm(run)))


def test_the_replay_holds_the_real_steps_and_the_actions_that_were_executed(trained):
    _, envs, arrays = trained
    assert arrays["replay.written"].tolist() == [42, 42]
    # The last update's rows are not in the table yet.
    observation, successor, action = (
        arrays[f"replay.steps.rows.{name}"][:39] for name in ("observation.0", "successor.0", "action")
    )
    for copy, env in enumerate(envs):
        np.testing.assert_array_equal(observation[:, copy, 0], np.arange(39) % LENGTH)
        np.testing.assert_array_equal(successor[:, copy, 0], np.arange(39) % LENGTH + 1)
        np.testing.assert_allclose(action[:, copy], env.last_actions(42)[:39], atol=1e-5)


def test_warm_up_noisy_and_greedy_actions_come_in_turn_and_stay_inside_lopsided_bounds(trained):
    envs = trained[1]
    sent = np.array([env.sent[-42:] for env in envs])
    assert np.all((sent >= LOW) & (sent <= HIGH))
    at_a_bound = (sent == LOW) | (sent == HIGH)
    assert not at_a_bound[:, :10].any()
    assert at_a_bound[:, 10:32].mean() == pytest.approx(0.62, abs=0.15)
    assert np.all(sent[0, :10] != sent[1, :10])
    np.testing.assert_array_equal(sent[0, 32:], sent[1, 32:])


def test_the_normaliser_has_seen_each_real_step_once(trained):
    moments = trained[0].policy.model.normaliser.moments[0]
    assert (moments.count, moments.mean[0], moments.variance[0]) == pytest.approx((84, 3, 4))


def test_each_multiplier_follows_its_own_cost_when_episodes_finish_after_the_warm_up(trained):
    run = trained[0]
    finished = run.metrics["episodes"] > 0
    assert (finished & ~warm(run)).any()
    assert (~finished & warm(run)).any()
    # Each cost is 15 of its units from its aim, and the gain falls with the learning rate.
    moves = 15 * np.cumsum((finished & warm(run)) * (1 - np.append(0, run.metrics["steps"][:-1]) / 84))
    np.testing.assert_allclose(run.metrics["multiplier_0"], 0.5 + 0.1 * moves, rtol=1e-5)
    np.testing.assert_allclose(run.metrics["multiplier_1"], np.maximum(0, 0.5 - 0.1 * moves), atol=1e-6)


def test_the_verdict_is_on_each_limit_and_a_policy_that_breaks_one_is_not_the_best(trained):
    run = trained[0]
    assert run.verdict.finding.statuses == ["not met", "undecided"]
    assert run.verdict.finding.score.episodes == 32
    assert json.loads((run.out / "verdict.json").read_text())["status"] == "not met"
    assert not sf.load(run.out).deterministic
    assert not (run.out / "best.safetensors").exists()
