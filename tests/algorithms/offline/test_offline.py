"""BC and IQL; prior data in the replay methods; and fitted Q evaluation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.experience.replay import Step
from surefoot.updates.imitation import advantage_weights, expectile_loss
from tests.algorithms.off_policy.learners import BATCH, assert_descends, flat, run, spec_of, updated
from tests.algorithms.off_policy.toys import SHOWN, Diary, Watcher, train
from tests.experience.walk import scrambled

SMALL = {"hidden_sizes": (16,), "minibatch_size": 64, "learning_rate": 0.01}


def test_the_expectile_loss_and_the_weights():
    np.testing.assert_allclose(expectile_loss(jnp.array([2.0, -2]), 0.7), [2.8, 1.2], rtol=1e-6)
    assert jax.grad(lambda value: expectile_loss(jnp.array([0, 1]) - value, 0.7).sum())(0.7) == pytest.approx(
        0, abs=1e-6
    )
    np.testing.assert_allclose(advantage_weights(jnp.array([0.5, 2, 1e9]), 3), [4.481689, 100, 100], rtol=1e-5)


def test_an_iql_update_follows_the_equations():
    algorithm = sf.IQL(hidden_sizes=(3,), activation="tanh", tau=0.25, learning_rate=0.02, critic_learning_rate=0.05)
    before = algorithm.init_learner(spec_of(), jax.random.key(0))
    actor, network, online, targets = scrambled(
        (before.model.actor, before.model.critic.network, *[before.critics.online] * 2)
    )
    model = dataclasses.replace(
        before.model, actor=actor, critic=dataclasses.replace(before.model.critic, network=network)
    )
    own = dataclasses.replace(before.critics, online=online, targets=targets, advantage_unit=np.float32(2))
    after, _ = updated(algorithm, dataclasses.replace(before, model=model, critics=own))
    (seen,), (successor,), value = BATCH.observation, BATCH.successor, after.model.critic.network
    q = np.minimum(*(run(critic, seen, BATCH.action)[:, 0] for critic in targets))

    def value_loss(network):
        error = q - run(network, seen)[:, 0]
        return np.mean(np.where(error > 0, 0.7, 0.3) * error**2)

    def actor_loss(actor):
        z = (BATCH.action - np.tanh(run(actor, seen))) / np.exp(actor.log_std)
        return np.mean(
            np.minimum(np.exp(3 * (q - run(value, seen)[:, 0]) / 2), 100) * (z**2 / 2 + actor.log_std).sum(1)
        )

    def q_loss(critics):
        target = BATCH.reward + BATCH.discount * run(value, successor)[:, 0]
        return sum(np.mean((run(critic, seen, BATCH.action)[:, 0] - target) ** 2) for critic in critics)

    assert_descends(value_loss, network, value, after.critics.value_opt_state.mu, 0.05)
    assert_descends(actor_loss, actor, after.model.actor, after.opt_state.mu, 0.02)
    assert_descends(q_loss, online, after.critics.online, after.critics.opt_state.mu, 0.05)
    np.testing.assert_allclose(
        flat(after.critics.targets), 0.75 * flat(targets) + 0.25 * flat(after.critics.online), atol=1e-6
    )


@pytest.mark.parametrize(
    ("rewards", "episodes", "unit"),
    [([0, 0, 6, 6], [0, 0, 1, 1], 6), ([1, 3, 1, 3], [0] * 4, 1), ([5] * 4, [0] * 4, 5)],
)
def test_iqls_advantages_have_a_unit_even_where_returns_are_equal(rewards, episodes, unit):
    algorithm, rows = (
        sf.IQL(hidden_sizes=()),
        Step((), None, jnp.float32(rewards), None, (), jnp.zeros(4, bool), jnp.array(episodes)),
    )
    learner = algorithm.scaled_for(algorithm.init_learner(spec_of(), jax.random.key(0)), rows)
    assert learner.critics.advantage_unit == pytest.approx(unit)


def test_cloning_learns_the_logged_shares_of_discrete_actions():
    data = {"observation": np.zeros(400), "action": [3, 3, 3, 4] * 100, "terminated": np.ones(400)}
    done = sf.train(sf.BC(**SMALL), data=data, steps=750, progress=False)
    assert done.metrics["actor_loss"][-1] == pytest.approx(0.562335, abs=0.01)
    assert (done.steps, done.policy.act([0]), done.score) == (750, 3, None)


def detour(discrete, unit=1.0, episodes=500):
    """From 0, a high action pays nothing but leads to 1, where a high one pays 10. A low one pays 1, and ends it."""
    high = np.random.default_rng(0).random((episodes, 2)) < 0.3
    rows = [
        row
        for first, second in high
        for row in ([(0, 1, 0, 0), (1, second, 10 * second, 1)] if first else [(0, 0, 1, 1)])
    ]
    seen, action, reward, terminated = np.transpose(rows)
    return {
        "observation": seen,
        "action": action if discrete else action - 0.5,
        "reward": unit * reward,
        "terminated": terminated,
    }


@pytest.mark.exhaustive
@pytest.mark.parametrize(("discrete", "unit"), [(True, 1e-5), (False, 1e5)])
def test_iql_finds_the_better_path_that_the_logs_seldom_took_in_any_units(discrete, unit):
    policy = sf.train(sf.IQL(**SMALL), data=detour(discrete, unit), steps=3000, progress=False).policy
    assert np.all(policy.act([[0], [1]]) > 0.1)
    assert policy.value([1]) == pytest.approx(unit * 10 * 0.21 / (0.21 + 0.21), rel=0.2)


@pytest.mark.exhaustive
def test_a_run_on_data_resumes_exactly_without_it_and_exports_and_is_fine_tuned(tmp_path):
    sf.evaluate(lambda seen: [2 + seen[0] / 4, -seen[0]], Diary, episodes=9, trace=(log := tmp_path / "log.csv"))
    algorithm, options = sf.IQL(**SMALL, batch_steps=100), {"data": log, "horizon": 600, "progress": False}
    whole, _ = (sf.train(algorithm, steps=steps, out=tmp_path / str(steps), **options) for steps in (600, 200))
    assert sf.train(sf.BC(**SMALL), eval_env=Diary, start_from=whole.out, steps=1, **options).score.episodes == 10
    with pytest.raises(sf.SurefootError, match="its weights rest on that"):
        sf.train(sf.BC(**SMALL), Diary, start_from=whole.out, steps=1, **options)
    log.write_text(log.read_text().replace("2.25", "2.26"))
    with pytest.raises(sf.SurefootError, match="began with other data"):
        sf.train(algorithm, steps=600, out=tmp_path / "200", resume_if_exists=True, **options)
    log.unlink()
    assert sf.resume(tmp_path / "200", 600, progress=False).policy == whole.policy == sf.load(whole.out)
    sf.export(whole.policy, tmp_path / "policy.onnx")
    tuned = train(sf.TD3(hidden_sizes=(8,), replay_size=999), Diary, steps=1, start_from=whole.out, imitation_steps=200)
    np.testing.assert_allclose(tuned.policy.act([2]), [2.5, -2], atol=0.3)


def test_half_of_every_minibatch_is_logged_and_learning_needs_no_warm_up():
    data = {"observation": np.full(9, 50), "action": np.tile([3, -50], (9, 1)), "reward": np.full(9, 7)}
    SHOWN.clear()
    train(
        Watcher(hidden_sizes=(2,), batch_steps=4, minibatch_size=6, replay_size=8, n_step=2), Diary, steps=16, data=data
    )
    assert len(SHOWN) == 12
    for batch, _ in SHOWN:
        assert np.all(batch.action == [1, -1], axis=1).tolist() == [False] * 3 + [True] * 3
        np.testing.assert_allclose(batch.discount[3:], 0.99)


class Stuck(sf.Env):
    """Nothing pays here."""

    observation_space, action_space, max_episode_steps = spaces.Box(0, 1, (1,)), spaces.Discrete(3), 1

    def reset(self, key):
        return (), jnp.zeros(1)

    def step(self, state, action, key):
        return state, sf.Outcome(jnp.zeros(1), 0.0, terminated=True)


@pytest.mark.exhaustive
def test_prioritised_dqn_learns_what_only_the_logs_show():
    data = {"observation": np.zeros(3), "action": [0, 1, 2], "reward": [0, 0, 1], "terminated": np.ones(3)}
    algorithm = sf.DQN(**SMALL, prioritised=True, replay_size=999)
    assert train(algorithm, Stuck(), steps=512, data=data).policy.act([0]) == 2


@pytest.mark.parametrize(
    ("algorithm", "given", "message"),
    [
        (sf.PPO(), {"env": Diary, "data": {}}, "cannot learn from logged data"),
        (sf.SAC(), {"data": {}}, "needs an environment"),
        (sf.BC(), {"env": Diary}, "Give them as data"),
        (sf.IQL(), {"data": {"observation": [0, 1], "action": [0, 1]}}, "IQL needs rewards"),
        (sf.BC(), {"data": {}, "eval_every": 1}, "need an environment"),
        (sf.BC(), {"data": {}, "start_from": abs}, "no controller can play"),
        (sf.PPO(), {"env": Diary, "imitation_steps": 99}, "only where start_from is a controller"),
    ],
)
def test_what_does_not_fit_is_refused(algorithm, given, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.train(algorithm, progress=False, **given)


def test_fitted_q_evaluation_values_another_policy_than_the_logs():
    score = sf.evaluate_on_data(lambda _: 1, data := detour(discrete=True), gamma=0.9, steps=1500)
    assert score.value == pytest.approx(9, rel=0.05)
    first = data["observation"] == 0
    assert score.logged_value == pytest.approx((data["reward"] * np.where(first, 1, 0.9)).sum() / first.sum(), rel=0.1)
    assert (score.is_supported, score.starts) == (True, "the episodes' starts")


@pytest.mark.exhaustive
def test_fitted_q_evaluation_bootstraps_through_one_long_log_and_says_when_a_policy_strays():
    seen = np.random.default_rng(0).uniform(-1, 1, (2000, 1))
    data = {"observation": seen, "action": 0.8 * seen, "reward": 1 + seen[:, 0]}
    same, other = (
        sf.evaluate_on_data(lambda x, gain=gain: gain * x, data, gamma=0.9, steps=1500) for gain in (0.8, -0.8)
    )
    assert [same.value, same.logged_value] == pytest.approx([10, 10], rel=0.05)
    assert same.is_supported
    assert str(other).startswith("These logs cannot judge this policy")


def test_fitted_q_evaluation_sees_a_controller_leave_the_logged_range_and_refuses_shuffled_rows():
    data = detour(discrete=False, episodes=20)
    assert sf.evaluate_on_data(lambda _: 50.0, data, steps=4).strayed == 1
    with pytest.raises(sf.SurefootError, match="do not lead to the next"):
        sf.evaluate_on_data(
            lambda _: 0.5, data | {"next_observation": data["observation"] + 5, "terminated": 0 * data["reward"]}
        )


def test_fitted_q_evaluation_refuses_a_controller_with_memory():
    count = iter(range(9999))
    with pytest.raises(sf.SurefootError, match="no memory"):
        sf.evaluate_on_data(lambda _: next(count) / 9999, detour(discrete=False, episodes=9))
