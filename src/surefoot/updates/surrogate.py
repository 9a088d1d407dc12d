"""The surrogate objective of a batch, as a function of the actor's parameters in one flat vector."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, Scalar, ScalarLike

from surefoot.experience.samples import Samples
from surefoot.maths.conjugate_gradient import Product, Vector
from surefoot.maths.descent import Values, shuffle
from surefoot.maths.distributions import Joint
from surefoot.maths.fisher import damped, gauss_newton_product, hessian_product
from surefoot.maths.trust_region import LocalProblem
from surefoot.networks.actor import Actor
from surefoot.updates.step_rules import StepRule, follow

_SCORES_AT_ONCE = 512

Divergence = Literal["exact", "quadratic", "sampled"]
"""The KL over all actions; or from the actions taken, with d = log π_old − log π_θ, the mean of ½·d² or of d."""


@dataclasses.dataclass(frozen=True)
class TrustRegionSettings:
    """The algorithm's trust-region settings of these names."""

    max_kl: float
    entropy_weight: float
    cg_steps: int
    cg_damping: float
    fisher_fraction: float


class _LogProbs(NamedTuple):
    """The quadratic KL is a squared distance between these, so its metric is the identity."""

    values: Array

    def fisher_product(self, tangent: "_LogProbs") -> "_LogProbs":
        return tangent


class Surrogate:
    """L(θ) = mean(ρ·A) + β·mean(entropy), where ρ = π_θ(a|s)/π_old(a|s), and the geometry around θ_old.

    `barrier_weight` adds a log barrier on the probabilities of discrete actions.
    """

    def __init__(
        self, actor: Actor, samples: Samples, divergence: Divergence = "exact", barrier_weight: float = 0.0
    ) -> None:
        self._barrier_weight = barrier_weight
        self.params, self.unflatten = ravel_pytree(actor)
        self.samples, self.average, self._divergence = samples, samples.average, divergence
        self.old, self._pull = jax.vjp(self.distribution, self.params)
        self._old_log_prob = self.old.log_prob(samples.action)

    def distribution(self, params: Vector) -> Joint:
        return self.unflatten(params)(self.samples.inputs)

    def gain_share(self, new: Joint, advantage: Array, entropy_weight: float = 0.0) -> Scalar:
        """This shard's part of L(θ) − L(θ_old). Taking the difference sample by sample keeps a small gain exact."""
        log_ratio = jnp.where(self.samples.valid, new.log_prob(self.samples.action) - self._old_log_prob, 0.0)
        gain = jnp.expm1(log_ratio) * advantage
        if entropy_weight:
            gain += entropy_weight * (new.entropy() - self.old.entropy())
        if self._barrier_weight:
            gain += self._barrier_weight * (new.log_barrier() - self.old.log_barrier())
        return self.average.share(gain)

    def gradient(self, advantage: Array, entropy_weight: float = 0.0) -> Vector:
        """∇L at θ_old."""
        (share,) = self._pull(jax.grad(self.gain_share)(self.old, advantage, entropy_weight))
        return self.average.total(share)

    def kl(self, new: Joint) -> Scalar:
        if self._divergence == "exact":
            return self.average(self.old.kl(new))
        fall = jnp.where(self.samples.valid, self._old_log_prob - new.log_prob(self.samples.action), 0.0)
        return self.average(fall if self._divergence == "sampled" else fall**2 / 2)

    def fisher_product(self, fraction: float, key: PRNGKeyArray) -> Product:
        """v → F·v, on a fraction of the rows that is drawn once: a new draw for each product would change F."""
        samples, rows = self.samples, len(self.samples.valid)
        if fraction < 1:
            order = shuffle(samples.valid.reshape(rows, -1).any(axis=1), 1, key)[0]
            samples = jax.tree.map(lambda array: array[order[: math.ceil(fraction * rows)]], samples)
        average = samples.average

        def log_probs(params: Vector) -> _LogProbs:
            return _LogProbs(self.unflatten(params)(samples.inputs).log_prob(samples.action))

        if self._divergence == "sampled":
            share = hessian_product(lambda params: -average.share(log_probs(params).values), self.params)
            return lambda vector: average.total(share(vector))
        if self._divergence == "quadratic":
            return gauss_newton_product(log_probs, self.params, average)
        return gauss_newton_product(lambda params: self.unflatten(params)(samples.inputs), self.params, average)

    def explicit_fisher(self) -> Float[Array, "parameter parameter"]:
        """The mean of u·uᵀ over every step's score u = ∇log π(a|s), a few hundred steps at a time."""

        def scores(row: Samples) -> Float[Array, "*time parameter"]:
            one = jax.tree.map(lambda array: array[None], row)
            return jax.jacrev(lambda params: self.unflatten(params)(one.inputs).log_prob(one.action)[0])(self.params)

        def add(total: Array, chunk: Samples) -> tuple[Array, None]:
            u = jnp.where(chunk.valid[..., None], jax.vmap(scores)(chunk), 0.0).reshape(-1, len(self.params))
            return total + u.T @ (u if chunk.weight is None else chunk.weight.reshape(-1, 1) * u), None

        rows = len(self.samples.valid)
        size = min(rows, max(1, _SCORES_AT_ONCE * rows // self.samples.valid.size))

        def in_chunks(array: Array) -> Array:
            padded = jnp.pad(array, [(0, -rows % size)] + [(0, 0)] * (array.ndim - 1))
            return padded.reshape(-1, size, *array.shape[1:])

        total, _ = jax.lax.scan(add, jnp.zeros(self.params.shape * 2), jax.tree.map(in_chunks, self.samples))
        return self.average.total(total) / jnp.where(self.average.count > 0, self.average.count, 1)

    def problem(
        self, advantage: Array, settings: TrustRegionSettings, decay: ScalarLike, key: PRNGKeyArray
    ) -> LocalProblem:
        """The problem that a step rule solves: maximise L within the KL limit."""
        average, entropy_weight = self.average, settings.entropy_weight

        def share(params: Vector) -> Scalar:
            return self.gain_share(self.distribution(params), advantage, entropy_weight)

        def measure(params: Vector) -> tuple[Scalar, Scalar]:
            new = self.distribution(params)
            return average.total(self.gain_share(new, advantage, entropy_weight)), self.kl(new)

        return LocalProblem(
            self.params,
            self.gradient(advantage, entropy_weight),
            measure,
            fisher_product=damped(self.fisher_product(settings.fisher_fraction, key), settings.cg_damping),
            hessian_product=lambda vector: average.total(hessian_product(share, self.params)(vector)),
            max_kl=decay * settings.max_kl,
            decay=decay,
            cg_steps=settings.cg_steps,
            damping=settings.cg_damping,
            explicit_fisher=self.explicit_fisher,
        )

    def follow(self, rule: StepRule, state: Any, problem: LocalProblem, key: PRNGKeyArray) -> tuple[Actor, Any, Values]:
        """The actor after one step of `rule`, the rule's new state, and the step's metrics."""
        params, state, values = follow(rule, state, problem, key)
        return self.unflatten(params), state, {"entropy": self.average(self.old.entropy())} | values
