"""Q-values of actions that were not taken, from a simulator and a state-value critic."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.envs.batch import Leaves, View
from surefoot.envs.envs import Restartable
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.distributions import Joint
from surefoot.networks.model import Model

Style = Literal["next", "next-gn", "diff", "diff-gn", "now"]
_ROWS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True)
class SimulatedQ:
    """Q̂(s, a) = r̂ + γ·V̂(s′), from raw observations and sampled actions."""

    model: Model
    simulator: Restartable
    gamma: float

    def value(self, observation: Leaves) -> Array:
        return self.model.value(observation) if self.model.has_values else jnp.zeros(())

    def step(self, view: View, action: Leaves, keys: PRNGKeyArray, wanted: Any = True) -> tuple[View, Array, Array]:
        """The next view, the reward, and whether the episode continues. A non-finite result ends it.

        The batch axes are those of `keys`. Rows that are not `wanted` end too, and a Python simulator skips them.
        """
        batch = keys.shape
        given = view, self.model.actor.to_env(action), keys, jnp.broadcast_to(wanted, batch)
        view, action, keys, wanted = jax.tree.map(lambda part: part.reshape(-1, *part.shape[len(batch) :]), given)
        after, result = self.simulator.imagine(view, action, keys, wanted)
        numbers = (*after.observation, result.reward)
        sound = wanted & jnp.stack([jnp.isfinite(part).reshape(len(keys), -1).all(axis=1) for part in numbers]).all(0)
        unchanged = view.observation, jnp.zeros_like(result.reward)
        seen, reward = trees.select(sound, (after.observation, result.reward), unchanged)
        found = View(seen, after.mask, after.hints), reward, sound & ~result.terminated
        return jax.tree.map(lambda part: part.reshape(batch + part.shape[1:]), found)

    def q(self, view: View, action: Leaves, keys: PRNGKeyArray, wanted: Any = True) -> Array:
        after, reward, alive = self.step(view, action, keys, wanted)
        return reward + self.gamma * jnp.where(alive, self.value(after.observation), 0.0)

    def expansion(
        self, style: Style, observation: Leaves, mean: Float[Array, " n"], variance: Array, key: PRNGKeyArray
    ) -> tuple[Scalar, Float[Array, " n"], Float[Array, "n n"]]:
        """c, b and A of one step's quadratic Q̂ around the mean action."""
        here, unflatten = ravel_pytree(observation)
        ends = np.cumsum([leaf.size for leaf in self.model.spec.actions.leaves])[:-1]

        def outcome(action: Array) -> tuple[tuple[Array, Scalar], Array]:
            view, reward, alive = self.step(View(observation, None), tuple(jnp.split(action, ends)), key)
            return (ravel_pytree(view.observation)[0], reward), alive

        def value(flat: Array) -> Scalar:
            return self.value(unflatten(flat))

        (after, reward), alive = outcome(mean)
        (moves, earns), _ = jax.jacfwd(outcome, has_aux=True)(mean)
        centre, discount = here if style == "now" else after, self.gamma * alive
        level, slope = jax.value_and_grad(value)(centre)
        a = jax.hessian(lambda action: outcome(action)[0][1])(mean)
        if style.endswith("gn"):
            a += discount * jax.hessian(lambda shift: value(centre + moves @ shift))(jnp.zeros_like(mean))
        c = reward + discount * (level + slope @ (after - centre))
        if style.startswith("diff"):
            c = value(here) - _finite(jnp.diagonal(a)) @ variance / 2
        # A kink, such as a norm's at zero, has no derivative. Any finite quadratic leaves the estimate unbiased.
        return jax.tree.map(_finite, (c, earns + discount * slope @ moves, a))

    def look_ahead(
        self,
        view: View,
        action: Leaves,
        weight: Float[Array, " row"],
        *,
        rollouts: int,
        steps: int,
        decay: float,
        key: PRNGKeyArray,
    ) -> Vector:
        """Σ weight·(D̄ − D) over rows, where D(s, a) estimates how later actions change Q(s, a) (Huang and Jiang, 2020).

        Each rollout from the action taken has a twin from a fresh action, which meets the same noise from then on. The
        twins' mean is D̄, and most of the noise cancels between the two.
        """
        rows = min(len(weight), _ROWS_AT_ONCE)
        order = jnp.pad(jnp.argsort(weight == 0, stable=True), (0, -len(weight) % rows), constant_values=len(weight))

        def add(chunk: Array, total: Vector) -> Vector:
            chosen = jnp.repeat(jax.lax.dynamic_slice_in_dim(order, chunk * rows, rows), rollouts)
            seen, taken = jax.tree.map(lambda array: array.at[chosen].get(mode="clip"), (view, action))
            share = weight.at[chosen].get(mode="fill", fill_value=0) / rollouts
            return total + self._twins(seen, taken, share, steps, decay, jax.random.fold_in(key, chunk))

        zeros = jnp.zeros_like(ravel_pytree(self.model.actor)[0])
        return jax.lax.fori_loop(0, -(-jnp.count_nonzero(weight) // rows), add, zeros)

    def _twins(self, view: View, action: Leaves, weight: Array, steps: int, decay: float, key: PRNGKeyArray) -> Vector:
        params, unflatten = ravel_pytree(self.model.actor)

        def distribution(params: Vector, view: View) -> Joint:
            return unflatten(params)(self.model.inputs(view))

        def step_both(view: View, action: Leaves, key: PRNGKeyArray, weights: Array) -> tuple[View, Array, Array]:
            return self.step(view, action, jnp.stack([jax.random.split(key, len(weight))] * 2), weights != 0)

        def onwards(carry: tuple[View, Array, Array, Vector], keys: PRNGKeyArray) -> tuple[tuple, None]:
            view, value, weight, total = carry
            policy, pull = jax.vjp(lambda params: distribution(params, view), params)
            action = policy.shape_noise(jax.tree.map(lambda part: part[0], policy).noise(keys[0]))
            after, reward, alive = step_both(view, action, keys[1], weight)
            next_value = jnp.where(alive, self.value(after.observation), 0.0)
            factor = weight * (reward + self.gamma * next_value - value)
            (gradient,) = pull(jax.grad(lambda given: jnp.sum(factor * given.log_prob(action)))(policy))
            after = View(trees.select(alive, after.observation, view.observation), after.mask, after.hints)
            return (after, next_value, decay * weight * alive, total + gradient), None

        action_key, first_key, key = jax.random.split(key, 3)
        fresh = distribution(params, view).sample(action_key)
        view, action = jax.tree.map(lambda *both: jnp.stack(both), (view, fresh), (view, action))
        view, _, alive = step_both(view, action, first_key, weight)
        value = jnp.where(alive, self.value(view.observation), 0.0)
        start = view, value, decay * jnp.stack([weight, -weight]) * alive, jnp.zeros_like(params)
        return jax.lax.scan(onwards, start, jax.random.split(key, (steps - 1, 2)))[0][-1]


def _finite(array: Array) -> Array:
    return jnp.where(jnp.isfinite(array), array, 0.0)
