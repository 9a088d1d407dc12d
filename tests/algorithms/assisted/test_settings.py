"""What is refused before training, and that no setting is accepted and then ignored."""

import dataclasses
import functools

import gymnasium
import jax
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

import surefoot as sf
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.envs.envs import Envs
from surefoot.envs.tasks.lqr import LQR
from surefoot.errors import SettingError
from surefoot.settings import applicable, settings_of
from tests.algorithms.assisted.known import KEY, TINY, Chain, PythonLQR, source

TASK = "surefoot/LQR"


@pytest.mark.parametrize(
    ("cls", "settings", "words"),
    [
        (sf.PicCoLO, {"rule": "modelfree"}, "model-free"),
        (sf.PicCoLO, {"rule": "model-based", "predictor": "none"}, "never moves"),
        (sf.PicCoLO, {"predict_first": True, "warmup_steps": 0}, "warm-up"),
        (sf.PicCoLO, {"predictor": "last-gradient", "fixed_point_steps": 2}, "depends on the parameters"),
        (sf.PicCoLO, {"freeze_std": True}, "fixed_point_steps"),
        (sf.PicCoLO, {"lift_advantages": True}, "fixed_point_steps"),
        (sf.PicCoLO, {"rule": "model-free", "simulator": "same"}, "uses a simulator"),
        (sf.PicCoLO, {"simulator": "same", "simulator_kwargs": {"r": 1}}, "simulator_kwargs"),
        (sf.PicCoLO, {"simulator": "learned", "perturbation": 0.1}, "not a learned one"),
        (sf.PicCoLO, {"critic": False, "critic_data": "both"}, "with a critic"),
        (sf.PicCoLO, {"recurrent": True}, "without memory"),
        (sf.NPG, {"simulator": "same"}, "with an estimator"),
        (sf.VPG, {"warmup_steps": 5}, "with an estimator"),
    ],
)
def test_settings_that_contradict_each_other(cls, settings, words):
    with pytest.raises(SettingError, match=words):
        cls(**settings)


def vector():
    return gymnasium.vector.SyncVectorEnv([PythonLQR] * 2)


ONE = PythonLQR()


@pytest.mark.parametrize(
    ("settings", "env", "words"),
    [
        ({"simulator": "surefoot/CartPoleBalance"}, TASK, "The simulator has observations"),
        ({"simulator": LQR(b=((0, 1), (1, 0)))}, TASK, "The simulator has observations"),
        ({"simulator": PythonLQR, "estimator": "trajectory_wise"}, TASK, "get_state"),
        ({"estimator": sf.TrajectoryWise(expectation="exact")}, TASK, "exact expectation"),
        ({"estimator": sf.TrajectoryWise(expectation="quadratic")}, Chain, "all continuous"),
        ({"simulator": "learned"}, "FrozenLake-v1", "one Box"),
        ({"simulator": "learned-dynamics"}, Chain, "outcome_of"),
        ({"perturbation": 0.1}, Chain, "def perturb"),
        ({"perturbation": 0.1}, PythonLQR, "def perturb"),
        ({"perturbation": 0.1, "simulator": ONE}, TASK, "not an instance"),
        ({"simulator": "same"}, ONE, "its own simulator"),
        ({"simulator": ONE}, ONE, "its own simulator"),
        ({"simulator": vector, "whole_episodes": True}, TASK, "wait for one another"),
        ({"diagnose_every": 1}, PythonLQR, "restarted from a saved state"),
        ({"diagnose_every": 1, "diagnostic_time": 50}, TASK, "before diagnostic_time"),
    ],
)
def test_what_the_environments_cannot_give_is_refused_before_training(settings, env, words, tmp_path):
    with pytest.raises(SettingError, match=words):
        sf.train(sf.PicCoLO(**settings), env, out=tmp_path / "run", progress=False)
    assert not (tmp_path / "run").exists()


def program(algorithm):
    """The operations that the next model depends on, as text."""
    envs = Envs(source(TASK, max_episode_steps=4), 2)
    algorithm.prepare(envs)
    state = jax.eval_shape(lambda: algorithm.init(envs, 100, KEY))
    closed = jax.make_jaxpr(lambda state: algorithm.step(envs, state)[0].learner.model)(state)
    return str(dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars))[0]), str(closed.consts)


usual_program = functools.cache(lambda name: program(USUAL[name]))
LIGHT = {**TINY, "critic": False, "normalise_observations": False}
PLAIN = applicable(sf.PicCoLO, **LIGHT, base_learner="adagrad")
USUAL = {
    "plain": PLAIN,
    "natural": dataclasses.replace(PLAIN, base_learner="natural"),
    "refined": dataclasses.replace(PLAIN, fixed_point_steps=1),
    "valued": sf.PicCoLO(**TINY, base_learner="adagrad"),
    "perturbed": dataclasses.replace(PLAIN, perturbation=0.1),
    "learned": dataclasses.replace(PLAIN, simulator="learned", model_sizes=()),
}
CASES = [
    ("plain", "rule", "dyna"),
    ("plain", "predict_first", True),
    ("plain", "max_prediction_kl", 0.2),
    ("plain", "base_learner", "adam"),
    ("plain", "learning_rate", 0.3),
    ("plain", "rate_decay", 0.3),
    ("plain", "weight_power", 1.0),
    ("plain", "plain_updates", 2),
    ("natural", "shift", True),
    ("natural", "cg_steps", 2),
    ("natural", "cg_damping", 0.2),
    ("natural", "fisher_fraction", 1.0),
    ("refined", "fixed_point_steps", 2),
    ("refined", "cold_start", True),
    ("refined", "freeze_std", True),
    ("refined", "lift_advantages", True),
    ("perturbed", "perturbation", 0.2),
    ("perturbed", "perturbation_seed", 2),
    ("learned", "model_updates", 3),
    ("learned", "warmup_dynamics_updates", 3),
    ("learned", "warmup_reward_updates", 3),
    ("valued", "warmup_critic_epochs", 3),
]
TESTED_OTHERWISE = {
    *("estimator", "predictor", "replay_batches", "simulator", "simulator_kwargs", "simulated_steps", "critic_data"),
    *("model_sizes", "model_replay_size", "normaliser_steps", "warmup_steps"),
    *("diagnose_every", "diagnostic_time", "diagnostic_samples"),
}


@pytest.mark.parametrize(("usual", "name", "value"), CASES, ids=[case[1] for case in CASES])
def test_a_setting_changes_the_update(usual, name, value):
    assert program(dataclasses.replace(USUAL[usual], **{name: value})) != usual_program(usual)


def test_a_single_episode_is_never_centred():
    first, second = (
        applicable(sf.NPG, **LIGHT, episodic=True, estimator=sf.StateBaseline(centre=own)) for own in (True, False)
    )
    assert program(first) == program(second)


def test_every_setting_is_accounted_for():
    own = settings_of(sf.PicCoLO).keys() - settings_of(AbstractOnPolicy).keys()
    assert own == TESTED_OTHERWISE | {case[1] for case in CASES}


def test_a_warm_up_in_steps_is_refused_where_a_round_is_an_episode():
    with pytest.raises(sf.SurefootError, match="whole_episodes=True"):
        sf.NPG(episodic=True, estimator=sf.StateBaseline(), warmup_steps=1000)
