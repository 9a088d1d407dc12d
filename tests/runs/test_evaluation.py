import csv

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot as sf
from surefoot.evaluation import evaluate as evaluation
from tests.algorithms.safe.toys import Reactor
from tests.runs.toys import TASK, SimulatorError, Spot, Walk, train


class Echo(Walk):
    """Pays its action, plus the noise that its seed gave."""

    action_space = Box(-1.0, 1.0, (1,))

    def step(self, action):
        assert self.action_space.contains(action)
        observation, _, *rest = super().step(action)
        return observation, float(action[0]) + self.pay * float(observation[1]), *rest


class Masked(gymnasium.Env):
    """Fifty actions, two allowed at a time. Any other raises."""

    observation_space = Discrete(5)
    action_space = Discrete(50)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, self.info()

    def step(self, action):
        assert self.mask[action]
        self.time += 1
        return self.time, 1.0, self.time == 4, False, self.info()

    def info(self):
        self.mask = np.isin(np.arange(50), self.np_random.choice(50, 2, replace=False))
        return {"action_mask": self.mask}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("run"))


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_a_function_is_scored_by_sums_over_whole_episodes():
    score = sf.evaluate(lambda observation: 0, Walk, episodes=3, env_kwargs={"pay": 2.0})
    assert (score.returns.tolist(), score.lengths.tolist()) == ([14] * 3, [7] * 3)
    assert (score.mean_return, score.mean_costs.tolist(), score.success_rate) == (14, [1.75], 1)


@pytest.mark.parametrize("env", [TASK, "CartPole-v1"])
def test_a_policy_its_folder_and_its_act_method_play_the_same_episodes(run, env):
    score = sf.evaluate(run.policy, env, episodes=3, seed=1)
    assert score.success_rate is None
    for other in (run.out, run.policy.act):
        np.testing.assert_array_equal(sf.evaluate(other, env, episodes=3, seed=1).returns, score.returns)


@pytest.mark.parametrize("env", [TASK, "CartPole-v1"])
def test_sampled_episodes_follow_the_seed_whatever_the_number_of_copies(run, env, monkeypatch):
    def returns(episodes, **options):
        return sf.evaluate(run.policy, env, episodes=episodes, **{"deterministic": False, **options}).returns.tolist()

    together = returns(7)
    assert len(set(together)) > 1
    monkeypatch.setattr(evaluation, "_PYTHON_ENVS", 3)
    monkeypatch.setattr(evaluation, "_COMPILED_ENVS", 3)
    assert returns(7) == together
    assert returns(3) == together[:3]
    assert returns(7, seed=1) != together != returns(7, deterministic=True)


def test_a_policy_that_samples_is_evaluated_in_its_own_mode(run):
    own = sf.evaluate(sf.Policy(run.policy.model, deterministic=False), TASK, episodes=3)
    np.testing.assert_array_equal(own.returns, sf.evaluate(run.policy, TASK, episodes=3, deterministic=False).returns)


def test_no_masked_action_is_sent(tmp_path):
    train(env=Masked, steps=32, out=tmp_path)
    for deterministic in (True, False):
        assert sf.evaluate(tmp_path, Masked, episodes=5, deterministic=deterministic).mean_return == 4
    assert sf.evaluate(lambda _, action_mask: action_mask.argmax(), Masked).mean_return == 4


def test_a_function_that_takes_a_mask_gets_none_where_there_is_none():
    masks = []
    sf.evaluate(lambda _, action_mask: masks.append(action_mask) or 0, Walk, episodes=1)
    assert masks == [None] * 7


def test_the_numbers_of_a_function_are_clipped_to_their_bounds():
    assert sf.evaluate(lambda _: 5, Echo, episodes=1, env_kwargs={"pay": 0}).mean_return == 7


def test_the_trace_has_what_was_seen_done_and_earned(tmp_path):
    path = tmp_path / "new" / "trace.csv"
    score = sf.evaluate(lambda observation: observation[:1] / 8, Echo, episodes=2, trace=path)
    rows = rows_of(path)
    assert list(rows[0]) == [
        *("episode", "step", "observation.0", "observation.1", "action.0", "reward", "cost", "terminated", "truncated")
    ]
    table = np.array([list(map(float, row.values())) for row in rows]).reshape(2, 7, -1)
    episode, step, time, _, action, reward, _, terminated, _ = table.T
    assert (episode == [0, 1]).all()
    assert (np.arange(7) == step.T).all()
    np.testing.assert_equal([time, action, terminated], [step, step / 8, step == 6])
    np.testing.assert_allclose(reward.sum(axis=0), score.returns)


def test_episodes_that_a_policy_played_side_by_side_are_traced_one_after_another(run, tmp_path):
    score = sf.evaluate(run.policy, TASK, episodes=3, deterministic=False, trace=tmp_path / "trace.csv")
    found = [(int(row["episode"]), int(row["step"])) for row in rows_of(tmp_path / "trace.csv")]
    assert found == [(episode, step) for episode, length in enumerate(score.lengths) for step in range(length)]


def test_an_endless_episode_is_cut_with_a_warning_unless_that_was_asked_for(tmp_path, recwarn):
    endless = {"env": Walk, "episodes": 1, "env_kwargs": {"length": None}}
    assert sf.evaluate(lambda _: 0, max_steps=3, trace=tmp_path / "trace.csv", **endless).mean_return == 3
    assert [row["truncated"] for row in rows_of(tmp_path / "trace.csv")] == ["0", "0", "1"]
    assert not recwarn
    with pytest.warns(UserWarning, match="1 of 1 evaluation episodes had not ended after 10,000 steps"):
        assert sf.evaluate(lambda _: 0, **endless).mean_return == 10_000


def test_a_nan_reward_is_named_and_is_the_last_row_of_the_trace(tmp_path):
    with pytest.raises(sf.SurefootError, match="reward is NaN or infinite in evaluation episode 0 at its step 3"):
        sf.evaluate(lambda _: 0.0, Spot(nan_at=3), trace=tmp_path / "trace.csv")
    assert [row["reward"] for row in rows_of(tmp_path / "trace.csv")] == ["1.0", "1.0", "nan"]


@pytest.mark.parametrize(
    ("env", "action", "message"),
    [
        (Echo, np.nan, "action that is NaN or infinite to evaluation episode 0 at its step 1"),
        (Echo, np.inf, "action that is NaN or infinite"),
        (Echo, None, "returned None as the action"),
        (Echo, [0, 0], r"returned \[0, 0\] as the action"),
        (Walk, 2, "returned 2 as the action, which must be in Discrete"),
        (Walk, 0.5, "returned 0.5 as the action"),
        (Walk, (1, None), r"returned \(1, None\) as the action"),
    ],
)
def test_a_bad_action_is_named(env, action, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.evaluate(lambda _: action, env)


def test_wrong_spaces_are_refused_before_an_old_trace_is_replaced(run, tmp_path):
    (tmp_path / "trace.csv").write_text("episode,step,old")
    with pytest.raises(sf.SurefootError, match=r"The policy is for observations .* but the environment has"):
        sf.evaluate(run.policy, Walk, trace=tmp_path / "trace.csv")
    assert (tmp_path / "trace.csv").read_text() == "episode,step,old"


def test_other_mistakes_are_named(run):
    with pytest.raises(sf.SurefootError, match=r"such as run\.policy, or a function, not Run"):
        sf.evaluate(run, TASK)
    with pytest.raises(sf.SurefootError, match="episodes must be a whole number at least 1"):
        sf.evaluate(run.policy, TASK, episodes=0)


def test_an_exception_in_the_function_arrives_as_itself_and_the_environments_are_closed():
    made = []

    def controller(_):
        raise SimulatorError

    with pytest.raises(SimulatorError):
        sf.evaluate(controller, lambda: made.append(Walk()) or made[-1])
    assert [env.closed for env in made] == [True, True]


def test_any_controller_gets_a_verdict_and_its_worst_episode_can_be_replayed():
    def bold(observation):
        return 0.385 + 0.5 * (0.58 - observation)

    score = sf.evaluate(bold, Reactor, episodes=3, cost_limit=0.5)
    verdict, (seed, _, costs) = score.verdict, score.verdict.worst_episode
    assert (score.episodes, verdict.status) == (3, "not met")
    assert verdict.violation_rate == np.mean(verdict.score.costs > 0.5) < verdict.violation_bound
    assert (
        sf.evaluate(bold, Reactor, episode_seed=seed).costs.tolist()
        == [costs.tolist()]
        == [[verdict.score.costs.max()]]
    )
    with pytest.raises(sf.SurefootError, match=r"1 cost.*2 limit"):
        sf.evaluate(bold, Reactor, cost_limit=(1, 2))
