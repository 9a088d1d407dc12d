"""CPO's step (Achiam et al., 2017), for one constraint or several:

    maximise g·x   subject to   c + G·x ≤ 0   and   ½·x·Hx ≤ δ.

The answer is a combination of v = H⁻¹g and the rows of W = G·H⁻¹, so after those solves the problem has only as many
dimensions as there are constraints. It is solved exactly, by trying each set of constraints as the tight ones.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Scalar, ScalarLike

from surefoot.maths.conjugate_gradient import Solution, Vector
from surefoot.maths.line_search import Search, backtrack

MOST_CONSTRAINTS = 8
PerCost = Float[Array, " cost"]


class ConstrainedStep(NamedTuple):
    """The step and how it came about. The scalars are the paper's q = v·Hv, r = W·Hv and s = diag(W·H·Wᵀ)."""

    step: Vector
    case: Int[Array, ""]
    """4: no cost has a gradient. 3: the whole region is feasible. 2: feasible now, and a limit cuts the region.
    1: infeasible now, and one step repairs it. 0: no point of the region is feasible, so this is a recovery step."""
    kl_multiplier: Scalar
    """λ, the Lagrange multiplier of the KL constraint."""
    cost_multipliers: PerCost
    """ν, the Lagrange multipliers of the cost constraints."""
    unreachable: Bool[Array, ""]
    """No step of any length meets the linearised limits: a broken one has no gradient, or they contradict."""
    q: Scalar
    r: PerCost
    s: PerCost
    spare_gain: PerCost
    """The paper's A = q − r²/s, for each cost alone. Like B, it is 0 for a cost with no gradient."""
    spare_kl: PerCost
    """The paper's B = 2δ − c²/s, which is negative where the limit's plane misses the trust region."""


def constrained_step(reward: Solution, costs: Solution, gap: PerCost, max_kl: ScalarLike) -> ConstrainedStep:
    """The step, from the solves for g and (stacked) for each cost's gradient. `gap` is c: positive where broken."""
    q, r = reward.x @ reward.product, costs.x @ reward.product
    gram = costs.x @ costs.product.T
    s = jnp.diag(gram)
    live = s > jnp.finfo(s.dtype).tiny ** 0.5
    stuck = jnp.any(~live & (gap > 0))
    # Scaled so that each direction has unit length under H, the tolerances below hold whatever the units of a cost.
    # While some limit is broken and cannot be mended, reward is not pursued.
    per_reward, per_cost = jnp.where(stuck, 0.0, _inverse_root(q)), jnp.where(live, _inverse_root(s), 0.0)
    unit = _Unit(
        q=(per_reward > 0).astype(q.dtype),
        r=r * per_reward * per_cost,
        gram=(gram + gram.T) / 2 * jnp.outer(per_cost, per_cost),
        gap=gap * per_cost,
        radius=jnp.sqrt(jnp.asarray(2 * max_kl, q.dtype)),
    )
    faces = jax.vmap(unit.face)(jnp.array(list(itertools.product([False, True], repeat=len(gap)))))

    nearest, reachable = _choose(faces, -faces.distance, faces.regular, faces.nearest_violation, unit.radius)
    merit = jnp.where(unit.q > 0, faces.gain, -faces.distance)
    best, solved = _choose(faces, merit, faces.regular & (faces.distance <= unit.radius), faces.violation, unit.radius)

    # Recovery heads for the nearest feasible point; where there is none, it attends to the worst limit alone.
    towards = nearest.onto * _inverse_root(nearest.distance**2)
    recovery = unit.radius * jnp.where(reachable, towards, jax.nn.one_hot(unit.gap.argmax(), len(gap), dtype=s.dtype))
    along = jnp.where(solved, best.along, 0.0)
    against = jnp.where(solved, best.onto + best.along * best.overlap, recovery)
    kl_multiplier = jnp.where(along > 0, 1 / jnp.where(along > 0, along, 1.0), 0.0)
    multipliers = jnp.where(solved, jnp.sqrt(q) * (best.overlap + kl_multiplier * best.onto), recovery)

    broken, cuts = jnp.any(live & (gap >= 0)), jnp.any(live & (unit.gap >= -unit.radius))
    return ConstrainedStep(
        step=along * per_reward * reward.x - (against * per_cost) @ costs.x,
        case=jnp.select([stuck | ~solved, broken, cuts, live.any()], [0, 1, 2, 3], 4),
        kl_multiplier=jnp.sqrt(q) * kl_multiplier,
        cost_multipliers=multipliers * per_cost,
        unreachable=stuck | ~reachable,
        q=q,
        r=r,
        s=s,
        spare_gain=jnp.where(live, jnp.maximum(q - (r * per_cost) ** 2, 0.0), 0.0),
        spare_kl=jnp.where(live, jnp.maximum(2 * max_kl - unit.gap**2, jnp.finfo(s.dtype).min), 0.0),
    )


def constrained_search(
    params: Vector,
    proposal: ConstrainedStep,
    measure: Callable[[Vector], tuple[Scalar, Scalar, PerCost]],
    gap: PerCost,
    max_kl: ScalarLike,
    *,
    tolerance: ScalarLike = 0.0,
    shrink: float = 0.8,
    tries: int = 10,
) -> Search:
    """Shorten the step until it is acceptable. `measure(θ)` gives the gain, the KL and the rise in each cost."""

    def accepts(measured: tuple[Scalar, Scalar, PerCost], _: Scalar) -> Array:
        gain, kl, rise = measured
        # An infeasible policy may give up reward, but must not get worse. A feasible one may use up its slack.
        return (kl <= max_kl) & ((gain >= 0) | (proposal.case < 2)) & jnp.all(rise <= jnp.maximum(-gap, 0) + tolerance)

    return backtrack(params, proposal.step, measure, accepts, shrink=shrink, tries=tries)


class _Face(NamedTuple):
    """The plane on which one set of constraints is tight, and the best point of the trust region on it.

    That point is −W·onto + along·(v − W·overlap): the first term lands on the plane, and the second spends the rest
    of the KL along it.
    """

    regular: Bool[Array, ""]
    onto: PerCost
    overlap: PerCost
    along: Scalar
    distance: Scalar
    """The distance from θ_old to the plane, under H."""
    gain: Scalar
    violation: Scalar
    """The largest violation of the other constraints, at the best point."""
    nearest_violation: Scalar
    """The largest violation of the other constraints, at the plane's nearest point."""


class _Unit(NamedTuple):
    """The problem in the span of v and W, each of unit length."""

    q: Scalar
    r: PerCost
    gram: Float[Array, "cost cost"]
    gap: PerCost
    radius: Scalar

    def face(self, tight: Bool[Array, " cost"]) -> _Face:
        rounding, identity = 1e3 * jnp.finfo(self.q.dtype).eps, jnp.eye(len(tight), dtype=self.q.dtype)
        factor = jnp.linalg.cholesky(jnp.where(tight[:, None] & tight, self.gram, identity))
        regular = jnp.all(jnp.diag(factor) ** 2 > rounding)  # Duplicate constraints make a set singular.
        targets = jnp.where(tight, jnp.stack([self.gap, self.r]), 0.0)
        onto, overlap = jax.scipy.linalg.cho_solve((jnp.where(regular, factor, identity), True), targets.T).T
        squared_distance = jnp.maximum(self.gap @ onto, 0.0)
        spare_gain, spare_kl = self.q - self.r @ overlap, self.radius**2 - squared_distance  # The paper's A and B.
        along = jnp.where(spare_gain > rounding, jnp.sqrt(jnp.maximum(spare_kl, 0.0)) * _inverse_root(spare_gain), 0.0)
        at_nearest = self.gap - self.gram @ onto
        at_best = at_nearest + along * (self.r - self.gram @ overlap)
        violations = (jnp.max(jnp.where(tight, 0.0, jnp.maximum(at, 0.0))) for at in (at_best, at_nearest))
        gain = along * spare_gain - self.r @ onto
        return _Face(regular, onto, overlap, along, jnp.sqrt(squared_distance), gain, *violations)


def _choose(faces: _Face, merit: Array, usable: Array, violation: Array, radius: Scalar) -> tuple[_Face, Array]:
    """The usable face of most merit that breaks no other constraint, and whether there is one.

    Where two constraints are too alike to be tight together, each face may break the other by a hair. The one that
    does so least then stands in.
    """
    rounding = 1e3 * jnp.finfo(merit.dtype).eps
    least = jnp.min(jnp.where(usable, violation, jnp.inf))
    allowed = usable & (violation <= least + rounding * radius)
    index = jnp.argmax(jnp.where(allowed, merit, -jnp.inf))
    return jax.tree.map(lambda column: column[index], faces), least <= 2 * jnp.sqrt(rounding) * radius


def _inverse_root(value: Array) -> Array:
    return jnp.where(value > 0, jax.lax.rsqrt(jnp.where(value > 0, value, 1.0)), 0.0)
