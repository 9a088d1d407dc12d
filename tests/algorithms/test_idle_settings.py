"""A setting that is changed where it does nothing is refused, and one that is refused does in truth do nothing."""

import contextlib
import typing
from functools import partial

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.algorithms import registry
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.experience.store import settled
from surefoot.settings import _ConvertingMeta, applicable, describe, idle, settings_of, values_of
from tests.algorithms.on_policy.batches import flat


@pytest.mark.parametrize(
    ("cls", "name", "value", "needs"),
    [
        (sf.TRPO, "memory_size", 8, {"recurrent": True}),
        (sf.PPO, "value_clip", 0.1, {"value_loss": "clipped"}),
        (sf.TD3, "noise_theta", 0.3, {"noise": "ornstein-uhlenbeck"}),
        (sf.SAC, "hindsight_ratio", 2, {"hindsight": "future"}),
        (sf.SAC, "multiplier", "adam", {"cost_limit": 1}),
        (sf.VPG, "warmup_steps", 5, {"estimator": "state"}),
        (sf.MERL, "form", "deterministic", {"learner": "sac"}),
        (sf.MAML, "inner_damping", 0.5, {"inner_step": "natural"}),
        (sf.HessianNoise, "nesterov", True, {"momentum": 0.5}),
    ],
)
def test_it_is_refused_by_name_until_what_it_needs_is_set(cls, name, value, needs):
    with pytest.raises(sf.SurefootError, match=f"{name} does nothing here: .* only .*{next(iter(needs))}"):
        cls(**{name: value})
    assert cls(**needs, **{name: value}) != cls(**needs)
    assert applicable(cls, **{name: value}) == cls(**{name: settings_of(cls)[name].default}) == cls()


def another(setting):
    """A valid value that is not the default."""
    candidates = [True, False, 3, 0.3, (3, 3, 3), "sgd", *(setting.about.parts or ())]
    candidates += [value for option in setting.options for value in typing.get_args(option) if isinstance(value, str)]
    for value in candidates:
        with contextlib.suppress(sf.SurefootError):
            if (converted := setting.convert(value)) != setting.default and setting.type is not typing.Any:
                return converted
    return setting.default


SWITCHES = {"simulator", "perturbation", "critic_data", "target_entropy", "categorical"}
SWITCHES |= {"central_critic", "sharing", "reward"}
"""Changing one of these makes others apply, or is checked against the environment."""
SMALL = {"hidden_sizes": (3,)}
CASES = [
    (sf.TRPO(critic=False, step_rule="normalised_gradient", **SMALL), "surefoot/CartPole"),
    (
        sf.PPOLagrangian(penalty="reward", objective="kl_penalty", critic_optimiser="lbfgs", **SMALL),
        "surefoot/PointCircle",
    ),
    (sf.NPG(episodic=True, learning_rate=0.1, critic_epochs=1, **SMALL), "surefoot/CartPole"),
    (sf.PicCoLO(rule="model-free", base_learner="adam", batch_steps=64, **SMALL), "surefoot/LQR"),
    (sf.HTRPO(method="policy-gradient", goals=0, critic=False, **SMALL), "surefoot/BitFlip"),
    (sf.TD3(replay_size=200, warmup_steps=0, **SMALL), "surefoot/Pendulum"),
    (sf.SAC(form="value-network", replay_size=200, warmup_steps=0, **SMALL), "surefoot/Pendulum"),
    (sf.ARS(), "surefoot/CartPole"),
    (sf.MERL(learner=None, **SMALL), "surefoot/Rover"),
    (sf.MAML(tasks=2, episodes=2, **SMALL), "surefoot/Navigation2D"),
    (sf.VariBAD(inputs=("state",), learner="a2c", **SMALL), "surefoot/GridGoal"),
]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("algorithm", "env"), CASES, ids=[registry.name_of(case[0]) for case in CASES])
def test_changing_every_setting_that_is_said_to_be_idle_leaves_what_is_learned_as_it_was(algorithm, env):
    def weights(algorithm):
        with Envs(resolve(env, {})[1], 2) as envs:
            algorithm.prepare(envs)
            state, step = (
                jax.jit(partial(algorithm.init, envs, 99))(jax.random.key(0)),
                jax.jit(partial(algorithm.step, envs)),
            )
            for _ in range(2):
                state = settled(step(state)[0])
            return flat(algorithm.policy(state).model)

    cls, forced = type(algorithm), algorithm
    for name in idle(algorithm).keys() - SWITCHES:
        with contextlib.suppress(sf.SurefootError):  # The value may contradict another.
            values = values_of(forced) | {name: another(settings_of(cls)[name])}
            forced = super(_ConvertingMeta, cls).__call__(**values)
    assert describe(forced) != describe(algorithm)
    np.testing.assert_allclose(weights(forced), weights(algorithm), rtol=1e-5, atol=1e-7)
