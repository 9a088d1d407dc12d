import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from tests.networks.toys import model_for

SEEN = np.random.default_rng(0).normal(size=(5, 3))


@pytest.fixture(scope="module")
def policy():
    return sf.Policy(model_for())


@pytest.fixture(scope="module")
def masked():
    return sf.Policy(model_for(actions=spaces.Discrete(3, start=1), masked=True))


@pytest.fixture(scope="module")
def recurrent():
    return sf.Policy(model_for(memory=4))


def test_a_batch_gives_what_its_rows_give(policy):
    np.testing.assert_allclose(policy.act(SEEN), [policy.act(row.tolist()) for row in SEEN], atol=1e-5)
    np.testing.assert_allclose(policy.value(SEEN), [policy.value(row) for row in SEEN], atol=1e-6)
    assert len(np.unique(policy.act(SEEN), axis=0)) == 5


def test_the_mode_is_the_policys_own_unless_it_is_given(policy):
    sampler = sf.Policy(policy.model, deterministic=False)
    assert np.array_equal(sampler.act(SEEN, deterministic=True), policy.act(SEEN))
    assert not np.array_equal(sampler.act(SEEN), sampler.act(SEEN))
    assert np.array_equal(sampler.start(seed=3).act(SEEN), sampler.start(seed=3).act(SEEN))
    assert sampler != policy


@pytest.mark.parametrize(
    ("observation", "message"),
    [(np.zeros(4), r"shape \(4,\)"), ([0, np.nan, 0], "NaN"), ((np.zeros(3), {}), "env.reset"), ("up", "an array")],
)
def test_a_bad_observation_is_named(policy, observation, message):
    with pytest.raises(sf.SurefootError, match=message):
        policy.act(observation)


def test_a_discrete_observation_outside_its_space_is_refused():
    policy = sf.Policy(model_for(spaces.Discrete(3)))
    for observation in (3, -1, 0.5):
        with pytest.raises(sf.SurefootError, match="outside its space"):
            policy.act(observation)


def test_masks(masked):
    assert [masked.act(SEEN[0], action_mask=row) for row in np.eye(3)] == [1, 2, 3]
    with pytest.warns(UserWarning, match="trained with action masks"):
        masked.act(SEEN[0])
    with pytest.raises(sf.SurefootError, match="allows nothing"):
        masked.act(SEEN[0], action_mask=[0, 0, 0])
    with pytest.raises(sf.SurefootError, match="needs 3 flags"):
        masked.act(SEEN[0], action_mask=[1, 1])


def test_a_mask_inside_a_dict_observation_is_obeyed():
    observations = spaces.Dict(board=spaces.Box(0, 1, (2,)), action_mask=spaces.MultiBinary(3))
    policy = sf.Policy(model_for(observations, spaces.Discrete(3), masked=True))
    assert [policy.act({"board": [0, 1], "action_mask": row}) for row in np.eye(3, dtype=np.int8)] == [0, 1, 2]


def test_a_policy_with_memory_says_to_use_start(recurrent):
    with pytest.raises(sf.SurefootError, match=r"policy\.start\(\)"):
        recurrent.act(SEEN[0])


def test_an_actor_remembers_until_its_episode_ends(recurrent):
    actor = recurrent.start()
    first, second = actor.act(SEEN[0]), actor.act(SEEN[0])
    assert not np.allclose(first, second)
    assert np.array_equal(actor.act(SEEN[0], 1.0, final_observation=SEEN[1]), first)
    assert np.array_equal(actor.act(SEEN[0]), second)
    with pytest.raises(sf.SurefootError, match="began with 1"):
        actor.act(SEEN)


def test_an_image_scaled_to_one_is_refused_and_not_read_as_black():
    policy = sf.Policy(model_for(observations=spaces.Box(0, 255, (36, 36, 3), np.uint8)))
    frame = np.random.default_rng(0).integers(256, size=(36, 36, 3), dtype=np.uint8)
    np.testing.assert_array_equal(policy.act(frame.astype(float)), policy.act(frame))
    with pytest.raises(sf.SurefootError, match="whole numbers from 0 to 255"):
        policy.act(frame / 255)
