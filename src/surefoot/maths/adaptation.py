"""Inner steps θ ← θ − α·u(θ), and the gradient of an outer loss through them (Finn et al., 2017)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Scalar, ScalarLike

from surefoot.maths.average import Average
from surefoot.maths.conjugate_gradient import Solution, Vector, conjugate_gradient
from surefoot.maths.fisher import damped, gauss_newton_product, hessian_product

MetaGradient = Literal["automatic", "explicit", "implicit", "first-order"]
Loss = Callable[[Vector], Scalar]
Rate = ScalarLike | Vector


@dataclasses.dataclass(frozen=True)
class GradientStep:
    """u = ∇L, so that ∂u/∂θ is the Hessian."""

    loss: Loss

    def direction(self, params: Vector) -> Vector:
        return jax.grad(self.loss)(params)

    def pull(self, params: Vector, direction: Vector, vector: Vector) -> tuple[Vector, Scalar]:
        return hessian_product(self.loss, params)(vector), jnp.zeros(())


@dataclasses.dataclass(frozen=True)
class NaturalStep:
    """u = (F + λI)⁻¹·∇L, where F is the Fisher matrix of `distribution` over the rows of `average`."""

    loss: Loss
    distribution: Callable[[Vector], Any]
    average: Average
    damping: float
    cg_steps: int

    def direction(self, params: Vector) -> Vector:
        return self._solve(params, jax.grad(self.loss)(params), self.cg_steps).x

    def pull(self, params: Vector, direction: Vector, vector: Vector) -> tuple[Vector, Scalar]:
        """From differentiating (F + λI)·u = ∇L, and not the solver: H·w − ∇[wᵀ·F(θ)·u], with w = (F + λI)⁻¹·v."""
        solved = self._solve(params, vector, 2 * self.cg_steps)

        def w_fisher_u(params: Vector) -> Scalar:
            at, push = jax.linearize(self.distribution, params)
            terms = jax.tree.map(jnp.multiply, push(solved.x), at.fisher_product(push(direction)))
            return sum((self.average.share(term).sum() for term in jax.tree.leaves(terms)), start=jnp.zeros(()))

        return hessian_product(self.loss, params)(solved.x) - jax.grad(w_fisher_u)(params), solved.residual

    def _solve(self, params: Vector, target: Vector, steps: int) -> Solution:
        fisher = gauss_newton_product(self.distribution, params, self.average)
        return conjugate_gradient(damped(fisher, self.damping), target, steps=steps)


InnerStep = GradientStep | NaturalStep
"""`direction` is u(θ), on fixed data. `pull` is (∂u/∂θ)ᵀ·v, with the relative residual of any solve that it took."""


class Path(NamedTuple):
    """θ_0 to θ_K, and the K directions between them."""

    params: list[Vector]
    directions: list[Vector]


def adapt(steps: Sequence[InnerStep], params: Vector, rate: Rate) -> Path:
    """Take each step in turn. `rate` is one number, or one for each parameter."""
    path = Path([params], [])
    for step in steps:
        path.directions.append(step.direction(path.params[-1]))
        path.params.append(path.params[-1] - rate * path.directions[-1])
    return path


def meta_gradient(
    steps: Sequence[InnerStep], params: Vector, rate: Array, outer_loss: Loss, kind: MetaGradient
) -> tuple[Vector, Array, Scalar]:
    """The gradient of `outer_loss(θ_K)` in θ_0 and in `rate`, and the worst residual of any solve on the way.

    "automatic" differentiates the steps, which must then be gradient steps. "implicit" pulls the outer gradient back
    through each step's own derivative. "explicit" pulls it back through the Hessian alone, v ← v − H·αv, which for a
    gradient step is the same. "first-order" takes the directions for constants.
    """
    if kind == "automatic":
        by_params, by_rate = jax.grad(lambda *both: outer_loss(adapt(steps, *both).params[-1]), (0, 1))(params, rate)
        return by_params, by_rate, jnp.zeros(())
    path = adapt(steps, params, rate)
    vector, by_rate, worst = jax.grad(outer_loss)(path.params[-1]), jnp.zeros_like(params), jnp.zeros(())
    for step, before, direction in reversed(list(zip(steps, path.params, path.directions, strict=False))):
        by_rate -= vector * direction
        if kind != "first-order":
            through = step if kind == "implicit" else GradientStep(step.loss)
            pulled, residual = through.pull(before, direction, rate * vector)
            vector, worst = vector - pulled, jnp.maximum(worst, residual)
    return vector, by_rate if jnp.ndim(rate) else by_rate.sum(), worst
