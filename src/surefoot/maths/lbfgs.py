"""Full-batch L-BFGS that never leaves the parameters worse than it found them."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Int, Scalar

from surefoot import trees
from surefoot.maths.average import over_shards

Params = TypeVar("Params")
_TRIES = 10


class Minimum(NamedTuple, Generic[Params]):
    """The parameters that were kept, their loss, whether they are new, and how many tries were rolled back."""

    params: Params
    loss: Scalar
    accepted: Bool[Array, ""]
    rollbacks: Int[Array, ""]


def minimise_with_rollback(
    share: Callable[[Params], Scalar], params: Params, *, iterations: int = 20, axis_name: str | None = None
) -> Minimum[Params]:
    """Run a fresh L-BFGS from `params`, halving its steps until it ends finite and no higher than it began.

    `share` is this shard's part of the loss. If ten tries fail, `params` come back unchanged.
    """

    @jax.custom_vjp
    def loss(params: Params) -> Scalar:
        return over_shards(share(params), axis_name)

    # The optimiser differentiates `loss` itself, and every shard must see the gradient of the whole.
    loss.defvjp(
        lambda params: over_shards(jax.value_and_grad(share)(params), axis_name),
        lambda gradient, cotangent: (optax.tree.scale(cotangent, gradient),),
    )
    optimiser = optax.lbfgs()
    start = Minimum(params, loss(params), jnp.array(False), jnp.array(0))

    def attempt(last: Minimum[Params]) -> Minimum[Params]:
        def iterate(_: Array, carry: tuple[Params, optax.OptState]) -> tuple[Params, optax.OptState]:
            point, state = carry
            # Optax's cached value belongs to the unscaled step, so it cannot stand in for this one.
            value, gradient = jax.value_and_grad(loss)(point)
            step, state = optimiser.update(gradient, state, point, value=value, grad=gradient, value_fn=loss)
            return optax.apply_updates(point, optax.tree.scale(0.5**last.rollbacks, step)), state

        point, _ = jax.lax.fori_loop(0, iterations, iterate, (params, optimiser.init(params)))
        value = loss(point)
        good = jnp.isfinite(optax.tree.norm(point)) & jnp.isfinite(value) & (value <= start.loss)
        kept = Minimum(point, value, jnp.array(True), last.rollbacks)
        return trees.select(good, kept, last._replace(rollbacks=last.rollbacks + 1))

    return jax.lax.while_loop(lambda at: ~at.accepted & (at.rollbacks < _TRIES), attempt, start)
