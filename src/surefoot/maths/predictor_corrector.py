"""PicCoLO's two steps (Cheng et al., 2019): on a predicted gradient, and later on that prediction's error."""

import dataclasses
from collections.abc import Callable
from typing import Literal, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Scalar, ScalarLike

from surefoot.maths.base_learners import BaseLearner, Geometry, Pace
from surefoot.maths.conjugate_gradient import Vector

Rule = Literal["piccolo", "model-free", "model-based", "dyna"]
Carry = TypeVar("Carry")
_TRUSTED_FACTOR, _SHORTENINGS = 0.5, 10


class Course(eqx.Module):
    """PicCoLO's optimiser state: everything but the parameters."""

    pace: Pace
    prediction: Vector
    """ĝ, exactly as it was stepped on."""
    rounds: Scalar
    """The number of corrections so far."""


@dataclasses.dataclass(frozen=True)
class PredictorCorrector:
    rule: Rule
    learner: BaseLearner
    weight_power: float = 0.0

    def init(self, params: Vector) -> Course:
        return Course(self.learner.init(params), jnp.zeros_like(params), jnp.zeros(()))

    def correct(self, course: Course, params: Vector, gradient: Vector, geometry: Geometry) -> tuple[Vector, Course]:
        """The corrected parameters θ̂, from the real gradient at θ."""
        pace, course = course.pace, dataclasses.replace(course, rounds=course.rounds + 1)
        if self.rule != "model-based":
            error = gradient - course.prediction if self.rule == "piccolo" else gradient
            params, pace = self.learner.move(pace, params, error, course.rounds**self.weight_power, geometry, True)
        return params, dataclasses.replace(course, pace=pace)

    def predict(self, course: Course, params: Vector, predicted: Vector, geometry: Geometry) -> tuple[Vector, Course]:
        """The next θ, from θ̂. PicCoLO's learner adapts to errors alone, unless it has yet to adapt at all."""
        adapt = (self.rule != "piccolo") | (course.pace.adaptations == 0)
        weight = (course.rounds + 1) ** self.weight_power
        params, pace = self.learner.move(course.pace, params, predicted, weight, geometry, adapt)
        return params, Course(pace, predicted, course.rounds)

    def within(
        self, max_kl: ScalarLike, course: Course, params: Vector, predicted: Vector, geometry: Geometry
    ) -> Vector:
        """`predicted`, shortened if its step would pass `max_kl`, taking the KL to grow with the step's square.

        Far out, a categorical KL grows only linearly, so a step that was far too long is measured again.
        """

        def shorten(at: tuple[Vector, Scalar, Array]) -> tuple[Vector, Scalar, Array]:
            kl = geometry.kl(params, self.predict(course, params, at[0], geometry)[0])
            factor = jnp.where(jnp.isfinite(kl), jnp.sqrt(max_kl / jnp.maximum(kl, max_kl)), 0)
            return at[0] * factor, factor.astype(predicted.dtype), at[2] + 1

        start = predicted, jnp.zeros((), predicted.dtype), jnp.int32(0)
        return jax.lax.while_loop(lambda at: (at[1] < _TRUSTED_FACTOR) & (at[2] < _SHORTENINGS), shorten, start)[0]

    def fixed_point(
        self,
        course: Course,
        params: Vector,
        predicted: Vector,
        geometry: Geometry,
        model: Callable[[Vector, Array, Carry], tuple[Vector, Carry]],
        carry: Carry,
        *,
        steps: int,
        frozen: Bool[Array, " parameter"] | bool = False,
        cold: bool = False,
    ) -> tuple[Vector, Carry]:
        """The ĝ that `model(θ, step, carry)` gives at the θ that ĝ itself leads to, starting from `predicted`, or 0.

        The step is affine in ĝ, so moving ĝ half way to the model's answer is a half step on w·L̂(θ) + ½‖θ − θ̂‖²_H.
        Solving for ĝ, and not for θ, keeps what is stored equal to what is applied. `course` itself is not updated.
        """

        def lands(predicted: Vector) -> Vector:
            return self.predict(course, params, predicted, geometry)[0]

        def refine(step: Array, at: tuple[Vector, Carry]) -> tuple[Vector, Carry]:
            answer, carry = model(lands(at[0]), step, at[1])
            return jnp.where(frozen, predicted, (at[0] + answer) / 2), carry

        solved, carry = jax.lax.fori_loop(0, steps, refine, (predicted * (not cold), carry))
        first = lands(predicted)
        near = jnp.linalg.norm(lands(solved) - first) <= 5 * steps * jnp.linalg.norm(first - params)
        return jnp.where(near, solved, predicted), carry
