"""The user's own actor, critic, optimiser and schedule: they train, save, resume and export."""

import functools
import typing

import equinox as eqx
import jax
import numpy as np
import onnxruntime
import optax
import pytest

import surefoot as sf
from surefoot import testing
from surefoot.cli.main import main
from surefoot.envs.resolve import resolve
from surefoot.networks.layers import Activation
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.networks.own import OwnNetwork
from surefoot.training.programs.compiling import RUN_FAST


class Gain(eqx.Module):
    """A linear controller, so that what it does can be read off its weights."""

    matrix: jax.Array

    def __init__(self, in_size, out_size, *, key):
        self.matrix = 0.1 * jax.random.normal(key, (out_size, in_size))

    def __call__(self, features):
        return self.matrix @ features


MLP = functools.partial(eqx.nn.MLP, width_size=16, depth=1, activation=jax.nn.gelu)
ADAMW = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-3))
FALLING = optax.cosine_decay_schedule(3e-3, 2000)
OWN = {"actor_network": Gain, "critic_network": MLP}
STEPS = {"optimiser": ADAMW, "critic_optimiser": optax.lion, "critic_learning_rate": FALLING}
REPLAY = {"batch_steps": 32, "warmup_steps": 32, "minibatch_size": 8, "replay_size": 200}
QUIET = {"eval_episodes": 0, "progress": False}


@pytest.fixture(autouse=True)
def _optimised(monkeypatch):
    """With the flags of tests/conftest.py and no optimisation at all, XLA 0.10 miscompiles a rescaled Q critic."""
    monkeypatch.setitem(RUN_FAST, "xla_backend_optimization_level", 1)


@pytest.mark.parametrize(
    ("cls", "env", "settings"),
    [
        (sf.PPO, "surefoot/Pendulum", {"batch_steps": 32, "recurrent": True, "memory_size": 2}),
        pytest.param(
            sf.SAC,
            "surefoot/PointCircle",
            {**REPLAY, "cost_limit": 5, "schedule": "constant"},
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(sf.MATD3, "surefoot/Rover", REPLAY, marks=pytest.mark.exhaustive),
    ],
    ids=["ppo", "sac", "matd3"],
)
def test_they_resume_exactly_once_they_are_given_again(cls, env, settings, tmp_path):
    algorithm, out = cls(**OWN, **STEPS, **settings), tmp_path / "run"
    whole = sf.train(algorithm, env, steps=128, **QUIET)
    half = sf.train(algorithm, env, steps=64, horizon=128, out=out, **QUIET)
    with pytest.raises(sf.SurefootError, match=r"your own actor_network and .* and optimiser"):
        sf.resume(out, 128)
    assert sf.resume(out, 128, **OWN, **STEPS, progress=False).policy == whole.policy != half.policy
    with pytest.raises(sf.SurefootError, match=r"your own actor_network, .*:Gain"):
        sf.load(out)
    assert sf.load(out, **OWN) == whole.policy


def test_the_users_actor_is_the_whole_actor_in_a_file_and_in_an_export(tmp_path, capsys):
    algorithm = sf.A2C(actor_network=Gain, critic_hidden_sizes=(5, 7), normalise_observations=False)
    run, seen = sf.train(algorithm, "surefoot/Pendulum", steps=256, out=tmp_path, **QUIET), np.float32([0.6, -0.8, 0.5])
    model = run.policy.model
    assert [len(layer.bias) for layer in model.critic.network.hidden.layers] == [5, 7]
    expected = 2 * np.asarray(model.actor.network.own.weights.matrix) @ seen  # The bounds are ±2.
    assert run.policy.act(seen) == pytest.approx(expected, rel=1e-5)
    words = ["export", str(tmp_path), str(tmp_path / "policy.onnx")]
    assert main(words) != 0
    assert "--actor-network" in capsys.readouterr().err
    assert main([*words, "--actor-network", f"{__file__}:Gain"]) == 0
    (action,) = onnxruntime.InferenceSession(words[-1]).run(None, {"observation": seen[None]})
    assert action[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "algorithm",
    [
        sf.PPO(batch_steps=256, actor_network=MLP, critic_network=MLP, optimiser=optax.adamw, learning_rate=FALLING),
        sf.TD3(
            **REPLAY | {"batch_steps": 256, "replay_size": 900, "updates_per_step": 0.25, "minibatch_size": 32},
            actor_network=MLP,
            critic_network=MLP,
            tau=0.05,
            critic_learning_rate=0.01,
        ),
    ],
    ids=["ppo", "td3"],
)
def test_they_learn(algorithm, tmp_path):
    testing.learns_numbers(algorithm, tmp_path)


@pytest.mark.parametrize(
    "activation",
    [pytest.param(name, marks=[pytest.mark.exhaustive] * (name != "gelu")) for name in typing.get_args(Activation)],
)
def test_every_activation_exports(activation, tmp_path):
    spec = resolve("surefoot/Pendulum", {})[1].spec
    policy = sf.Policy(Model.make(spec, Architecture((4,), activation), key=jax.random.key(0)))
    sf.export(policy, tmp_path / "policy.onnx")
    seen = np.float32([[0.6, -0.8, 5]])
    (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": seen})
    assert action[0] == pytest.approx(policy.act(seen[0]), abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"actor_network": Gain(3, 1, key=jax.random.key(0))},
            r"called as actor_network\(in_size, out_size, key=key\)",
        ),
        ({"critic_network": lambda size, _, key: Gain(size, 2, key=key)}, "critic_network must return .* out_size=1"),
        ({"optimiser": ADAMW, "learning_rate": 0.1}, "learning_rate does nothing here"),
        ({**OWN, "hidden_sizes": (3,)}, "hidden_sizes does nothing here"),
        ({"learning_rate": lambda progress_remaining: 3e-4 * progress_remaining}, "number of gradient steps"),
        ({"optimiser": "adm"}, "one of adam, rmsprop, sgd"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.train(sf.A2C(**settings), "surefoot/Pendulum", steps=1, **QUIET)


def test_a_factory_that_makes_a_new_lambda_each_time_makes_networks_of_one_structure():
    def made(slope):
        def factory(in_size, out_size, key):
            return eqx.nn.MLP(in_size, out_size, 2, 1, activation=lambda x: jax.nn.leaky_relu(x, slope), key=key)

        return jax.tree.structure(OwnNetwork(factory, "actor_network", 2, 1, key=jax.random.key(0)))

    assert made(0.2) == made(0.2) != made(0.3)


@pytest.mark.exhaustive
def test_another_family_fine_tunes_an_own_actor_whatever_its_default_layers():
    first = sf.train(sf.A2C(actor_network=Gain), "surefoot/Pendulum", steps=1, **QUIET).policy
    ars = sf.ARS(actor_network=Gain, directions=1, learning_rate=1e-9)
    second = sf.train(ars, "surefoot/Pendulum", steps=1, start_from=first, **QUIET).policy
    ours, theirs = (policy.model.actor.network.own.weights.matrix for policy in (first, second))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
