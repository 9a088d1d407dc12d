"""DQN, and SAC on discrete actions."""

import dataclasses
import itertools

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.replay import Minibatch
from surefoot.maths.distributions import Categorical
from surefoot.networks.branches import Branches
from surefoot.updates.gradient_steps import TD_ERRORS
from tests.algorithms.off_policy.learners import same, updated
from tests.algorithms.off_policy.toys import train

QUICK = {"hidden_sizes": (16,), "minibatch_size": 32, "warmup_steps": 256, "replay_size": 5000, "tau": 0.05}


def spec_of(actions):
    return EnvSpec.of(spaces.Box(-1, 1, (1,)), actions)


def showing(network, outputs):
    """An actor or a critic without hidden layers that gives these outputs for the observation 0."""
    return eqx.tree_at(lambda old: old.network.head.bias, network, jnp.float32(outputs))


def batch_of(action=0, reward=1.0, discount=0.9, **more):
    seen, numbers = (np.zeros((1, 1), "f"),), np.float32([[reward], [discount], [0]])
    return Minibatch(
        seen, np.int32([[action]]), numbers[0], np.zeros((1, 0)), seen, *numbers[1:], np.array([False]), **more
    )


def dqn_update(batch, **settings):
    algorithm = sf.DQN(hidden_sizes=(), dueling=False, **settings)
    learner = algorithm.init_learner(spec_of(spaces.Discrete(3)), jax.random.key(0))
    online, target = (showing(learner.model.actor.critic, values) for values in ([1, 3, 2], [5, 0, 4]))
    targets = dataclasses.replace(learner.targets, critics=(target,))
    learner = dataclasses.replace(learner, model=learner.model.with_critics((online,)), targets=targets)
    return learner, *updated(algorithm, learner, batch, None)


@pytest.mark.parametrize(
    ("double", "mask", "discount", "target"),
    [
        (False, None, 0.9, 5.5),
        (True, None, 0.9, 1),
        (True, [1, 0, 1], 0.9, 4.6),
        (False, [0, 1, 1], 0.9, 4.6),
        (True, [0, 0, 0], 0, 1),
    ],
    ids=["plain", "double", "double, masked", "plain, masked", "an ending that allows nothing"],
)
def test_dqns_target(double, mask, discount, target):
    batch = batch_of(1, discount=discount, successor_mask=mask and np.array([mask], bool))
    assert dqn_update(batch, double=double)[2]["critic_loss"] == pytest.approx((3 - target) ** 2)


@pytest.mark.parametrize(("loss", "slope"), [("squared", -9), ("huber", -2)])
def test_dqn_moves_only_the_action_taken_by_its_weight_and_reports_its_error(loss, slope):
    batch = batch_of(weight=np.float32([0.5]))
    before, after, values = dqn_update(batch, double=False, loss=loss, tau=0.25)
    np.testing.assert_allclose(10 * after.critic_opt_state.mu[0][0].network.head.bias, [0.5 * slope, 0, 0], rtol=1e-5)
    assert values[TD_ERRORS] == pytest.approx([4.5])
    moved = after.targets.critics[0].network.head.bias
    np.testing.assert_allclose(moved, 0.75 * np.array([5, 0, 4]) + 0.25 * np.array([1.001, 3, 2]), rtol=1e-5)
    assert same(dqn_update(batch, target_update_interval=2)[1].targets, before.targets)


def test_a_dueling_head_adds_centred_advantages_to_the_value():
    model = sf.DQN(hidden_sizes=()).init_learner(spec_of(spaces.Discrete(3)), jax.random.key(0)).model
    critic = showing(model.actor.critic, [1, 1, 2, 6])
    np.testing.assert_allclose(critic.table((np.zeros(1, "f"),)).ravel(), [-1, 0, 4], atol=1e-6)
    np.testing.assert_allclose(critic.times(2.0).table((np.zeros(1, "f"),)).ravel(), [-2, 0, 8], atol=1e-6)


def sac_update(batch, **settings):
    """π = (0.25, 0.75), and the critics' minimum is (1, 2), although neither critic has that."""
    algorithm = sf.SAC(hidden_sizes=(), critic_learning_rate=1e-9, **settings)
    learner = algorithm.init_learner(spec_of(spaces.Discrete(2)), jax.random.key(0))
    critics = tuple(map(showing, learner.model.critics, ([3, 1, 5], [3, 4, 2])))
    model = dataclasses.replace(learner.model, actor=showing(learner.model.actor, np.log([1, 3])), critics=critics)
    learner = dataclasses.replace(learner, model=model, targets=dataclasses.replace(learner.targets, critics=critics))
    return updated(algorithm, learner, batch, np.zeros((2, 1, 2)))


@pytest.mark.parametrize(("mask", "soft_value"), [(None, 1.862467), ([[True, False]], 1)])
def test_sac_sums_each_allowed_actions_minimum_and_its_entropy_bonus(mask, soft_value):
    mask = mask and np.array(mask)
    _, values = sac_update(batch_of(mask=mask, successor_mask=mask), temperature=0.2)
    target = 1 + 0.9 * soft_value
    assert values["critic_loss"] == pytest.approx((1 - target) ** 2 + (4 - target) ** 2, rel=1e-5)
    assert values["actor_loss"] == pytest.approx(-soft_value, rel=1e-5)


@pytest.mark.parametrize(("mask", "target", "change"), [([1, 1], 0.6, 1), ([1, 1], None, -1), ([0, 1], 0.6, 0)])
def test_the_temperature_follows_an_entropy_that_the_mask_leaves_within_reach(mask, target, change):
    after, _ = sac_update(batch_of(1, mask=np.array([mask], bool)), target_entropy=target)
    assert after.extra_state.log_temperature == pytest.approx(1e-3 * change, abs=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "actions", "message"),
    [
        (sf.DQN(), spaces.Box(-1, 1, (1,)), "needs discrete actions"),
        (sf.SAC(), spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))]), "all discrete or all continuous"),
    ],
)
def test_other_actions_are_refused(algorithm, actions, message):
    assert message in algorithm.refusal(spec_of(actions))


@pytest.mark.parametrize("setting", [{"categorical": True}, {"form": "deterministic"}, {"target_entropy": -1}])
def test_a_setting_that_is_only_for_continuous_actions_is_refused_by_name(setting):
    with pytest.raises(sf.SurefootError, match=next(iter(setting))):
        sf.SAC(**setting).init_learner(spec_of(spaces.Discrete(2)), jax.random.key(0))


def test_branches_list_every_allowed_action_once():
    actions = spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.Discrete(50, start=5)])
    branches, mask = Branches(spec_of(actions).actions), np.array([1, 1, 1, 0, 1, *[0] * 48, 1, 1], bool)
    assert branches.sizes.tolist() == [6, 50]
    chosen = np.array(list(itertools.product(*map(np.flatnonzero, branches.allowed(mask)))))
    found = np.column_stack(branches.to_env(chosen)).tolist()
    assert found == [list(action) for action in itertools.product([1, 2], [-1, 1], [53, 54])]


def explored(steps, age=0, preferences=(2, 1, 0), first=False):
    """The shares of three actions, of which 1 is forbidden and 2 is greedy; and the ages that are remembered."""
    driver = sf.DQN(warmup_steps=10, final_epsilon=0.2, epsilon_fraction=0.1).replay_driver
    policy = Categorical.masked(np.tile(np.float32([0, 9, 1]), (20_000, 1, 1)), np.array([True, False, True]))
    behaviour = driver.exploration(spec_of(spaces.Discrete(3)), 1000.0)
    noise = behaviour.randomness(policy, jax.random.key(0))
    memory = np.full((20_000, 1), age, np.float32), np.tile(np.float32(preferences), (20_000, 1, 1))
    action, memory = behaviour(policy, noise, np.full(20_000, first), memory, np.full(20_000, steps))
    return np.bincount(action[:, 0]) / 20_000, set(memory[0].ravel().tolist())


@pytest.mark.parametrize(("steps", "epsilon"), [(9, 1), (59, 0.6), (500, 0.2)])
def test_exploration_falls_linearly_and_keeps_to_the_mask(steps, epsilon):
    np.testing.assert_allclose(explored(steps)[0], [epsilon / 2, 0, 1 - epsilon / 2], atol=0.012)


def test_a_random_action_is_held_only_while_epsilon_falls_within_its_episode_and_where_it_is_allowed():
    shares, ages = explored(59, age=3)
    assert (shares[0], ages) == (pytest.approx(3 / 4 + 0.3 / 4, abs=0.012), {0, 1, 4})
    assert explored(500, age=3)[1] == explored(59, 3, first=True)[1] == {0, 1}
    assert explored(59, 3, preferences=(1, 2, 0))[0].tolist() == shares.tolist()


class Turnstile(gymnasium.Env):
    """Only the action time % 3 is allowed, and it ends after two steps. With `silent`, it gives no last mask."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(3)

    def __init__(self, silent=False, terminates=False):
        self.silent, self.terminates = silent, terminates

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(None)[::4]

    def step(self, action):
        self.time += 1
        info = {} if self.silent and self.time == 2 else {"action_mask": np.arange(3) == self.time % 3}
        return (
            np.float32([self.time]),
            0.0,
            self.terminates and self.time == 2,
            not self.terminates and self.time == 2,
            info,
        )


class JaxTurnstile(sf.Env):
    observation_space, action_space, max_episode_steps = Turnstile.observation_space, Turnstile.action_space, 2

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        return state + 1, sf.Outcome(state + 1, 0.0)

    def action_mask(self, state):
        return jnp.arange(3) == state[0]


@pytest.mark.parametrize(
    ("env", "last"),
    [(Turnstile, 2), (JaxTurnstile, 2), (lambda: Turnstile(silent=True), 1), (lambda: Turnstile(terminates=True), 2)]
    + [
        (lambda mode=mode: SyncVectorEnv([Turnstile], autoreset_mode=mode), 2)
        for mode in ("NextStep", "SameStep", "Disabled")
    ],
    ids=["python", "jax", "no last mask", "terminated", "next step", "same step", "disabled"],
)
def test_an_episodes_last_step_has_its_own_successors_mask_and_not_the_next_episodes(env, last):
    with Envs(resolve(env, {})[1], 1, workers=0) as envs:
        batch, key = envs.batch(), jax.random.key(0)

        def play():
            state, first = batch.step(batch.reset(key), (jnp.array([0]),), key)
            return first.successor_mask, batch.step(state, (jnp.array([1]),), key)[1].successor_mask

        assert [np.flatnonzero(mask).tolist() for mask in envs.run(jax.jit(play))] == [[1], [last]]


class Lottery(sf.Env):
    """Ten steps. The pair (1, 1) pays 2/`chance` with that chance, and costs 1. (0, 0) pays 1, and others nothing."""

    observation_space, action_space, max_episode_steps = spaces.Box(0, 1, (1,)), spaces.MultiDiscrete([2, 2]), 10

    def __init__(self, chance=0.2):
        self.chance = chance

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        bold, safe = action.sum() == 2, action.sum() == 0
        prize = 2 / self.chance * jax.random.bernoulli(key, self.chance)
        return state, sf.Outcome(state, bold * prize + safe, info={"cost": 1.0 * bold})


@pytest.mark.exhaustive
@pytest.mark.parametrize("cls", [sf.DQN, sf.SAC])
def test_a_rare_large_reward_for_a_combination_is_valued_in_full_and_the_policy_exports(cls, tmp_path):
    run = train(cls(**QUICK, gamma=0.5, schedule="linear"), Lottery(), steps=12_000)
    assert run.policy.act([0]).tolist() == [1, 1]
    assert run.policy.value([0]) == pytest.approx(4, rel=0.2)
    sf.export(run.policy, tmp_path / "policy.onnx")
    (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": np.zeros((1, 1), "f")})
    assert action.tolist() == [[1, 1]]


@pytest.mark.exhaustive
@pytest.mark.parametrize("cls", [sf.DQN, sf.SAC])
def test_under_a_limit_that_no_greedy_policy_uses_it_mixes_its_actions(cls, tmp_path):
    run = train(cls(**QUICK, gamma=0.5, cost_limit=5), Lottery(1.0), steps=40_000, eval_episodes=10, out=tmp_path)
    score = sf.evaluate(run.policy, Lottery(1.0), episodes=2000, deterministic=False)
    assert 2.5 < score.mean_costs[0] < 5
    assert sf.load(tmp_path) == run.policy
    tuned = train(
        cls(**QUICK, gamma=0.5, cost_limit=5, random_warmup=False), Lottery(1.0), steps=256, start_from=tmp_path
    )
    assert sf.evaluate(tuned.policy, Lottery(1.0), episodes=2000).mean_costs == pytest.approx(score.mean_costs, abs=1)
    sf.export(run.policy, tmp_path / "policy.onnx")
