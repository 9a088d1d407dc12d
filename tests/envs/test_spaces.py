import dataclasses
import json

import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.spaces import Space

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3], start=[1, -1]),
    spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Box(np.array([2, -50], np.float32), np.array([3, 10], np.float32)),
    spaces.Box(0.1, np.inf, (2,), np.float64),
    spaces.Box(-np.inf, np.inf, (2, 1)),
    spaces.Box(-3, 3, (2,), np.int8),
    spaces.Box(0, 1000, (2,), np.int64),
    spaces.Box(0, 255, (8, 8, 3), np.uint8),
    spaces.Dict({"b": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]), "a": spaces.MultiBinary(2)}),
]


@pytest.mark.parametrize("given", SPACES, ids=str)
def test_a_space_survives_json_and_gymnasium(given):
    space = Space.of(given, "action")
    assert Space.from_json(json.loads(json.dumps(dataclasses.asdict(space)))) == space
    assert space.to_gymnasium() == given


@pytest.mark.parametrize("given", SPACES, ids=str)
def test_a_value_survives_being_narrowed(given):
    space = Space.of(given, "action")
    given.seed(0)
    value = given.sample()
    parts = [np.asarray([part], leaf.narrow_dtype) for leaf, part in zip(space.leaves, space.split(value), strict=True)]
    [back] = space.rows(parts)
    assert given.contains(back)
    np.testing.assert_allclose(spaces.flatten(given, back), spaces.flatten(given, value), rtol=1e-6)


def test_rounding_to_32_bits_stays_inside_64_bit_bounds():
    given = spaces.Box(-0.1, 0.1, (2,), np.float64)
    assert given.contains(Space.of(given, "action").rows([np.array([[-0.1, 0.1]], np.float32)])[0])


def test_the_order_of_keys_changes_nothing():
    entries = [("z", spaces.Discrete(2)), ("a", spaces.Box(0, 1, (1,)))]
    one, other = (Space.of(spaces.Dict(order), "observation") for order in (entries, entries[::-1]))
    assert one == other
    assert one.split({"z": 1, "a": 0.5}) == one.split({"a": 0.5, "z": 1}) == [0.5, 1]
    with pytest.raises(sf.SurefootError, match="no part 'z'"):
        one.split({"a": 0.5})


@pytest.mark.parametrize(
    ("given", "image", "choice"),
    [
        (spaces.Box(0, 255, (8, 8), np.uint8), True, False),
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), True, False),
        (spaces.Box(0, 255, (128,), np.uint8), False, False),
        (spaces.Box(0, 3, (8, 8), np.uint8), False, True),
        (spaces.Box(0, 63, (1,), np.int64), False, True),
        (spaces.Box(0, 64, (1,), np.int64), False, False),
        (spaces.Box(0, 1, (8, 8)), False, False),
    ],
)
def test_what_counts_as_an_image_or_a_choice(given, image, choice):
    [leaf] = Space.of(given, "observation").leaves
    assert (leaf.is_image, leaf.is_discrete) == (image, choice)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (spaces.Text(4), "is a Text"),
        (spaces.Sequence(spaces.Discrete(2)), "is a Sequence"),
        (spaces.Graph(spaces.Discrete(2), None), "is a Graph"),
        (spaces.OneOf([spaces.Discrete(2), spaces.Discrete(3)]), "is a OneOf"),
        (spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), spaces.Text(4)])), "at 'a.1', is a Text"),
        (spaces.Dict(), "is empty"),
        (spaces.Box(0, 1, (0,)), "has no entries"),
        (spaces.Discrete(2, start=2**40), "do not fit in 32 bits"),
    ],
)
def test_other_spaces_are_refused_by_name(given, words):
    with pytest.raises(sf.SurefootError, match=f"The observation space.*{words}"):
        Space.of(given, "observation")
