import gymnasium
import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.tasks.cartpole import CartPole
from surefoot.envs.tasks.pendulum import Pendulum
from surefoot.envs.tasks.recall import Recall

PAIRS = pytest.mark.parametrize(
    ("cls", "name", "kwargs"),
    [(CartPole, "CartPole-v1", {}), (Pendulum, "Pendulum-v1", {}), (Pendulum, "Pendulum-v1", {"g": 3.0})],
)


@PAIRS
def test_each_step_is_gymnasiums(cls, name, kwargs):
    ours, theirs, key = cls(**kwargs), gymnasium.make(name, **kwargs), jax.random.key(0)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    step, endings = jax.jit(ours.step), 0
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    for _ in range(600):
        action = theirs.action_space.sample()
        _, outcome = step(np.array(theirs.unwrapped.state, np.float32), action, key)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        np.testing.assert_allclose(outcome.observation, observation, atol=2e-5)
        assert float(outcome.reward) == pytest.approx(reward, abs=1e-4)
        assert bool(outcome.terminated) == terminated
        if terminated or truncated:
            endings += 1
            theirs.reset()
    assert endings >= 3


@pytest.mark.parametrize("side", [-1, 1])
def test_the_cart_ends_at_the_edge_of_its_track(side):
    states = side * np.array([[2.37, 1, 0, 0], [2.39, 1, 0, 0]], np.float32)
    assert [bool(CartPole().step(state, 0, None)[1].terminated) for state in states] == [False, True]


@pytest.mark.parametrize(("cls", "bounds"), [(CartPole, [0.05] * 4), (Pendulum, [np.pi, 1])])
def test_starts_fill_gymnasiums_range(cls, bounds):
    states, _ = jax.jit(jax.vmap(cls().reset))(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose([-np.min(states, axis=0), np.max(states, axis=0)], [bounds] * 2, rtol=0.02)


def test_recall_pays_only_for_the_cue_of_the_first_step():
    seen = []

    def remember(observation):
        seen.append(observation)
        return seen[-1 - (len(seen) - 1) % 4][:3].argmax()

    score = sf.evaluate(remember, Recall(cues=3, delay=3), episodes=30)
    assert (score.mean_return, score.success_rate, set(score.lengths)) == (1, 1, {4})
    episodes = np.reshape(seen, (30, 4, 4))
    assert set(episodes[:, 0, :3].argmax(axis=1)) == {0, 1, 2}
    assert not episodes[:, 1:, :3].any()
    assert episodes[..., 3].tolist() == [[0, 0, 0, 1]] * 30
    guess = sf.evaluate(lambda _: 0, Recall(cues=3, delay=3), episodes=30)
    np.testing.assert_array_equal(guess.returns, episodes[:, 0, 0])


@pytest.mark.parametrize("kwargs", [{"cues": 1}, {"delay": 0}])
def test_recall_refuses_a_task_that_needs_no_memory(kwargs):
    with pytest.raises(sf.SurefootError, match="at least 2 cues and a delay of at least 1"):
        Recall(**kwargs)
