"""Meta-KGR (Lv et al., 2019): MAML, where a task is to answer the questions of one relation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int, PRNGKeyArray, Scalar

from surefoot.graph.networks.walker import WalkerNetwork
from surefoot.maths.adaptation import GradientStep, MetaGradient, meta_gradient
from surefoot.maths.conjugate_gradient import Vector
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
    loss: Loss, network: WalkerNetwork, support: Draw, query: Draw, rate: float, kind: MetaGradient, key: PRNGKeyArray
) -> tuple[WalkerNetwork, Values]:
    """The gradient of the query loss after one step on the support loss, and the metrics of both sets' walks."""
    (params, unflatten), (support_key, query_key) = ravel_pytree(network), jax.random.split(key)
    step = GradientStep(lambda own: loss(unflatten(own), support, support_key)[0])

    def outer(adapted: Vector) -> Scalar:
        return loss(unflatten(adapted), query, query_key)[0]

    gradient = meta_gradient([step], params, jnp.asarray(rate), outer, kind)[0]
    # The compiler shares these walks with those above.
    before = loss(unflatten(params), support, support_key)[1]
    after = loss(unflatten(params - rate * step.direction(params)), query, query_key)[1]
    return unflatten(gradient), after | {"reward_before": before["reward"]}
