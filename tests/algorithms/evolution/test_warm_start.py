"""Evolution starts from the greedy policy of any single agent."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.errors import SurefootError
from surefoot.networks.evolved import EvolvedModel
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import ActionStd, QModel
from surefoot.training.fine_tuning import started_from

FORM, REMEMBERING = Architecture((5,), "tanh"), Architecture((5,), "tanh", 4)
NUMBERS = spaces.Box(np.float32([2, -50]), np.float32([3, 10]))
MIXED = spaces.Tuple((spaces.MultiDiscrete([2, 3]), NUMBERS))
OBSERVATIONS = np.random.default_rng(0).normal(0, 1, (32, 3)).astype(np.float32)


def spec(actions=NUMBERS):
    return EnvSpec(Space.of(spaces.Box(-9.0, 9.0, (3,)), "observation"), Space.of(actions, "action"), False)


def invented(make, *arguments, **options):
    """A model with random weights and moments, made without compiling anything."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: make(*arguments, **options, key=jax.random.key(0)))
    model = jax.tree.map(lambda like: jnp.asarray(rng.normal(0, 0.4, like.shape).astype(like.dtype)), shapes)
    positive = jax.tree.map(lambda part: jnp.asarray(np.abs(part) + 0.1), model.normaliser)
    if positive.least_spread is not None:
        positive = dataclasses.replace(positive, least_spread=jnp.float32(2))
    return dataclasses.replace(model, normaliser=positive)


def evolved(spec, architecture, *, normalise_observations=True):
    return invented(EvolvedModel.make, spec, architecture, normalise_observations=normalise_observations)


def actions(policy):
    """Two steps, so that memory counts."""
    player = policy.start()
    return [player.act(OBSERVATIONS), player.act(-OBSERVATIONS)]


SOURCES = {
    "ppo": lambda: invented(Model.make, spec(MIXED), FORM),
    "recurrent, without a critic": lambda: invented(Model.make, spec(), REMEMBERING, critic=False),
    "td3": lambda: invented(QModel.make, spec(), FORM, ActionStd(std=0.1), critics=2),
    "sac": lambda: invented(QModel.make, spec(), FORM, ActionStd((-5, 2)), critics=2, state_critic=True),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_warm_start_acts_exactly_as_its_source_and_still_does_once_saved(name, tmp_path):
    source = Policy(SOURCES[name]())
    fresh = evolved(source.model.spec, source.model.architecture)
    model = started_from(fresh, source)
    np.testing.assert_equal(actions(Policy(model)), actions(source))

    sf.save(Policy(model.with_weights(model.weights)), tmp_path / "warm.safetensors")
    np.testing.assert_equal(actions(sf.load(tmp_path / "warm.safetensors")), actions(source))
    np.testing.assert_equal(actions(Policy(started_from(fresh, tmp_path / "warm.safetensors"))), actions(source))


@pytest.mark.parametrize(
    ("fresh", "words"),
    [
        (lambda: evolved(spec(), Architecture((), "tanh")), r"hidden_sizes=\(5,\)"),
        (lambda: evolved(spec(), FORM, normalise_observations=False), "normalise_observations"),
        (lambda: evolved(spec(MIXED), FORM), "same spaces"),
    ],
)
def test_a_policy_of_another_shape_is_refused(fresh, words):
    with pytest.raises(SurefootError, match=words):
        started_from(fresh(), Policy(SOURCES["td3"]()))


def test_a_gradient_method_cannot_start_from_an_evolved_policy():
    with pytest.raises(SurefootError, match=r"the evolved family.*its own family"):
        started_from(SOURCES["td3"](), Policy(evolved(spec(), FORM)))
