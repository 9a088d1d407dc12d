from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.networks.in_numpy import in_numpy
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.networks.q_model import ActionStd, QModel
from tests.networks.toys import VECTOR

ROWS = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
UNEVEN = spaces.Box(np.float32([0, -1]), np.float32([5, 3]))


@pytest.mark.parametrize(
    ("make", "activation", "actions"),
    [
        (Model.make, "tanh", UNEVEN),
        (Model.make, "relu", spaces.Discrete(4, start=2)),
        (Model.make, "elu", spaces.Dict(move=UNEVEN, gears=spaces.MultiDiscrete([3, 3]))),
        (partial(QModel.make, action_std=ActionStd((-20.0, 2.0)), critics=2), "silu", UNEVEN),
        (partial(QModel.make, action_std=ActionStd(std=0.1), critics=2), "relu", UNEVEN),
        (lambda spec, _, key: sf.ARS().init_model(spec, key), "tanh", UNEVEN),
    ],
)
def test_one_observation_goes_through_numpy_and_gets_the_action_that_a_batch_gets(make, activation, actions):
    spec = EnvSpec(Space.of(VECTOR, "observation"), Space.of(actions, "action"), False)
    like = jax.eval_shape(lambda: make(spec, Architecture((16,), activation), key=jax.random.key(0)))
    random = np.random.default_rng(1)

    def drawn(path, leaf):
        low = 0.5 if "normaliser" in str(path) else -0.4
        return random.uniform(low, low + 0.8, leaf.shape).astype(leaf.dtype)

    policy = sf.Policy(jax.tree.map_with_path(drawn, like))
    batch = jax.tree.leaves(policy.act(3 * ROWS))
    policy._decide = None
    singly = [policy.act(3 * row) for row in ROWS]
    assert all(action in actions for action in singly)
    for ours, theirs in zip(zip(*map(jax.tree.leaves, singly), strict=True), batch, strict=True):
        assert len(np.unique(theirs, axis=0)) > 1
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_an_unknown_operation_is_declined_unless_nothing_needs_it():
    assert in_numpy(lambda x: [jnp.cumsum(x)], ROWS[0]) is None
    assert in_numpy(lambda x: [x.astype(int) // 2], ROWS[0]) is None
    np.testing.assert_array_equal(in_numpy(lambda x: [jnp.cumsum(x), 2 * x][1:], ROWS[0])(ROWS[1]), [2 * ROWS[1]])


@pytest.mark.filterwarnings("error")
def test_overflow_is_as_quiet_as_in_jax():
    np.testing.assert_array_equal(
        in_numpy(lambda x: [jax.nn.sigmoid(x)], ROWS[0])(np.float32([-200, 0, 200])), [[0, 0.5, 1]]
    )


def test_each_part_of_a_split_is_its_own():
    found = in_numpy(lambda x: jnp.split(x, [1, 3], axis=1), ROWS.T)(ROWS.T)
    assert [part.tolist() for part in found] == [part.tolist() for part in np.split(ROWS.T, [1, 3], axis=1)]
