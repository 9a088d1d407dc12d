"""MAML's outer problem: the gain and the KL of the adapted policies, as functions of the initial parameters."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, Scalar

from surefoot.algorithms.meta.inner import Adapter, Episodes, over_tasks
from surefoot.maths.adaptation import MetaGradient, adapt, meta_gradient
from surefoot.maths.average import Average
from surefoot.maths.conjugate_gradient import Product, Vector
from surefoot.maths.descent import Values
from surefoot.maths.distributions import Joint
from surefoot.maths.fisher import gauss_newton_product
from surefoot.networks.meta_model import MetaModel


class MetaBatch(eqx.Module):
    """Every task's episodes, stacked: the support sets of the inner steps, and the adapted policy's query set."""

    support: list[Episodes]
    query: Episodes
    directions: list[Array]
    """The direction of each inner step, as it was taken."""


class MetaSurrogate:
    """The outer objective. Its flat vector holds the actor, then the log learning rates if they are learned."""

    def __init__(self, model: MetaModel, batch: MetaBatch, kind: MetaGradient) -> None:
        self._model, self._adapter, self._batch, self._kind = model, Adapter(model), batch, kind
        self.params, self._unflatten = ravel_pytree(_learned(model))

    def model_with(self, meta: Vector) -> MetaModel:
        return eqx.tree_at(_learned, self._model, self._unflatten(meta), is_leaf=lambda node: node is None)

    def gradient(self) -> tuple[Vector, Scalar]:
        """The gradient of the mean gain, and the worst residual of the solves that it took."""
        adapter, model = self._adapter, self._model

        def one(own: MetaBatch) -> tuple[Vector, Array, Scalar]:
            def gain(params: Vector) -> Scalar:
                return own.query.gain(adapter.distribution(own.query, params))

            return meta_gradient(adapter.steps_on(own.support), model.params, model.rate, gain, self._kind)

        by_params, by_rate, residual = over_tasks(one, self._batch)
        by_log_rate = () if model.log_rates is None else (model.rate * by_rate.mean(axis=0),)
        return jnp.concatenate([by_params.mean(axis=0), *by_log_rate]), residual.max()

    def measure(self, meta: Vector) -> tuple[Scalar, Scalar]:
        """The mean gain and KL of the adapted policies, with the inner steps taken again from `meta`."""
        adapter, model = self._adapter, self.model_with(meta)

        def one(own: MetaBatch) -> tuple[Scalar, Scalar]:
            adapted = adapt(adapter.steps_on(own.support), model.params, model.rate).params[-1]
            query, new = own.query, adapter.distribution(own.query, adapted)
            return query.gain(new), query.samples.average(query.sampler.kl(new))

        gain, kl = over_tasks(one, self._batch)
        return gain.mean(), kl.mean()

    def fisher_product(self, fraction: float, key: PRNGKeyArray) -> Product:
        """v → mean(Jᵀ·F·J)·v, where J = ∂θ_K/∂θ. It uses a fraction of each batch's rows, drawn once.

        Where the directions are not differentiated (first order, and natural steps), they count as constants in J.
        """
        batch, keys = self._batch, jax.random.split(key, len(self._batch.support) + 1)

        def thinned(episodes: Episodes, key: PRNGKeyArray) -> Episodes:
            keys = jax.random.split(key, len(episodes.advantage))
            return jax.vmap(lambda own, key: own.thinned(fraction, key))(episodes, keys)

        *support, query = map(thinned, [*batch.support, batch.query], keys)
        weights = jax.vmap(lambda own: own.samples.average.weight)(query)

        def distribution(meta: Vector) -> Joint:
            return over_tasks(partial(self._adapted, self.model_with(meta)), support, query, batch.directions)

        return gauss_newton_product(distribution, self.params, Average(weights))

    def inner_values(self) -> Values:
        """The first batch's loss, in its ratio form, before and after adapting; and how far adapting moved."""
        adapter, model = self._adapter, self._model

        def one(own: MetaBatch) -> Values:
            first, change = own.support[0], model.rate * sum(own.directions)
            before = -first.samples.average(first.advantage)
            after = before - first.gain(adapter.distribution(first, model.params - change))
            return {"inner_loss_before": before, "inner_loss_after": after, "inner_change": jnp.linalg.norm(change)}

        return jax.tree.map(jnp.mean, over_tasks(one, self._batch))

    def _adapted(self, model: MetaModel, support: Sequence[Episodes], query: Episodes, taken: list[Array]) -> Joint:
        params, constant = model.params, self._kind == "first-order" or model.recipe.inner_step == "natural"
        for step, direction in zip(self._adapter.steps_on(support), taken, strict=True):
            if not constant:
                # The subsample gives only the derivative, so that J is taken along the true path.
                rough = step.direction(params)
                direction += rough - jax.lax.stop_gradient(rough)
            params -= model.rate * direction
        return self._adapter.distribution(query, params)


def _learned(model: MetaModel) -> tuple[Any, ...]:
    return model.actor, model.log_rates
