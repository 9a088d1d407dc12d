import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.networks.network import Inputs
from surefoot.training.fine_tuning import started_from
from tests.networks.toys import model_for

BIG = np.finfo(np.float32).max
ACTIONS = {
    "offset": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 5]]),
    "binary": spaces.MultiBinary([2, 2]),
    "integer": spaces.Box(-2, 2, (2,), np.int64),
    "bytes": spaces.Box(0, 255, (2,), np.uint8),
    "endless-integer": spaces.Box(-np.inf, np.inf, (2,), np.int64),
    "lopsided": spaces.Box(np.float32([2, -50]), np.float32([3, 10])),
    "float64": spaces.Box(0.1, 0.3, (2,), np.float64),
    "half": spaces.Box(np.float32([5, -np.inf]), np.float32([np.inf, -1])),
    "float32-max": spaces.Box(-BIG, BIG, (2,)),
}


def sampled(space, count=500, mask=None, **options):
    policy = sf.Policy(model_for(actions=space, **options))
    return policy.start(seed=0).act(np.zeros((count, 3)), deterministic=False, action_mask=mask)


def test_a_bounded_mean_is_squashed_only_between_two_bounds_and_survives_saving(tmp_path):
    space = spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf]))
    model = model_for(actions=space, bounded_mean=True)
    model = eqx.tree_at(lambda old: old.actor.network.head.bias, model, jnp.array([1.5, 1.5]))
    model = eqx.tree_at(lambda old: old.actor.network.head.weight, model, replace_fn=jnp.zeros_like)
    sf.save(sf.Policy(model), tmp_path / "policy.safetensors")
    action = sf.load(tmp_path / "policy.safetensors").act(np.zeros(3))
    np.testing.assert_allclose(action, [2 + 2 * np.tanh(1.5), 1.5], rtol=1e-5)
    with pytest.raises(sf.SurefootError, match="bounded_mean=True"):
        started_from(model_for(actions=space), tmp_path / "policy.safetensors")


@pytest.fixture(scope="module")
def actions():
    return sampled(spaces.Dict(ACTIONS), initial_std=2.0)


@pytest.mark.parametrize("name", ACTIONS)
def test_actions_are_in_their_space_and_reach_both_of_its_ends(actions, name):
    space, taken = ACTIONS[name], actions[name]
    assert taken.dtype == space.dtype
    assert all(space.contains(action) for action in taken)
    if name in ("endless-integer", "float32-max"):
        assert np.all((np.ptp(taken, axis=0) > 3) & (np.abs(taken).max(axis=0) < 20))
    elif name == "half":
        assert (taken[:, 0].min(), taken[:, 1].max()) == (5, -1)
        assert np.all(np.ptp(taken, axis=0) > 2)
    else:
        leaf = model_for(actions=space).spec.actions.leaves[0]
        np.testing.assert_allclose([taken.min(axis=0), taken.max(axis=0)], [leaf.low, leaf.high], rtol=1e-6)


def test_only_two_of_fifty_actions_are_ever_taken_under_a_mask():
    mask = np.zeros((500, 50), np.int8)
    mask[:, [7, 41]] = 1
    assert set(sampled(spaces.Discrete(50), mask=mask)) == {7, 41}


def test_a_mask_reaches_each_entry_of_a_nested_action():
    space = spaces.Dict(push=spaces.Box(-1, 1, (1,)), pick=spaces.MultiDiscrete([2, 3]), free=spaces.Discrete(2))
    taken = sampled(space, mask={"pick": np.tile([0, 1, 1, 0, 1], (500, 1))})
    assert set(map(tuple, taken["pick"])) == {(1, 0), (1, 2)}
    assert set(taken["free"]) == {0, 1}


def test_the_probabilities_of_unequal_entries_sum_to_one_and_match_the_samples():
    distribution = model_for(actions=spaces.MultiDiscrete([2, 3])).actor(Inputs((jnp.ones((1, 3)),)))
    pairs = [(a, b) for a in range(2) for b in range(3)]
    probabilities = [float(jnp.exp(distribution.log_prob((jnp.array([pair]),)))[0]) for pair in pairs]
    (samples,) = jax.vmap(distribution.sample)(jax.random.split(jax.random.key(0), 20_000))
    assert sum(probabilities) == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(
        [(samples[:, 0] == np.array(p)).all(-1).mean() for p in pairs], probabilities, atol=0.015
    )
