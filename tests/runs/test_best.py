"""A run whose policy peaks and then collapses."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.cli import summaries
from surefoot.storage.arrays import read_arrays, write_arrays
from surefoot.training.programs.compiling import compiler_options


class Dial(sf.Env):
    """One step, which pays most for an action of 1."""

    observation_space = action_space = spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        return state, sf.Outcome(state, -((action[0] - 1) ** 2), terminated=True)


@final
class Overshoot(AbstractOnPolicy):
    """Its action rises by 0.05 in each update, whatever that pays."""

    def init_learner(self, envs, key):
        return self.make_learner(envs, lambda _: None, key)

    def update(self, learner, rollout, /, *, decay, key):
        moved = eqx.tree_at(lambda old: old.model.actor.network.head.bias, learner, replace_fn=lambda bias: bias + 0.05)
        return moved, {"decay": decay}


ALGORITHM = Overshoot(hidden_sizes=(), batch_steps=16, initial_std=0.01, critic_epochs=1, schedule="linear")


def test_the_good_policy_is_kept_through_a_stop_and_the_summary_says_so(tmp_path):
    def interrupt(update):
        if update.row["update"] == 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sf.train(ALGORITHM, Dial, steps=640, out=tmp_path, callback=interrupt, progress=False)
    run = sf.resume(tmp_path, env=Dial, algorithm=ALGORITHM, progress=False)
    assert run.policy.act([0]) == pytest.approx(2, abs=0.01)
    assert run.best.policy == sf.load(tmp_path / "best.safetensors")
    assert run.best.policy.act([0]) == pytest.approx(1, abs=0.11)
    assert "The last policy is clearly worse than the best" in summaries.of_run(run).text
    assert not (tmp_path / "candidate.safetensors").exists()


def test_a_schedule_is_steady_past_two_billion_steps_of_one_copy(tmp_path):
    sf.train(ALGORITHM, Dial, steps=16, horizon=2**32, num_envs=1, out=tmp_path, eval_episodes=0, progress=False)
    header, arrays = read_arrays(tmp_path / "checkpoint.safetensors", "checkpoint")
    write_arrays(
        tmp_path / "checkpoint.safetensors",
        "checkpoint",
        header,
        arrays | {"env.steps": np.int32([2**30 - 20]), "env.laps": np.int32([1])},
    )
    run = sf.resume(tmp_path, 80, env=Dial, algorithm=ALGORITHM, progress=False)
    np.testing.assert_allclose(run.metrics["decay"][1:], 0.5)
    assert read_arrays(tmp_path / "checkpoint.safetensors", "checkpoint")[1]["env.laps"] == 2


def test_a_tuning_option_that_this_xla_lacks_is_left_out():
    assert compiler_options({"xla_no_such_option": True, "xla_backend_optimization_level": 0}) == {
        "xla_backend_optimization_level": 0
    }
