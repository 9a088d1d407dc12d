"""A new algorithm adds a line to the table."""

import dataclasses
import itertools
import unittest
from typing import final

import jax.numpy as jnp
import pytest

import surefoot as sf
from examples.own_algorithm import AWR
from surefoot import testing
from surefoot.algorithms import registry

SMALL = {"batch_steps": 256, "hidden_sizes": (16,), "critic_epochs": 4}
MEMORY = {"recurrent": True, "memory_size": 8, "sequence_length": 8}
REPLAY = {"hidden_sizes": (16,), "minibatch_size": 32, "batch_steps": 256, "updates_per_step": 0.25, "tau": 0.05}
REPLAY |= {"warmup_steps": 256, "replay_size": 900, "learning_rate": 0.001, "critic_learning_rate": 0.01}
TEAMS = {name: value for name, value in REPLAY.items() if name != "batch_steps"}
Q_LEARNING = {name: value for name, value in REPLAY.items() if "critic" not in name} | {"learning_rate": 0.01}
QUICK_PPO = {"epochs": 4, "minibatch_size": 64, "learning_rate": 0.003, "critic_learning_rate": 0.003}

ALGORITHMS = {
    "trpo": sf.TRPO(**SMALL),
    "npg": sf.NPG(**SMALL),
    "vpg": sf.VPG(**SMALL, learning_rate=0.02),
    "a2c": sf.A2C(batch_steps=64, hidden_sizes=(16,), learning_rate=0.005, critic_learning_rate=0.01),
    "ppo": sf.PPO(**SMALL, **QUICK_PPO),
    "reinforce": sf.VPG(batch_steps=256, hidden_sizes=(16,), critic=False, learning_rate=0.02),
    "recurrent-trpo": sf.TRPO(**SMALL, **MEMORY, fisher_fraction=0.5),
    "cpo": sf.CPO(**SMALL, cost_limit=0, critic_learning_rate=0.003),
    "trpo-lagrangian": sf.TRPOLagrangian(**SMALL, cost_limit=0, critic_learning_rate=0.003),
    "ppo-lagrangian": sf.PPOLagrangian(**SMALL, **MEMORY, **QUICK_PPO, cost_limit=0),
    "htrpo": sf.HTRPO(hidden_sizes=(16,), goals=8, sample_steps=64),
    "dqn": sf.DQN(**Q_LEARNING),
    "prioritised-dqn": sf.DQN(**Q_LEARNING, prioritised=True, cost_limit=0),
    "ddpg": sf.DDPG(**REPLAY, n_step=3),
    "td3": sf.TD3(**REPLAY, cost_limit=0),
    "sac": sf.SAC(**REPLAY, initial_temperature=0.01),
    "categorical-sac": sf.SAC(**REPLAY, initial_temperature=0.01, categorical=True, critic_width=16, policy_delay=2),
    "cmaes": sf.CMAES(population=48, episodes=4, weight_std=0.2, diagonal=True, sample_choices=True),
    "ars": sf.ARS(directions=16, episodes=4, learning_rate=0.05, weight_std=0.2, sample_choices=True),
    "maddpg": sf.MADDPG(**REPLAY),
    "matd3": sf.MATD3(**REPLAY, sharing="none", prioritised=True),
    "merl": sf.MERL(**TEAMS, population=3, elites=1, episodes=8, learner_episodes=80, episode_steps=8),
    "maml": sf.MAML(
        tasks=2,
        episodes=24,
        episode_steps=8,
        hidden_sizes=(16,),
        max_kl=0.02,
        fisher_fraction=1,
        inner_learning_rate=0.001,
        normalise_observations=True,
    ),
    "varibad": sf.VariBAD(
        episode_steps=8,
        hidden_sizes=(16,),
        memory_size=8,
        vae_updates=1,
        vae_trials=4,
        epochs=2,
        entropy_weight=0.01,
        learning_rate=0.003,
        warmup_steps=256,
        replay_size=900,
    ),
    "piccolo": sf.PicCoLO(**SMALL, critic_learning_rate=0.003),
    "own": AWR(batch_steps=256),
}


ONE_OF_EACH_FAMILY = ("ppo", "trpo", "cpo", "sac", "htrpo", "ars", "maddpg", "maml", "varibad", "piccolo")
"""These have one check in every test run. The rest of the table is exhaustive."""
REFUSED = {
    *((name, testing.learns_choices_under_a_mask) for name in ("ddpg", "td3")),
    *(("htrpo", check) for check in testing.CHECKS[:-2]),  # Those tasks have no goals.
}


def cases():
    for name, check in itertools.product(ALGORITHMS, testing.CHECKS):
        if (name, check) == ("categorical-sac", testing.learns_choices_under_a_mask):
            continue  # It is this setting that refuses discrete actions, and not the class.
        own = testing.repeats_and_resumes_exactly if name == "htrpo" else testing.learns_numbers
        is_sampled = name in ONE_OF_EACH_FAMILY and check is own
        marks = pytest.mark.representative if is_sampled else pytest.mark.exhaustive
        yield pytest.param(name, check, marks=marks, id=f"{name}-{check.__name__}")


@pytest.mark.parametrize(("name", "check"), list(cases()))
def test_conforms(name, check, tmp_path):
    try:
        check(ALGORITHMS[name], tmp_path)
    except unittest.SkipTest:
        assert (name, check) in REFUSED
        raise


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["trpo", "a2c", "ppo", "cpo", "ppo-lagrangian", "recurrent-trpo", "maddpg", "matd3"])
def test_learns_as_a_team(name, tmp_path):
    testing.learns_as_a_team(ALGORITHMS[name], tmp_path)


@pytest.mark.parametrize("check", testing.CHECKS)
def test_no_check_passes_an_algorithm_that_refuses_its_task(check, tmp_path):
    @final
    class Fussy(AWR):
        @classmethod
        def refusal(cls, spec):
            return "takes nothing."

    with pytest.raises(unittest.SkipTest, match="did not run: Fussy takes nothing"):
        check(Fussy(), tmp_path)


def test_every_algorithm_that_ships_is_in_the_table():
    # These take nothing but graphs or logs, so their own tests check learning, loading and resuming.
    assert registry.ALGORITHMS.keys() - {"walker", "bc", "iql"} <= {
        registry.name_of(algorithm) for algorithm in ALGORITHMS.values()
    }


def test_the_suite_catches_a_time_limit_that_is_treated_as_death(tmp_path):
    @final
    class OneDoneFlag(AWR):
        def update(self, model, moments, rollout):
            taken = rollout.transition
            wrong = dataclasses.replace(taken, terminated=jnp.logical_or(taken.terminated, taken.truncated))
            return super().update(model, moments, dataclasses.replace(rollout, transition=wrong))

    with pytest.raises(AssertionError, match="values should be"):
        testing.tells_time_limits_from_endings(OneDoneFlag(batch_steps=256), tmp_path)
