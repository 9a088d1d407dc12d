"""Starting from a controller, and comparing with one."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
import surefoot.evaluation.evaluate as evaluate_module
from surefoot.cli.plan import plan
from surefoot.testing.tasks import MaskedChoice

QUIET = {"eval_episodes": 0, "progress": False, "imitation_steps": 600}
SMALL = {"hidden_sizes": (16,)}


class Cart(gymnasium.Env):
    """It moves by its action, and notes where it was and what it was sent."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-2, 4, (1,))

    def __init__(self):
        self.sent = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-2, 2, 1).astype("f"), 0
        return self.x, {}

    def step(self, action):
        self.sent.append((self.x[0], action[0]))
        self.x, self.time = np.clip(self.x + action / 2, -9, 9), self.time + 1
        return self.x, -float(self.x[0] ** 2), False, self.time == 8, {"cost": 1.0}


def proportional(observation):
    return -observation / 2


class Integrating:
    def reset(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += observation
        return -0.25 * self.total


class Predictor:
    """As a model of sb3-contrib's MaskablePPO."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False, action_masks=None):
        assert deterministic
        assert action_masks.sum() == 3
        return np.array(-2 if observation == 5 else 1), None


def test_the_actor_starts_as_the_controller_and_stands_still_while_its_critic_learns(tmp_path):
    algorithm, policies = sf.PPO(**SMALL, batch_steps=1000, epochs=2, activation="relu", schedule="constant"), []
    options = {"start_from": proportional, "num_envs": 4, "out": tmp_path, **QUIET}
    sf.train(algorithm, Cart, steps=10_000, callback=lambda update: policies.append(update.policy), **options)
    seen = np.linspace(-2, 2, 9)[:, None]
    np.testing.assert_allclose(policies[0].act(seen), -seen / 2, atol=0.05)
    np.testing.assert_array_equal(policies[0].act(seen), policies[-1].act(seen))
    assert policies[-1].value([2]) < policies[-1].value([0]) - 1
    later = sf.resume(tmp_path, 13_000, env=Cart, progress=False).policy
    assert 0 < abs(later.act(seen) - policies[0].act(seen)).max() < 0.05
    with pytest.raises(sf.SurefootError, match=r"your own .*start_from.*never runs code"):
        plan(["--config", str(tmp_path)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("cls", [sf.SAC, sf.TD3])
def test_a_replay_method_takes_no_uniformly_random_step_and_keeps_its_start(cls):
    env = Cart()
    run = sf.train(
        cls(**SMALL, minibatch_size=32, warmup_steps=500, replay_size=9999),
        env,
        steps=6000,
        start_from=proportional,
        **QUIET,
    )
    x, action = np.transpose(env.sent[-6000:-5000])
    assert np.std(action + x / 2) < 0.8  # A uniform action's is 1.7.
    score = sf.evaluate(run.policy, Cart, episodes=50, baseline=proportional)
    assert score.mean_return > 1.1 * score.baseline.mean_return


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "algorithm",
    [sf.DQN(**SMALL), sf.SAC(**SMALL), sf.TRPO(**SMALL), sf.ARS(directions=1, learning_rate=1e-4)],
    ids=type,
)
def test_a_model_with_predict_teaches_discrete_actions_under_a_mask(algorithm):
    run = sf.train(algorithm, MaskedChoice, steps=1, start_from=Predictor(), **QUIET)
    assert sf.evaluate(run.policy, MaskedChoice, episodes=20).mean_return == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("cls", [sf.TD3, sf.PPOLagrangian])
def test_a_multiplier_does_not_wind_up_while_the_actor_stands_still(cls):
    run = sf.train(cls(**SMALL, cost_limit=1, batch_steps=256), Cart, steps=2048, start_from=proportional, **QUIET)
    assert run.metrics["multiplier"][-1] == pytest.approx(run.metrics["multiplier"][-4], rel=0.05)


@pytest.mark.exhaustive
def test_a_controller_with_an_integral_needs_memory_and_the_run_says_so():
    options = {"steps": 1, "start_from": Integrating(), **QUIET, "imitation_steps": 2000}
    with pytest.warns(sf.SurefootWarning, match="remembers something"):
        sf.train(sf.PPO(**SMALL, batch_steps=16), Cart, **options)
    policy = sf.train(sf.PPO(**SMALL, batch_steps=16, recurrent=True, memory_size=8), Cart, **options).policy
    score = sf.evaluate(policy, Cart, episodes=50, baseline=Integrating())
    assert score.mean_return == pytest.approx(score.baseline.mean_return, rel=0.1)


@pytest.mark.parametrize(("given", "message"), [(Integrating, "Give an instance"), (3, "not int")])
def test_what_cannot_act_is_refused(given, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.evaluate(given, Cart)


def test_a_plot_has_both_controllers_from_the_same_start(tmp_path, monkeypatch):
    drawn, draw = {}, evaluate_module.draw
    monkeypatch.setattr(evaluate_module, "draw", lambda path, episodes: drawn.update(episodes) or draw(path, episodes))
    score = sf.evaluate(proportional, Cart, episodes=2, baseline=lambda _: [0], plot=tmp_path / "episode.svg")
    assert drawn["policy"].names == ["observation.0", "action.0", "reward", "cost"]
    policy, baseline = (np.array(drawn[name].rows) for name in ("policy", "baseline"))
    assert policy[0, 0] == baseline[0, 0]
    assert [policy[:, 2].sum(), baseline[:, 2].sum()] == pytest.approx([score.returns[0], score.baseline.returns[0]])
    assert "baseline" in (tmp_path / "episode.svg").read_text()
