"""Meta-KGR (Lv et al., 2019): MAML, where a task is to answer the questions of one relation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, Scalar

from surefoot.graph.networks.walker import WalkerNetwork
from surefoot.maths.descent import Values


class Draw(NamedTuple):
    """A minibatch of training facts, by index."""

    fact: Int[Array, " question"]
    valid: Bool[Array, " question"]


Loss = Callable[[WalkerNetwork, Draw, PRNGKeyArray], tuple[Scalar, Values]]


class QuestionSampler(NamedTuple):
    """The facts that are asked for, with each relation's together and in a random order."""

    facts: Int[Array, " asked"]
    relations: Int[Array, " asked"]

    @staticmethod
    def of(facts: np.ndarray, relations: np.ndarray) -> "QuestionSampler":
        order = np.lexsort((np.random.RandomState(0).permutation(len(facts)), relations))
        return QuestionSampler(jnp.asarray(facts[order]), jnp.asarray(relations[order]))

    def draw(self, count: int, key: PRNGKeyArray) -> Draw:
        return Draw(jax.random.choice(key, self.facts, (count,)), jnp.ones(count, bool))

    def task(self, count: int, key: PRNGKeyArray) -> tuple[Draw, Draw]:
        """Disjoint support and query sets of up to `count` facts, of a relation sampled in proportion to its size."""
        start, places = jax.random.randint(key, (), 0, len(self.facts)), jnp.arange(2 * count)
        first, end = jnp.searchsorted(self.relations, self.relations[start] + jnp.arange(2))
        both = Draw(self.facts[first + (start - first + places) % (end - first)], places < end - first)
        return Draw(*(part[1::2] for part in both)), Draw(*(part[::2] for part in both))


def task_gradient(
    loss: Loss, network: WalkerNetwork, support: Draw, query: Draw, rate: float, key: PRNGKeyArray, *, first_order: bool
) -> tuple[WalkerNetwork, Values]:
    """The gradient of the query loss after one step on the support loss, and the metrics of both sets' walks."""
    support_key, query_key = jax.random.split(key)

    def query_loss(network: WalkerNetwork) -> tuple[Scalar, Values]:
        start = jax.lax.stop_gradient(network) if first_order else network
        gradient, before = jax.grad(loss, has_aux=True)(start, support, support_key)
        value, after = loss(jax.tree.map(lambda own, slope: own - rate * slope, network, gradient), query, query_key)
        return value, after | {"reward_before": before["reward"]}

    return jax.grad(query_loss, has_aux=True)(network)
