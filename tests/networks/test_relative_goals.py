"""Reading the desired goal as its difference from the achieved one."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.goals import subtractable_goals
from surefoot.envs.spaces import Space
from surefoot.errors import SurefootError
from surefoot.maths.average import Average
from surefoot.networks.encoders import StandardEncoder
from surefoot.networks.evolved import EvolvedModel
from surefoot.networks.normaliser import Normaliser
from surefoot.networks.policy import Policy
from surefoot.training.fine_tuning import started_from
from tests.networks.toys import VECTOR, model_for

GOALS = spaces.Dict(achieved_goal=VECTOR, desired_goal=VECTOR)
ACHIEVED, DESIRED = np.random.default_rng(0).normal([[[1]], [[4]]], 2, (2, 12, 3)).astype(np.float32)
OBSERVATION = {"achieved_goal": ACHIEVED, "desired_goal": DESIRED}


def relative(observations, *, enabled=True):
    space = Space.of(observations, "observation")
    return dataclasses.replace(Normaliser.make(space, enabled=enabled), difference=subtractable_goals(space))


@jax.jit
def including(normaliser, achieved, desired):
    return normaliser.including((achieved, desired), Average(jnp.ones(len(achieved))))


@pytest.fixture(scope="module")
def model():
    model = model_for(GOALS, relative_goals=True)
    return dataclasses.replace(model, normaliser=including(model.normaliser, ACHIEVED, DESIRED))


def test_the_difference_is_scaled_by_its_root_mean_square_and_not_centred():
    normaliser = including(including(relative(GOALS), ACHIEVED[:6], DESIRED[:6]), ACHIEVED[6:], DESIRED[6:])
    achieved, desired = normaliser((ACHIEVED, DESIRED))
    gap = DESIRED - ACHIEVED
    np.testing.assert_allclose(desired, 3 * gap / np.sqrt((gap**2).mean(axis=0)), rtol=1e-4)
    np.testing.assert_allclose(achieved, (ACHIEVED - ACHIEVED.mean(axis=0)) / ACHIEVED.std(axis=0), atol=1e-4)


def test_pooling_moments_of_what_is_read_is_the_same_as_including_the_observations(model):
    parts = tuple(part.reshape(3, 4, 3) for part in (ACHIEVED, DESIRED))
    notes = jax.vmap(lambda seen: relative(GOALS).including(seen, Average(np.ones(4))))(parts)
    pooled = jax.jit(Normaliser.pooled)(relative(GOALS), notes)
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-5), pooled, model.normaliser)


@pytest.mark.parametrize("goal", [spaces.MultiBinary(3), spaces.Box(0, 1, (3,), np.uint8)], ids=["bits", "bytes"])
def test_a_difference_of_whole_numbers_reaches_the_network_with_its_sign(goal):
    observations = spaces.Dict(achieved_goal=goal, desired_goal=goal)
    space = Space.of(observations, "observation")
    goals = tuple(np.array([[[1, 0, 1]], [[0, 1, 1]]], space.leaves[0].narrow_dtype))
    features = StandardEncoder(space, key=jax.random.key(0))(relative(observations, enabled=False)(goals))
    np.testing.assert_array_equal(features[0, -3:], [-3, 3, 0])


def test_goal_distances_follow_the_other_features():
    encoder = StandardEncoder(Space.of(GOALS, "observation"), goal_distances=True, key=jax.random.key(0))
    features = encoder(relative(GOALS, enabled=False)((ACHIEVED, DESIRED)))
    gap = 3 * (DESIRED - ACHIEVED)
    np.testing.assert_allclose(features, np.concatenate([ACHIEVED, gap, abs(gap)], axis=1), rtol=1e-6)


@pytest.mark.parametrize(
    "observations",
    [
        VECTOR,
        spaces.Dict(achieved_goal=spaces.Discrete(3), desired_goal=spaces.Discrete(3)),
        spaces.Dict(achieved_goal=VECTOR, desired_goal=spaces.Box(-1.0, 1.0, (2,))),
    ],
    ids=["no goals", "labels", "unequal shapes"],
)
def test_what_cannot_be_subtracted_is_read_as_it_is(observations):
    assert relative(observations).difference is None


def evolved(model, *, relative_goals):
    options = {"normalise_observations": True, "relative_goals": relative_goals}
    return jax.jit(lambda key: EvolvedModel.make(model.spec, model.architecture, **options, key=key))(jax.random.key(0))


@pytest.mark.parametrize("family", ["on-policy", "evolved"])
def test_relative_goals_survive_saving(model, family, tmp_path):
    saved = Policy(model if family == "on-policy" else started_from(evolved(model, relative_goals=True), Policy(model)))
    sf.save(saved, tmp_path / "policy.safetensors")
    loaded = sf.load(tmp_path / "policy.safetensors")
    assert loaded == saved
    assert loaded.model.normaliser.difference == (1, 0)
    np.testing.assert_array_equal(loaded.act(OBSERVATION), Policy(model).act(OBSERVATION))


def test_start_from_must_agree_about_relative_goals(model):
    with pytest.raises(SurefootError, match="relative_goals=True"):
        started_from(evolved(model, relative_goals=False), Policy(model))


def hindsight_model(model, **settings):
    return jax.jit(lambda key: sf.HTRPO(hidden_sizes=(4,), **settings).init_learner(model.spec, key).model)(
        jax.random.key(0)
    )


@pytest.mark.parametrize(
    ("settings", "inputs"), [({}, 9), ({"goal_distances": False}, 6), ({"relative_goals": False}, 6)], ids=str
)
def test_htrpo_reads_distances_only_of_relative_goals_and_its_file_says_so(model, settings, inputs, tmp_path):
    saved = Policy(hindsight_model(model, **settings))
    assert len(saved.model.actor.network.hidden.layers[0].weight) == inputs
    sf.save(saved, tmp_path / "policy.safetensors")
    assert sf.load(tmp_path / "policy.safetensors") == saved


def test_with_a_skip_connection_the_actor_follows_its_inputs_where_the_hidden_layer_is_blind(model):
    def outputs(**settings):
        network = hindsight_model(model, **settings).actor.network
        blind = eqx.tree_at(lambda old: old.hidden, network, jax.tree.map(np.zeros_like, network.hidden))
        return blind.step(tuple(np.ones((1, *leaf.shape)) for leaf in model.spec.observations.leaves), None)[0]

    assert outputs().all()
    assert not outputs(skip_connection=False).any()


@pytest.mark.parametrize("setting", ["goal_distances", "skip_connection"])
def test_start_from_must_agree_about_what_the_layers_read(model, setting):
    with pytest.raises(SurefootError, match=f"has {setting}=False, which"):
        started_from(hindsight_model(model), Policy(hindsight_model(model, **{setting: False})))
