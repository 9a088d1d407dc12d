"""The three trained parts of a belief model, each with its own learning rate and gradient clipping."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree, Scalar

from surefoot.maths.descent import Optimiser, Values
from surefoot.networks.belief_model import BeliefModel

_WHERE: dict[str, Callable[[BeliefModel], Any]] = {
    "policy": lambda model: (model.embedding, model.actor, model.critic.network),
    "encoder": lambda model: model.inference,
    "decoders": lambda model: model.decoders,
}


class Progress(NamedTuple):
    """The parameters and optimiser states of some parts, by name."""

    params: dict[str, PyTree]
    opt_state: dict[str, PyTree]


def parts_of(model: BeliefModel) -> dict[str, PyTree]:
    return {name: where(model) for name, where in _WHERE.items() if where(model) is not None}


def with_parts(model: BeliefModel, params: Mapping[str, PyTree]) -> BeliefModel:
    for name, part in params.items():
        model = eqx.tree_at(_WHERE[name], model, part)
    return model


def minimise(
    loss: Callable[[BeliefModel, Array], tuple[Scalar, Values]],
    model: BeliefModel,
    opt_state: Mapping[str, PyTree],
    optimisers: Mapping[str, Optimiser],
    count: Array,
) -> tuple[Progress, Values]:
    """Take `count` steps down `loss(model, step)` in the parts that `optimisers` names. The values are means."""

    def one(step: Array, carry: tuple[Progress, Values]) -> tuple[Progress, Values]:
        (params, opt_state), totals = carry
        gradients, values = jax.grad(lambda params: loss(with_parts(model, params), step), has_aux=True)(params)
        after = Progress({}, {})
        for name, optimiser in optimisers.items():
            after.params[name], after.opt_state[name] = optimiser.apply(gradients[name], params[name], opt_state[name])
        return after, jax.tree.map(jnp.add, totals, values)

    start = Progress(*({name: every[name] for name in optimisers} for every in (parts_of(model), opt_state)))
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(loss, model, count)[1])
    end, totals = jax.lax.fori_loop(0, count, one, (start, zeros))
    return end, {name: total / jnp.maximum(count, 1) for name, total in totals.items()}
