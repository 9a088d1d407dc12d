"""Batches that predict the gradient at other parameters, and the Fisher matrix and KL on their states."""

from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Scalar

from surefoot import trees
from surefoot.algorithms.assisted.estimators import Reading
from surefoot.envs.batch import Leaves, View
from surefoot.maths.average import Average
from surefoot.maths.base_learners import Geometry
from surefoot.maths.conjugate_gradient import Vector, conjugate_gradient
from surefoot.maths.distributions import Joint
from surefoot.maths.fisher import damped, gauss_newton_product
from surefoot.networks.model import Model

_LARGEST_LOG_RATIO = 20.0


class States(eqx.Module):
    """Rows of raw observations. They are normalised on use, with the policy's statistics at that time."""

    view: View
    valid: Bool[Array, " row"]

    def policy(self, model: Model, params: Vector) -> Joint:
        return ravel_pytree(model.actor)[1](params)(model.inputs(self.view))

    def thinned(self, fraction: float) -> "States":
        """About `fraction` of the rows, evenly spaced."""
        rows = jnp.linspace(0, len(self.valid) - 1, max(1, round(fraction * len(self.valid)))).round().astype(int)
        return self if fraction == 1 else jax.tree.map(lambda array: array[rows], self)


class Scored(eqx.Module):
    """Steps with their advantages, and the log-probabilities under which they were taken."""

    states: States
    action: Leaves
    log_prob: Float[Array, " row"]
    advantage: Float[Array, " row"]
    weight: Float[Array, " row"]

    @staticmethod
    def of(model: Model, reading: Reading, *, centre: bool) -> "Scored":
        """Flatten a rollout that `model` collected."""
        rollout, advantage = reading.rollout, reading.found.advantage
        states = States(View(rollout.view.observation, rollout.view.mask), rollout.transition.valid)
        log_prob = states.policy(model, ravel_pytree(model.actor)[0]).log_prob(rollout.action)
        advantage -= centre * rollout.average(advantage)
        return trees.flat(Scored(states, rollout.action, log_prob, advantage, reading.weight))

    def followed_by(self, newer: "Scored") -> "Scored":
        """Append the `newer` rows, and drop as many of the oldest."""
        return jax.tree.map(lambda old, new: jnp.concatenate([old[len(new) :], new]), self, newer)

    def gradient(self, model: Model, params: Vector, entropy_weight: float, *, lifted: bool = False) -> Vector:
        """mean(ρ·z·A) at `params`. With `lifted`, the advantages are shifted so that none is negative."""
        valid = self.states.valid
        advantage = self.advantage - lifted * jnp.min(self.advantage, where=valid, initial=0)

        def objective(params: Vector) -> Scalar:
            policy = self.states.policy(model, params)
            log_ratio = jnp.where(valid, policy.log_prob(self.action) - self.log_prob, 0.0)
            gain = jnp.exp(jnp.minimum(log_ratio, _LARGEST_LOG_RATIO)) * self.weight * advantage
            return Average(valid)(gain + entropy_weight * policy.entropy() if entropy_weight else gain)

        return jax.grad(objective)(params)


def fisher_geometry(
    model: Model, fraction: float, damping: float, cg_steps: int, places: Sequence[tuple[Vector, States]]
) -> Geometry:
    """F⁻¹ and the KL. F is the mean over the non-empty (parameters, states) pairs, and the KL uses the first pair."""
    places = [(params, states.thinned(fraction)) for params, states in places]

    def solve(target: Vector) -> Vector:
        products = [
            gauss_newton_product(partial(states.policy, model), params, Average(states.valid))
            for params, states in places
        ]
        count = jnp.maximum(sum(states.valid.any().astype(int) for _, states in places), 1)
        fisher = damped(lambda vector: sum(product(vector) for product in products) / count, damping)
        return conjugate_gradient(fisher, target, steps=cg_steps).x

    def kl(old: Vector, new: Vector) -> Scalar:
        states = places[0][1]
        return Average(states.valid)(states.policy(model, old).kl(states.policy(model, new)))

    return Geometry(solve, kl)
