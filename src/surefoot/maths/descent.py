"""Gradient descent with any Optax optimiser, on a whole batch or over shuffled minibatches."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray, PyTree, Scalar, Shaped

from surefoot import trees
from surefoot.errors import SettingError
from surefoot.maths.average import Average

Params = TypeVar("Params")
Values = dict[str, Scalar]
Loss = Callable[[Params, Any, Average], tuple[Scalar, Values]]
"""(params, minibatch, average) → this shard's share of the loss, and its shares of any values to report."""

OptimiserName = Literal["adam", "rmsprop", "sgd"]

_DIRECTIONS = {
    "adam": optax.scale_by_adam(),
    "rmsprop": optax.scale_by_rms(0.99, eps_in_sqrt=False),
    "sgd": optax.identity(),
}
adam_init, adam_direction = _DIRECTIONS["adam"]
"""`adam_direction(gradient, opt_state)` is what Adam would add, at a rate of 1, to go uphill; and its new state."""


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """A learning rate, which is a number or an Optax schedule; a kind of optimiser; and a limit on the gradient's norm.

    `kind` is a name, a function of the rate such as `optax.adamw`, or a finished Optax optimiser with its own rate.
    """

    rate: Any
    kind: Any = "adam"
    max_norm: float | None = None

    def decayed(self, decay: ArrayLike) -> "Optimiser":
        """The optimiser with its learning rate multiplied by `decay`, unless that follows its own schedule."""
        return self if callable(self.rate) else dataclasses.replace(self, rate=decay * self.rate)

    def init(self, params: PyTree) -> PyTree:
        with jax.ensure_compile_time_eval():
            if callable(self.rate) and not 0 <= self.rate(jnp.int32(10**9)) <= 1:
                raise SettingError(
                    "A learning rate that is a function is called with the number of gradient steps so far, as in "
                    "Optax, and this one runs away. For a rate that falls with the progress remaining, as in "
                    'Stable-Baselines3, give a number and set schedule="linear".',
                    "learning_rate",
                )
        return self._transformation()[0].init(params)

    def apply(self, gradient: Params, params: Params, opt_state: PyTree) -> tuple[Params, PyTree]:
        """One step down `gradient`: the new parameters, and the optimiser's new state."""
        if self.max_norm is not None:
            scale = self.max_norm / jnp.maximum(optax.tree.norm(gradient), self.max_norm)
            gradient = jax.tree.map(lambda part: scale * part, gradient)
        transformation, factor = self._transformation()
        direction, opt_state = transformation.update(gradient, opt_state, params)
        return jax.tree.map(lambda old, change: old - factor * change, params, direction), opt_state

    def step(
        self, loss: Callable[[Params], tuple[Scalar, Values]], params: Params, opt_state: PyTree
    ) -> tuple[Params, PyTree, Values]:
        """One step down `loss`: the new parameters and state, and the values that the loss reported."""
        gradient, values = jax.grad(loss, has_aux=True)(params)
        return *self.apply(gradient, params, opt_state), values

    def _transformation(self) -> tuple[optax.GradientTransformation, ArrayLike]:
        """An Optax transformation, and the multiple of its updates that is subtracted from the parameters."""
        if not isinstance(self.kind, str):
            return self.kind(self.rate) if callable(self.kind) else self.kind, -1
        if callable(self.rate):
            return optax.chain(_DIRECTIONS[self.kind], optax.scale_by_schedule(self.rate)), 1
        return _DIRECTIONS[self.kind], self.rate


class Descent(NamedTuple, Generic[Params]):
    """The new parameters and optimiser state, the number of steps taken, and the loss's values averaged over them."""

    params: Params
    opt_state: PyTree
    steps: Int[Array, ""]
    values: Values


def shuffle(valid: Bool[Array, " row"], epochs: int, key: PRNGKeyArray) -> Int[Array, "epoch row"]:
    """A random order of the rows for each epoch, with the valid ones first."""
    # Sorting one word that packs (invalid, noise, row) is several times quicker than `jax.random.permutation`.
    rows = jnp.arange(len(valid), dtype=jnp.uint32)
    row_bits = jnp.uint32(2 ** len(valid).bit_length() - 1)
    noise = jax.random.bits(key, (epochs, len(valid)), jnp.uint32) >> 1 & ~row_bits
    packed = (~valid).astype(jnp.uint32) << 31 | noise | rows
    return (jax.lax.sort(packed, is_stable=False) & row_bits).astype(jnp.int32)


def descend(
    loss: Loss[Params],
    params: Params,
    opt_state: PyTree,
    data: PyTree,
    valid: Shaped[Array, " row *time"],
    *,
    optimiser: Optimiser,
    epochs: int = 1,
    minibatch_size: int | None = None,
    stop: Callable[[Values], Array] | None = None,
    axis_name: str | None = None,
    key: PRNGKeyArray,
) -> Descent[Params]:
    """Minimise `loss` over `epochs` passes through the valid rows of `data`. `valid` may be weights.

    A row is one step or one whole sequence; `minibatch_size` counts steps, and None means all of them. Once
    `stop(values)` is true of a minibatch, neither it nor any later one changes the parameters or `opt_state`.
    With no valid row there is no step, not even by momentum.
    """
    rows = len(valid)
    size = rows if minibatch_size is None else min(rows, max(1, minibatch_size * rows // valid.size))
    minibatch, per_epoch = _minibatches(data, valid, size, epochs, key)
    if axis_name is not None:
        per_epoch = jax.lax.pmax(per_epoch, axis_name)

    def gradient_at(params: Params, step: Array) -> tuple[Params, Values]:
        taken, taken_valid = minibatch(step // per_epoch, step % per_epoch)
        average = Average(taken_valid, axis_name)
        return average.total(jax.grad(loss, has_aux=True)(params, taken, average))

    def take_step(carry: tuple[Descent[Params], Array]) -> tuple[Descent[Params], Array]:
        before, stopped = carry
        gradient, values = gradient_at(before.params, before.steps)
        params, opt_state = optimiser.apply(gradient, before.params, before.opt_state)
        after = Descent(params, opt_state, before.steps + 1, jax.tree.map(jnp.add, before.values, values))
        if stop is None:
            return after, stopped
        return trees.select(stop(values), before, after), stop(values)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(gradient_at, params, jnp.array(0))[1])
    start = Descent(params, opt_state, jnp.array(0), zeros), jnp.array(False)
    end, _ = jax.lax.while_loop(lambda at: ~at[1] & (at[0].steps < epochs * per_epoch), take_step, start)
    return end._replace(values={name: total / jnp.maximum(end.steps, 1) for name, total in end.values.items()})


def _minibatches(
    data: PyTree, valid: Array, size: int, epochs: int, key: PRNGKeyArray
) -> tuple[Callable[[Array, Array], tuple[PyTree, Array]], Array]:
    """(epoch, index) → that minibatch and which of its steps count; and how many minibatches make an epoch."""
    rows = len(valid)
    if size == rows:
        return lambda epoch, index: (data, valid), valid.any().astype(int)
    useful = valid.reshape(rows, -1).any(axis=1)
    order = jnp.pad(shuffle(useful, epochs, key), ((0, 0), (0, -rows % size))).reshape(epochs, -1, size)

    def minibatch(epoch: Array, index: Array) -> tuple[PyTree, Array]:
        chosen = order[epoch, index]
        taken, taken_valid = jax.tree.map(lambda array: array.at[chosen].get(mode="promise_in_bounds"), (data, valid))
        return taken, trees.select(index * size + jnp.arange(size) < rows, taken_valid, jnp.zeros_like(taken_valid))

    return minibatch, -(-useful.sum() // size)
