import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot import trees


class Inner(eqx.Module):
    weight: float = eqx.field(metadata=trees.stored_as("w"))
    bias: float | None = None


class Outer(eqx.Module):
    inner: Inner = eqx.field(metadata=trees.stored_as(""))
    rest: dict


TREE = Outer(Inner(1.0, 2.0), {"b": [3.0, Inner(4.0)], "a": 5.0})


def test_arrays_are_named_by_their_path_or_as_chosen_in_the_order_of_the_leaves():
    named = trees.named_arrays(TREE)
    assert named == {"w": 1.0, "bias": 2.0, "rest.a": 5.0, "rest.b.0": 3.0, "rest.b.1.w": 4.0}
    assert list(named.values()) == jax.tree.leaves(TREE)


def test_two_arrays_cannot_share_a_name():
    with pytest.raises(ValueError, match=r"'a\.b'"):
        trees.named_arrays({"a": {"b": 1}, "a.b": 2})


def test_find_and_replace_reach_only_the_outermost_nodes_of_a_class():
    nested = [Inner(1.0, Inner(2.0)), 3.0, {"x": Inner(4.0)}]
    assert [node.weight for node in trees.find(nested, Inner)] == [1.0, 4.0]
    assert trees.replace(nested, Inner, lambda node: -node.weight) == [-1.0, 3.0, {"x": -4.0}]


def test_select_lines_the_condition_up_with_the_leading_axis():
    ones, zeros = ((fill(2), fill((2, 2))) for fill in (np.ones, np.zeros))
    vector, matrix = trees.select(np.array([True, False]), ones, zeros)
    assert (vector.tolist(), matrix.tolist()) == ([1, 0], [[1, 1], [0, 0]])


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ({"x": jnp.ones(2)}, ""),
        ({"x": jnp.ones(3)}, "x was float32[2] and became float32[3]"),
        ({"x": jnp.ones(2, int)}, "x was float32[2] and became int32[2]"),
        ({"x": jnp.ones(2), "y": jnp.ones(1)}, "y was absent and became float32[1]"),
    ],
)
def test_changed_form_names_the_first_difference(after, words):
    assert trees.changed_form({"x": jnp.zeros(2)}, after) == words
