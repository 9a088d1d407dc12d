"""PicCoLO's base learners (Cheng et al., 2019). Each can step with or without adapting its step size. Steps ascend."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Scalar, ScalarLike

from surefoot import trees
from surefoot.maths.average import TINY
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.line_search import backtrack

_GUARD_KL, _HALVINGS = 0.02, 10


class Geometry(NamedTuple):
    solve: Callable[[Vector], Vector]
    """d → F⁻¹d."""
    kl: Callable[[Vector, Vector], Scalar]
    """The mean KL from the policy at the first parameters to that at the second."""


class Pace(eqx.Module):
    """A base learner's optimiser state. Its momentum counts steps, and the rest counts adaptations."""

    adaptations: Scalar
    weights: Scalar
    """The sum of the adaptation rounds' weights."""
    second: Array
    """The running second moment: of each entry, or for a natural step of ½·dᵀF⁻¹d."""
    size: Scalar
    """A natural step's α."""
    steps: Scalar
    momentum: Array

    @staticmethod
    def start(second: ArrayLike = 0.0, momentum: ArrayLike = 0.0) -> "Pace":
        zero = jnp.zeros(())
        return Pace(zero, zero, jnp.asarray(second), zero, zero, jnp.asarray(momentum))

    def counting(self, weight: ScalarLike, **changes: Array) -> "Pace":
        return dataclasses.replace(self, adaptations=self.adaptations + 1, weights=self.weights + weight, **changes)


class Rate(NamedTuple):
    """w·η_n, where η_n = η / (1 + c·Σw/√n), capped at η."""

    first: ScalarLike
    decay: float

    def __call__(self, pace: Pace, weight: ScalarLike) -> Scalar:
        slowing = 1 + self.decay * pace.weights * jax.lax.rsqrt(jnp.maximum(pace.adaptations, 1))
        return jnp.minimum(weight / slowing, 1) * self.first


@dataclasses.dataclass(frozen=True)
class Adam:
    rate: Rate

    def step_size(self, pace: Pace) -> Scalar:
        return self.rate(pace, 1.0)

    def init(self, params: Vector) -> Pace:
        return Pace.start(jnp.zeros_like(params), jnp.zeros_like(params))

    def move(
        self, pace: Pace, params: Vector, d: Vector, weight: ScalarLike, geometry: Geometry, adapt: ArrayLike
    ) -> tuple[Vector, Pace]:
        pace = trees.select(adapt, pace.counting(weight, second=0.999 * pace.second + 0.001 * d**2), pace)
        pace = dataclasses.replace(pace, steps=pace.steps + 1, momentum=0.9 * pace.momentum + 0.1 * d)
        mean, square = _unbiased(pace.momentum, 0.9, pace.steps), _unbiased(pace.second, 0.999, pace.adaptations)
        return params + self.rate(pace, weight) * mean / _root(square), pace


@dataclasses.dataclass(frozen=True)
class AdaGrad:
    rate: Rate

    def step_size(self, pace: Pace) -> Scalar:
        return self.rate(pace, 1.0)

    def init(self, params: Vector) -> Pace:
        return Pace.start(jnp.full_like(params, 1e-3))

    def move(
        self, pace: Pace, params: Vector, d: Vector, weight: ScalarLike, geometry: Geometry, adapt: ArrayLike
    ) -> tuple[Vector, Pace]:
        pace = trees.select(adapt, pace.counting(1.0, second=0.5 * pace.second + (weight * d) ** 2), pace)
        # The weight is in the square as well as in the step. An entry that stays at zero must not halve to nothing.
        return params + weight * self.rate(pace, 1.0) * d / _root(pace.second), pace


@dataclasses.dataclass(frozen=True)
class Natural:
    """θ + w·α·F⁻¹d. The kinds differ in how α adapts."""

    rate: Rate
    kind: Literal["natural", "guarded-natural", "trust-region"]

    def step_size(self, pace: Pace) -> Scalar:
        return pace.size

    def init(self, params: Vector) -> Pace:
        return Pace.start()

    def move(
        self, pace: Pace, params: Vector, d: Vector, weight: ScalarLike, geometry: Geometry, adapt: ArrayLike
    ) -> tuple[Vector, Pace]:
        direction = geometry.solve(d)

        def adapted() -> Pace:
            square = jnp.maximum(d @ direction / 2, 0)
            after = pace.counting(weight, second=0.999 * pace.second + 0.001 * square)
            rate = self.rate(after, weight)
            limit: ScalarLike = _GUARD_KL
            size = rate / weight / _root(_unbiased(after.second, 0.999, after.adaptations))
            if self.kind == "trust-region":
                size, limit = jnp.minimum(1, jnp.sqrt(rate / jnp.maximum(square, 1e-30))), rate
            if self.kind != "natural":
                step, kl_at = weight * size * direction, partial(geometry.kl, params)
                search = backtrack(params, step, kl_at, lambda kl, _: kl <= limit, shrink=0.5, tries=_HALVINGS + 1)
                # A step of zero is not tried, and keeps the limit.
                size *= jnp.where(step.any(), search.fraction, 1)
            return dataclasses.replace(after, size=size)

        pace = jax.lax.cond(adapt, adapted, lambda: pace)
        return params + weight * pace.size * direction, pace


BaseLearner = Adam | AdaGrad | Natural
"""Its `move` gives θ + w·H⁻¹d, where H has first adapted to d if `adapt`."""


def _root(square: Array) -> Array:
    """A square root to divide by. Gradients are in reward units, so its epsilon is relative to the largest entry."""
    return jnp.sqrt(square) + 1e-8 * jnp.sqrt(square.max()) + TINY


def _unbiased(average: Array, decay: float, count: Scalar) -> Array:
    return average / -jnp.expm1(jnp.maximum(count, 1) * jnp.log(decay))
