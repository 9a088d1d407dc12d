"""Costs from the user's function."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.cli.main import main
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import Need


def left(observation):
    return 0


def what_it_was_given(observation, action, next_observation, info):
    # CartPole moves the cart by 0.02 times the velocity that it had before the step.
    error = next_observation[0] - observation[0] - 0.02 * observation[1]
    return [abs(error), action + 1.0]


def speed(observation, action, next_observation, info):
    return abs(next_observation[1])


@pytest.mark.parametrize(
    ("env", "workers"),
    [("surefoot/CartPole", None), ("CartPole-v1", 0), ("CartPole-v1", 1), (gymnasium.make("CartPole-v1"), None)],
    ids=["compiled", "python", "worker", "instance"],
)
def test_the_function_sees_both_ends_of_each_step(env, workers):
    score = sf.evaluate(left, env, episodes=3, workers=workers, cost=what_it_was_given)
    np.testing.assert_allclose(score.costs, np.stack([np.zeros(3), score.lengths], axis=1), atol=1e-5)


@pytest.mark.parametrize(
    ("env", "cost", "message"),
    [
        ("CartPole-v1", lambda observation: 0, "function of \\(observation, action, next_observation, info\\)"),
        ("CartPole-v1", lambda *_: None, "returned None"),
        ("surefoot/CartPole", lambda *_: np.nan, "cost is NaN"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), speed, "vector environment"),
    ],
)
def test_a_bad_cost_function_is_refused(env, cost, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.evaluate(left, env, cost=cost)


def test_reset_and_step_need_not_give_observations_of_one_dtype():
    class Counter(sf.Env):
        observation_space, action_space = gymnasium.spaces.Box(0.0, 9.0, (1,)), gymnasium.spaces.Discrete(2)
        max_episode_steps = 3

        def reset(self, key):
            return jnp.zeros(1), jnp.array([0])

        def step(self, state, action, key):
            return state + 0.5, sf.Outcome(state + 0.5, 0.0)

    assert sf.evaluate(left, Counter, episodes=1, cost=lambda observation, *_: observation).mean_costs == [1.5]


def test_a_cost_function_does_not_hide_that_a_factory_reuses_its_environment():
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(sf.SurefootError, match="same environment"):
        resolve(lambda: env, {}, cost=speed)[1].open(Need(2, workers=0))


@pytest.mark.exhaustive
def test_a_run_with_a_cost_function_asks_for_it_again(tmp_path, capsys):
    flags = (
        f"--cost-limit 1000 --steps 256 --batch-steps 128 --hidden-sizes 4 --critic-epochs 1 --out {tmp_path}".split()
    )
    again = ["--cost", f"{__file__}:speed"]
    assert main(["train", "cpo", "surefoot/CartPole", *flags, *again]) == 0
    assert "Cost limits: met" in capsys.readouterr().out
    for command in ("resume", "eval"):
        assert main([command, str(tmp_path)]) == 2
        assert f"--cost {__file__}:speed" in capsys.readouterr().err
        assert main([command, str(tmp_path), *again]) == 0
        assert "cost " in capsys.readouterr().out


def test_a_cost_function_does_not_hide_what_a_simulator_needs():
    costed = resolve("surefoot/CartPoleBalance", {}, cost=lambda seen, *_: seen[0])[1].env
    state = costed.state_of(jnp.array([0.25, 0, 0, 0]))
    assert costed.step(state, jnp.zeros(1), jax.random.key(0))[1].info["cost"] == 0.25
    assert costed.perturb is not None
