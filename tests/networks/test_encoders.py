import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.envs.spaces import Space
from surefoot.networks import encoders
from surefoot.networks.encoders import Convolution, StandardEncoder, feature_size
from tests.networks.toys import Lidar, model_for

CAR = spaces.Dict(rays=spaces.Box(0.0, 1.0, (4,)), gear=spaces.Discrete(2))


def encoder_for(space):
    return StandardEncoder(Space.of(space, "observation"), key=jax.random.key(0))


def test_discrete_entries_are_one_hot_from_their_start():
    space = spaces.Tuple(
        [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(2)]
    )
    features = encoder_for(space)((jnp.array([-1]), jnp.array([[2, 0]]), jnp.array([[1, 0]])))
    assert features.tolist() == [[1, 0, 0, 0, 1, 0, 1, 0, 1, 0]]


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (4, 2), (3, 1), (8, 4), (6, 4)])
def test_a_convolution_is_xlas(kernel, stride):
    random = np.random.default_rng(0)
    image, weight = (np.float32(random.normal(size=shape)) for shape in [(2, 9, 12, 3), (kernel, kernel, 3, 5)])
    expected = jax.lax.conv_general_dilated(
        image, weight, (stride, stride), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
    )
    np.testing.assert_allclose(Convolution(weight, jnp.ones(5), stride)(image), jax.nn.relu(expected + 1), atol=1e-5)


def test_a_convolution_reads_bytes_as_shares_of_255():
    random = np.random.default_rng(0)
    image = random.integers(256, size=(2, 9, 12, 3), dtype=np.uint8)
    layer = Convolution(np.float32(random.normal(size=(4, 4, 3, 5))), jnp.ones(5), 2)
    np.testing.assert_allclose(layer(image), layer(np.float32(image / 255)), atol=1e-5)


def test_images_taken_a_few_at_a_time_give_the_same_features_and_gradient(monkeypatch):
    encoder = encoder_for(spaces.Box(0, 255, (10, 12, 3), np.uint8))
    images = np.random.default_rng(0).integers(256, size=(7, 10, 12, 3), dtype=np.uint8)

    def results():
        return jax.tree.leaves(jax.jit(jax.value_and_grad(lambda net: jnp.sin(net((images,))).sum()))(encoder))

    at_once = results()
    monkeypatch.setattr(encoders, "_PIXELS_AT_ONCE", 2 * images[0].size)
    for whole, in_turns in zip(at_once, results(), strict=True):
        np.testing.assert_allclose(in_turns, whole, rtol=1e-4, atol=1e-4)


def test_channels_may_come_first_or_last():
    image = np.random.default_rng(0).integers(256, size=(2, 10, 12, 3), dtype=np.uint8)
    last = encoder_for(spaces.Box(0, 255, (10, 12, 3), np.uint8))((image,))
    first = encoder_for(spaces.Box(0, 255, (3, 10, 12), np.uint8))((image.transpose(0, 3, 1, 2),))
    np.testing.assert_allclose(first, last, atol=1e-6)
    assert not np.allclose(last[0], last[1])


@pytest.mark.parametrize(
    ("shape", "features"),
    [((4, 84, 84), 7 * 7 * 64), ((32, 32), 7 * 7 * 32), ((2, 16, 16, 3), 3 * 3 * 32), ((128,), 128)],
)
def test_images_go_through_convolutions_and_other_bytes_do_not(shape, features):
    assert feature_size(jax.eval_shape(lambda: encoder_for(spaces.Box(0, 255, shape, np.uint8)))) == features


class Spot(sf.Env):
    """Say whether the left or the right half of a noisy picture is lit."""

    observation_space = spaces.Box(0, 255, (12, 12, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        side = jax.random.randint(key, (), 0, 2)
        picture = 150 * (jnp.arange(12) // 6 == side)[:, None] + jax.random.randint(key, (12, 12, 1), 0, 100)
        return (side, picture), picture

    def step(self, state, action, key):
        return state, sf.Outcome(state[1], action == state[0], terminated=True)


@pytest.mark.exhaustive
def test_a_policy_learns_from_images_that_are_stored_as_bytes():
    class Watched(sf.PPO):
        def update(self, learner, rollout, **options):
            stored.extend(leaf.dtype for leaf in (*rollout.view.observation, *rollout.transition.successor))
            return super().update(learner, rollout, **options)

    stored = []
    algorithm = Watched(batch_steps=128, epochs=2, critic_epochs=1, learning_rate=3e-3, hidden_sizes=(16,))
    run = sf.train(algorithm, Spot, steps=2000, eval_episodes=50, progress=False)
    assert stored == [np.uint8, np.uint8]
    assert run.score.mean_return == 1


@pytest.mark.exhaustive
def test_a_critic_that_shares_the_encoder_learns_values_and_is_saved_with_it(tmp_path):
    algorithm = sf.PPO(batch_steps=128, epochs=2, learning_rate=3e-3, hidden_sizes=(16,), share_encoder=True)
    run = sf.train(algorithm, Spot, steps=2500, out=tmp_path, eval_episodes=50, progress=False)
    assert run.score.mean_return == 1
    assert not jax.tree.leaves(run.policy.model.critic.network.encoder)
    picture = np.asarray(Spot().reset(jax.random.key(0))[1], np.uint8)
    assert sf.load(tmp_path).value(picture) == pytest.approx(1, abs=0.2)
    tuning = dataclasses.replace(algorithm, share_encoder=None, critic_learning_rate=1e-12, learning_rate=1e-12)
    tuned = sf.train(tuning, Spot, steps=1, start_from=tmp_path, eval_episodes=0, progress=False)
    assert tuned.policy.value(picture) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("side", "shared"), [(12, False), (64, True)])
def test_by_default_only_the_encoder_of_large_images_is_shared(side, shared):
    class Blank(Spot):
        observation_space = spaces.Box(0, 255, (side, side, 1), np.uint8)

        def reset(self, key):
            return (0, picture := jnp.zeros((side, side, 1), np.uint8)), picture

    envs = Envs(resolve(Blank, {})[1], 2)
    assert jax.eval_shape(lambda: sf.PPO().init(envs, 1, jax.random.key(0))).learner.model.share_encoder == shared


class Car(sf.Env):
    observation_space = CAR
    action_space = spaces.Discrete(2)

    def reset(self, key):
        seen = {"rays": jax.random.uniform(key, (4,)), "gear": jax.random.randint(key, (), 0, 2)}
        return seen, seen

    def step(self, state, action, key):
        return state, sf.Outcome(state, action == state["gear"], terminated=True)


def test_an_own_encoder_trains_saves_and_loads_without_pickle(tmp_path):
    start = Lidar(CAR, key=jax.random.key(1))
    algorithm = sf.TRPO(encoder=start, hidden_sizes=(), batch_steps=256, critic_epochs=1, max_kl=0.05)
    run = sf.train(algorithm, Car, steps=5000, out=tmp_path, eval_episodes=50, progress=False)
    assert run.score.mean_return == 1
    trained = run.policy.model.actor.network.encoder.weights
    assert not np.array_equal(trained.layer.layers[0].weight, start.layer.layers[0].weight)

    assert sf.load(tmp_path, encoder=Lidar) == sf.load(tmp_path, encoder=start) == run.policy
    assert sf.load(tmp_path, encoder=Lidar).act({"rays": np.zeros(4), "gear": 1}) == 1
    with pytest.raises(sf.SurefootError, match=r"own encoder.*Lidar.*encoder="):
        sf.load(tmp_path)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [(lambda: None, r"encoder\(observation_space, key=key\)"), (lambda space, key: lambda seen: seen, "one array")],
)
def test_an_encoder_of_the_wrong_form_is_refused(encoder, message):
    with pytest.raises(sf.SurefootError, match=message):
        model_for(CAR, encoder=encoder)
