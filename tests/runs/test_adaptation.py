import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.resolve import resolve
from surefoot.networks.meta_model import AdaptationRecipe, MetaModel
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from tests.maths.problems import close

LINEAR = Architecture(())


class TwoArms(sf.Env):
    """One pull. The task is the arm that pays 1."""

    observation_space, action_space = spaces.Box(0.0, 1.0, (1,)), spaces.Discrete(2)
    max_episode_steps = 1

    def sample_task(self, key):
        return jax.random.bernoulli(key).astype(jnp.int32)

    def set_task(self, task):
        self.arm = task

    def reset(self, key):
        return None, jnp.zeros(1)

    def step(self, state, action, key):
        return None, sf.Outcome(jnp.zeros(1), action == self.arm, terminated=True)


class PythonArms(gymnasium.Env):
    """The same, with no stated limit to an episode."""

    observation_space, action_space = TwoArms.observation_space, TwoArms.action_space
    eval_tasks = (1, 0, 0)

    def sample_task(self, rng):
        return int(rng.integers(2))

    def set_task(self, task):
        self.arm = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action == self.arm), True, False, {}


def blank(make, env, *form, **more):
    """A uniform policy."""
    spec = resolve(env, {})[1].spec
    like = jax.eval_shape(lambda: make(spec, *form, normalise_observations=False, key=jax.random.key(0), **more))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)


def meta_policy(**recipe):
    return sf.Policy(blank(MetaModel.make, TwoArms, LINEAR, AdaptationRecipe(**recipe)))


def assert_adapted_at(rates, adaptation):
    """If a share p of a batch paid, a step widens the paying arm's lead by 2·rate·sqrt(p·(1 − p)), from 0 at θ."""
    shares = adaptation.returns[:-1]
    logits = np.array([policy.model.actor.network.head.bias for policy in adaptation.policies])
    leads = (logits[:, 1] - logits[:, 0]) * (2 * np.array(adaptation.tasks) - 1)
    assert (shares * (1 - shares)).any(axis=1).all()
    close(leads, 2 * np.array(rates) @ np.sqrt(shares * (1 - shares)), 1e-5)


@pytest.fixture(scope="module")
def adaptation():
    """More tasks than are taken at once, and a last group that is not full."""
    return sf.adapt(meta_policy(episodes=16, inner_steps=2, inner_learning_rate=0.4), TwoArms, updates=4, tasks=23)


def test_every_task_starts_afresh_and_the_rate_falls_past_the_steps_of_training(adaptation):
    assert {int(task) for task in adaptation.tasks} == {0, 1}
    assert_adapted_at([0.4, 0.4, 0.4 / 2, 0.4 / 3], adaptation)


def test_there_is_a_return_for_each_update_and_task_and_each_group_has_episodes_of_its_own(adaptation):
    assert adaptation.returns.shape == (5, 23)
    assert adaptation.steps == 5 * 23 * 16
    assert adaptation.mean_returns[0] == pytest.approx(0.5, abs=0.1)
    assert adaptation.mean_returns[-1] > 0.65
    first_pulls = np.where(adaptation.tasks, adaptation.returns[0], 1 - adaptation.returns[0])
    assert not np.array_equal(first_pulls[:3], first_pulls[20:])


def test_adapted_policies_save_and_load(adaptation, tmp_path):
    for arm in range(2):
        policy = adaptation.policies[adaptation.tasks.index(arm)]
        sf.save(policy, tmp_path / f"{arm}.npz")
        loaded = sf.load(tmp_path / f"{arm}.npz")
        assert loaded == policy
        assert loaded.act(np.zeros(1)) == arm


def test_one_task_by_a_saved_policy_with_its_learned_rates_and_a_rate_of_the_callers(tmp_path):
    model = meta_policy(learn_rates=True, inner_learning_rate=0.4, episodes=3).model
    tripled = jax.tree.map(lambda leaf: np.full_like(leaf, np.log(3)), model.log_rates)
    sf.save(sf.Policy(dataclasses.replace(model, log_rates=tripled)), tmp_path / "meta.npz")
    adaptation = sf.adapt(tmp_path / "meta.npz", TwoArms, task=0, updates=2, episodes=30, learning_rate=0.1)
    assert (adaptation.tasks, adaptation.steps) == ([0], 90)
    assert_adapted_at([0.3, 0.15], adaptation)


def test_a_python_family_goes_through_its_own_held_out_tasks():
    policy = meta_policy(episodes=12, inner_learning_rate=0.4)
    adaptation = sf.adapt(policy, PythonArms, tasks=3, updates=2, episode_steps=1, workers=0)
    assert adaptation.tasks == [1, 0, 0]
    assert_adapted_at([0.4, 0.2], adaptation)


def test_the_policy_of_an_on_policy_method_improves_on_a_bandit():
    policy = sf.Policy(blank(Model.make, "surefoot/Bandit", LINEAR))
    adaptation = sf.adapt(policy, "surefoot/Bandit", tasks=20, episodes=50, learning_rate=10.0)
    before, *_, after = adaptation.mean_returns
    assert before == pytest.approx(np.mean(adaptation.tasks), abs=0.05)
    assert before + 0.15 < after < np.max(adaptation.tasks, axis=1).mean() + 0.05


def test_a_step_that_overflows_is_reported():
    model = meta_policy(learn_rates=True).model
    huge = jax.tree.map(lambda leaf: np.full_like(leaf, 100), model.log_rates)
    with pytest.raises(sf.SurefootError, match="diverged in update 1"):
        sf.adapt(sf.Policy(dataclasses.replace(model, log_rates=huge)), TwoArms, tasks=1)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, r"(?s)def sample_task.*def set_task"),
        ("surefoot/Bandit", {}, "The policy"),
        (TwoArms, {"task": 0, "tasks": 2}, "either tasks"),
        (TwoArms, {"updates": -1}, "updates"),
        (TwoArms, {"learning_rate": -0.1}, "learning_rate"),
    ],
)
def test_what_cannot_be_adapted_to_is_refused(env, options, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.adapt(meta_policy(), env, **options)


def test_what_cannot_be_adapted_is_refused():
    with pytest.raises(sf.SurefootError, match="without memory"):
        sf.adapt(sf.Policy(blank(Model.make, TwoArms, Architecture((), memory_size=2))), TwoArms)
    with pytest.raises(sf.SurefootError, match=r"such as run\.policy, or its path, not function"):
        sf.adapt(lambda observation: 0, TwoArms)
