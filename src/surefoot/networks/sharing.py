"""One network for several agents."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

import equinox as eqx
import jax
from jaxtyping import Array

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.networks.network import Network

Sharing = Literal["trunk", "full", "none"]
Tree = TypeVar("Tree")


class SharedNetwork(eqx.Module):
    """A `Network` whose rows belong to `agents` agents: an equal run of them to each, in turn.

    With `trunk` each agent has a head of its own, and with `none` everything. What is its own has a leading axis.
    """

    network: Network = eqx.field(metadata=trees.stored_as(""))
    agents: int = eqx.field(static=True)
    sharing: Sharing = eqx.field(static=True)

    @staticmethod
    def of(stack: Network, sharing: Sharing) -> "SharedNetwork":
        """Build from a stack with a network for each agent. Shared layers come from the first."""
        own = stack if sharing == "none" else first(stack)
        if sharing == "trunk":
            own = eqx.tree_at(lambda network: network.head, own, stack.head)
        return SharedNetwork(own, len(jax.tree.leaves(stack)[0]), sharing)

    def times(self, factor: Array) -> "SharedNetwork":
        return SharedNetwork(self.network.times(factor), self.agents, self.sharing)

    def step(self, observation: Leaves, memory: None, *, extra: Array | None = None) -> tuple[Array, None]:
        if self.sharing == "full":
            return self.network.step(observation, None, extra=extra)[0], None
        rows = jax.tree.map(lambda part: part.reshape(self.agents, -1, *part.shape[1:]), (observation, extra))
        outputs = self.for_each_agent(lambda own, seen, more: own.step(seen, None, extra=more)[0], (0, 0), 0)(*rows)
        return outputs.reshape(-1, outputs.shape[-1]), None

    def for_each_agent(self, function: Callable[..., Any], in_axes: tuple[int, ...], out_axis: int) -> Any:
        """`function(network, *arguments)` with each agent's network, mapped over these axes of the arguments."""

        def is_own(node: Any) -> bool:
            return self.sharing == "none" or (self.sharing == "trunk" and node is self.network.head)

        axes = jax.tree.map(lambda node: 0 if is_own(node) else None, self.network, is_leaf=is_own)
        return partial(jax.vmap(function, (axes, *in_axes), out_axis), self.network)


def shared(stack: Tree, sharing: Sharing) -> Tree:
    """Merge a stack with a tree for each agent into one: networks are shared, and other leaves are the first's."""

    def one(node: Any) -> Any:
        if isinstance(node, Network):
            return SharedNetwork.of(node, sharing)
        return node if isinstance(node, SharedNetwork) else node[0]

    return jax.tree.map(one, stack, is_leaf=lambda node: isinstance(node, Network | SharedNetwork))


def first(stack: Tree) -> Tree:
    return jax.tree.map(lambda part: part[0], stack)
