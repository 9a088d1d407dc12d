"""Looking inside a state without knowing its class: nodes by type, and arrays by stable name."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

Node = TypeVar("Node")
Tree = TypeVar("Tree")


def stored_as(name: str) -> dict[str, str]:
    """Metadata for a field whose arrays are saved under `name` instead of its own. An empty name adds no level.

    This is how a field is renamed, or moved into another container, without breaking the files that hold it.
    """
    return {"stored_as": name}


def named_arrays(tree: PyTree) -> dict[str, Any]:
    """Every leaf by its dotted name, in the order of `jax.tree.leaves`."""
    named: dict[str, Any] = {}
    for path, leaf in _walk(tree, ()):
        name = ".".join(filter(None, path))
        if name in named:
            raise ValueError(f"Two arrays would be saved as {name!r}.")
        named[name] = leaf
    return named


def _walk(node: PyTree, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else ()
    chosen = {field.name: field.metadata["stored_as"] for field in fields if "stored_as" in field.metadata}
    for keys, child in jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node):
        if keys:
            key = jax.tree_util.keystr(keys, simple=True)
            yield from _walk(child, (*path, chosen.get(key, key)))
        else:
            yield path, child


def find(tree: PyTree, cls: type[Node]) -> list[Node]:
    """The outermost nodes of one class."""
    return [node for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, cls)) if isinstance(node, cls)]


def replace(tree: Tree, cls: type[Node], change: Callable[[Node], Any]) -> Tree:
    """`tree`, with `change` applied to the outermost nodes of one class."""
    return jax.tree.map(
        lambda node: change(node) if isinstance(node, cls) else node, tree, is_leaf=lambda node: isinstance(node, cls)
    )


def select(condition: ArrayLike, chosen: Tree, otherwise: Tree) -> Tree:
    """`where` over whole trees. The condition lines up with each array's leading axes."""
    flags = jnp.asarray(condition)

    def pick(first: Array, second: Array) -> Array:
        return jnp.where(flags.reshape(flags.shape + (1,) * (jnp.ndim(second) - flags.ndim)), first, second)

    return jax.tree.map(pick, chosen, otherwise)


def flat(tree: Tree) -> Tree:
    """With each array's first two axes as one."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), tree)


def changed_form(before: PyTree, after: PyTree) -> str:
    """The first difference in shape or dtype between two trees, in words; empty if there is none."""
    old, new = ({name: jax.typeof(x).str_short() for name, x in named_arrays(tree).items()} for tree in (before, after))
    for name in old | new:
        if old.get(name) != new.get(name):
            return f"{name or 'it'} was {old.get(name, 'absent')} and became {new.get(name, 'absent')}"
    return ""
