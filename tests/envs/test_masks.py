import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.masks import allows_nothing, flatten_mask
from surefoot.envs.spaces import Space
from tests.envs import toys
from tests.envs.driving import history, opened, rollouts, source_of

SEVERAL = Space.of(spaces.MultiDiscrete([2, 3]), "action")
NESTED = Space.of(spaces.Dict(b=spaces.Discrete(3), a=spaces.Discrete(2), push=spaces.Box(0, 1, (1,))), "action")


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("actions", "mask", "flat"),
    [
        (SEVERAL, [1, 0, 0, 1, 1], [1, 0, 0, 1, 1]),
        (SEVERAL, (np.array([1, 0], np.int8), np.array([0, 1, 1], np.int8)), [1, 0, 0, 1, 1]),
        (NESTED, np.array([0.0, 1, 1, 0, 0]), [0, 1, 1, 0, 0]),
        (NESTED, {"b": [1, 0, 0], "a": [0, 1]}, [0, 1, 1, 0, 0]),
        (NESTED, {"b": [True, False, False]}, [1, 1, 1, 0, 0]),
        (NESTED, {"a": [0, 1], "b": None}, [0, 1, 1, 1, 1]),
    ],
)
def test_the_ways_to_write_a_mask(actions, mask, flat, xp):
    assert flatten_mask(mask, actions, xp=xp).tolist() == flat


def test_a_batch_of_masks():
    masks = np.array([[1, 0], [0, 1]]), np.array([[0, 0, 1], [1, 1, 0]])
    assert flatten_mask(masks, SEVERAL, (2,)).tolist() == [[1, 0, 0, 0, 1], [0, 1, 1, 1, 0]]


def test_a_mask_that_does_not_fit_is_refused():
    with pytest.raises(sf.SurefootError, match=r"needs 5 flags.*shape \(4,\)"):
        flatten_mask(np.ones(4), SEVERAL)
    with pytest.raises(sf.SurefootError, match="are all continuous"):
        flatten_mask([1], Space.of(spaces.Box(0, 1, (1,)), "action"))


def test_every_entry_needs_an_allowed_value():
    masks = np.array([[1, 0, 0, 0, 1], [0, 0, 1, 1, 1], [1, 1, 0, 0, 0]], bool)
    assert allows_nothing(masks, SEVERAL).tolist() == [False, True, True]


class MaskInObservation(toys.Counter):
    observation_space = spaces.Dict(count=toys.Counter.observation_space, action_mask=spaces.MultiBinary(3))

    def show(self, info):
        count, info = super().show(info)
        return {"count": count, "action_mask": info.pop("action_mask")}, info


@pytest.mark.parametrize("form", ["single", "SameStep", "Disabled"])
def test_a_mask_may_be_part_of_the_observation(form):
    row = {"masked": True}
    env = MaskInObservation(**row) if form == "single" else toys.vector(form, row, row, cls=MaskInObservation)
    with opened(source_of(env)) as simulator:
        assert history(simulator, 3)["mask"][:, 0].tolist() == [[1, 0, 0], [0, 1, 0]] * 2


def test_a_live_state_that_allows_nothing_is_an_error():
    class DeadEnd(toys.Counter):
        def show(self, info):
            observation, info = super().show(info)
            return observation, {**info, "action_mask": np.full(3, observation[0] != 41)}

    with pytest.raises(sf.SurefootError, match=r"mask allows nothing in environment 0 of 2 .* at its step 9"):
        rollouts(source_of(DeadEnd), 10)
