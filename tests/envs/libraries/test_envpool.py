import envpool
import gymnasium
import numpy as np
import pytest

import surefoot as sf
from tests.envs.driving import history, opened, real_steps, source_of, train_briefly

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered:UserWarning")

FORMS = {
    "name": lambda: source_of("envpool/CartPole-v1", ("elapsed_step",), max_episode_steps=3),
    "instance": lambda: source_of(
        envpool.make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=3), ("elapsed_step",)
    ),
}


@pytest.mark.filterwarnings("error:EnvPool seeds are fixed")
@pytest.mark.parametrize("form", FORMS)
def test_seeds_reach_the_pool_and_its_resetting_call_is_no_transition(form):
    source = FORMS[form]()
    assert (source.spec.max_episode_steps, source.shared, source.can_pause) == (3, False, False)
    with opened(source) as simulator:
        first, swapped, other = (history(simulator, 7, seeds) for seeds in ([5, 9], [9, 5], [6, 10]))
    np.testing.assert_array_equal(first["observation0"], swapped["observation0"][:, ::-1])
    assert len(np.unique([first["observation0"][::4, :, 0], other["observation0"][::4, :, 0]])) == 8
    before, steps = real_steps(first, 1)
    assert steps["extras"][:, 1].tolist() == [1, 2, 3] * 2
    assert steps["truncated"].tolist() == [False, False, True] * 2
    np.testing.assert_allclose(steps["successor0"][:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)


def test_it_trains_and_evaluates():
    run = train_briefly("envpool/Pendulum-v1", env_kwargs={"max_episode_steps": 3}, num_envs=4, eval_episodes=20)
    assert set(run.metrics["episode_length"]) == set(run.score.lengths) == {3}
    assert len(set(run.score.returns)) == 20


def unordered():
    return envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2)


@pytest.mark.parametrize(
    ("make", "kwargs", "words"),
    [
        (lambda: "envpool/Cartpol-v1", {}, "envpool has no environment named 'Cartpol-v1'. Did you mean 'CartPole-v1'"),
        (lambda: "envpool/CartPole-v1", {"max_episode_step": 3}, "Did you mean 'max_episode_steps'"),
        (lambda: "envpool/CartPole-v1", {"max_episode_steps": "many"}, "Check their types"),
        (lambda: "envpool/CartPole-v1", {"seed": 3}, "'seed', which the run sets"),
        (lambda: "envpool/CartPole-v1", {"batch_size": 2}, "Leave batch_size out"),
        (unordered, {}, "Leave batch_size out"),
        (lambda: gymnasium.vector.VectorWrapper(unordered()), {}, "Leave batch_size out"),
        (lambda: envpool.make_dm("CartPole-v1"), {}, 'env_type="gymnasium"'),
    ],
)
def test_mistakes_are_named(make, kwargs, words):
    with pytest.raises(sf.SurefootError, match=words):
        source_of(make(), **kwargs)


def test_it_takes_no_workers():
    with pytest.raises(sf.SurefootError, match="set num_threads"):
        opened(FORMS["name"](), workers=2)
