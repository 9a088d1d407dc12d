"""The natural-gradient and trust-region steps, on a flat vector of parameters. Every step is an ascent step."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar, ScalarLike

from surefoot.errors import SettingError, SurefootError
from surefoot.maths.conjugate_gradient import Product, Solution, Vector, conjugate_gradient
from surefoot.maths.fisher import damped, hessian_product
from surefoot.maths.line_search import Acceptance, Search, acceptable, backtrack


@dataclasses.dataclass(frozen=True)
class LocalProblem:
    """One update as a step rule sees it: raise `gain` from `params`, while `kl` stays within `max_kl`."""

    params: Vector
    """θ_old."""
    gradient: Vector
    """g, the gradient of the objective at θ_old."""
    measure: Callable[[Vector], tuple[Scalar, Scalar]]
    """θ → (the objective's gain over θ_old, the mean KL from the old policy)."""
    fisher_product: Product
    """v → H·v = (F + damping·I)·v."""
    hessian_product: Product
    """v → ∇²L·v, for the objective L at θ_old."""
    max_kl: ScalarLike
    cg_steps: int = 10
    damping: float = 0.0
    decay: ScalarLike = 1.0
    """The schedule's factor, for a rule with a rate of its own. `max_kl` includes it already."""
    explicit_fisher: Callable[[], Float[Array, "parameter parameter"]] | None = None
    """The mean of u·uᵀ over the scores u = ∇log π(a|s), where there are sampled actions to take it from."""

    def solve(self, target: Vector) -> Solution:
        """H⁻¹·target, by conjugate gradient."""
        return conjugate_gradient(self.fisher_product, target, steps=self.cg_steps)

    def search(
        self, step: Vector, accept: Acceptance = "kl", *, first: float = 1.0, shrink: float = 0.8, tries: int = 10
    ) -> Search:
        """Backtrack along `step`. The result's `measured` holds the gain and the KL."""
        slope = self.gradient @ step

        def accepts(measured: tuple[Scalar, Scalar], fraction: Scalar) -> Array:
            gain, kl = measured
            return acceptable(accept, gain=gain, expected_gain=fraction * slope, kl=kl, max_kl=self.max_kl)

        return backtrack(self.params, step, self.measure, accepts, first=first, shrink=shrink, tries=tries)


def scale_to_kl(direction: Vector, curvature: Scalar, max_kl: ScalarLike) -> Vector:
    """sqrt(2δ/(x·Hx))·x, whose model KL is δ. It is zero unless the curvature x·Hx is positive and finite."""
    usable = jnp.isfinite(curvature) & (curvature > 0)
    return jnp.where(usable, jnp.sqrt(2 * max_kl) * jax.lax.rsqrt(jnp.where(usable, curvature, 1.0)) * direction, 0.0)


def natural_gradient_step(
    gradient: Vector, fisher_product: Product, *, max_kl: ScalarLike = 0.01, cg_steps: int = 10, damping: float = 0.1
) -> Vector:
    """The step Δ along H⁻¹g with ½·Δ·HΔ = `max_kl`, where H = F + damping·I (Kakade, 2001).

    It is zero where the gradient is zero or the solve fails.
    """
    gradient = _as_vector(gradient, "gradient")
    _require(max_kl, "max_kl", "above 0", lambda value: value > 0)
    _require(cg_steps, "cg_steps", "at least 1", lambda value: value >= 1)
    _require(damping, "damping", "at least 0", lambda value: value >= 0)
    solution = conjugate_gradient(damped(fisher_product, damping), gradient, steps=cg_steps)
    return scale_to_kl(solution.x, solution.x @ solution.product, max_kl)


def trust_region_step(
    objective: Callable[[Vector], Scalar],
    kl: Callable[[Vector], Scalar],
    params: Vector,
    *,
    max_kl: ScalarLike = 0.01,
    cg_steps: int = 10,
    damping: float = 0.1,
    accept: Acceptance = "kl",
    first: float = 1.0,
    shrink: float = 0.8,
    tries: int = 10,
) -> Search:
    """TRPO's step (Schulman et al., 2015): the natural step on `objective`, shortened until it is accepted.

    `kl(θ)` is the mean KL from the policy at `params`, which it must hold as constant data. The result has the new
    `params`, `accepted`, `backtracks`, and `measured = (gain, kl)`.
    """
    params = _as_vector(params, "params")
    _require(first, "first", "above 0", lambda value: value > 0)
    _require(shrink, "shrink", "between 0 and 1", lambda value: 0 < value < 1)
    _require(tries, "tries", "at least 1", lambda value: value >= 1)
    before, gradient = jax.value_and_grad(objective)(params)
    fisher_product = hessian_product(kl, params)
    problem = LocalProblem(
        params,
        gradient,
        measure=lambda candidate: (objective(candidate) - before, kl(candidate)),
        fisher_product=damped(fisher_product, damping),
        hessian_product=lambda vector: hessian_product(objective, params)(vector),
        max_kl=max_kl,
    )
    step = natural_gradient_step(gradient, fisher_product, max_kl=max_kl, cg_steps=cg_steps, damping=damping)
    return problem.search(step, accept, first=first, shrink=shrink, tries=tries)


def _as_vector(given: Any, name: str) -> Vector:
    if getattr(given, "ndim", None) != 1 or not jnp.issubdtype(given.dtype, jnp.floating):
        found = f"{given.dtype} of shape {given.shape}" if hasattr(given, "shape") else f"a {type(given).__name__}"
        raise SurefootError(
            f"{name} must be one flat array of floats, but it is {found}. "
            "jax.flatten_util.ravel_pytree makes one from a tree of parameters."
        )
    return jnp.asarray(given)


def _require(value: Any, name: str, wanted: str, holds: Callable[[Any], bool]) -> None:
    """Check a number that is known while tracing."""
    if isinstance(value, int | float) and not holds(value):
        raise SettingError(f"{name} must be {wanted}, but it is {value!r}.", name)
