"""Measuring where a policy gradient's noise comes from, by restarting an environment from its own states."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.batch import Leaves, View
from surefoot.envs.envs import Envs, Restartable
from surefoot.envs.python.states import NoRestartError
from surefoot.maths.distributions import Joint
from surefoot.maths.variance_parts import Variances, variance_parts
from surefoot.networks.model import Model

_BATCH = "diagnostic"


def for_sigmas(envs: Envs) -> Restartable:
    """The real environment, to be restarted from its own states. It may raise a `NoRestartError`."""
    try:
        return envs.restartable(_BATCH, envs.source)
    except NoRestartError as error:
        raise NoRestartError(
            f"Splitting the variance needs an environment that can be restarted from a saved state. {error}"
        ) from None


class Sigmas(NamedTuple):
    variances: Variances
    survivors: Int[Array, ""]
    """How many episodes reached the diagnosed step. The others count with a gradient of zero."""
    steps: Float[Array, ""]

    @property
    def by_name(self) -> dict[str, Array]:
        """The standard deviations, by the name of each variance component."""
        return {name: jnp.sqrt(jnp.maximum(part, 0)) for name, part in self.variances._asdict().items()}


class _Walk(NamedTuple):
    inner: PyTree
    view: View
    alive: Bool[Array, " env"]
    time: Int[Array, ""]
    earned: Float[Array, " env"]
    steps: Float[Array, ""]


def measure_sigmas(
    envs: Restartable, model: Model, gamma: float, time: int, samples: tuple[int, int, int], key: PRNGKeyArray
) -> Sigmas:
    """The gradient's variance at step `time`. `samples` counts states, actions per state and rollouts per action."""
    (states, actions, continuations), keys = samples, jax.random.split(key, 4)
    params, unflatten = ravel_pytree(model.actor)

    def policy(view: View, params: Array = params) -> Joint:
        return unflatten(params)(model.inputs(view))

    def step(at: _Walk, action: Leaves, key: PRNGKeyArray) -> _Walk:
        keys = jax.random.split(key, len(at.alive))
        inner, view, result = envs.advance(at.inner, model.actor.to_env(action), keys, at.alive)
        alive = at.alive & ~result.terminated & ~result.truncated
        earned = at.earned + jnp.where(at.alive, gamma**at.time * result.reward, 0.0)
        inner, view = trees.select(alive, (inner, view), (at.inner, at.view))
        return _Walk(inner, view, alive, at.time + 1, earned, at.steps + at.alive.sum())

    def walk(at: _Walk, until: int, key: PRNGKeyArray) -> _Walk:
        def onwards(at: _Walk) -> _Walk:
            action_key, env_key = jax.random.split(jax.random.fold_in(key, at.time))
            return step(at, policy(at.view).sample(action_key), env_key)

        return jax.lax.while_loop(lambda at: at.alive.any() & (at.time < until), onwards, at)

    def begin(inner: PyTree, view: View, alive: Array) -> _Walk:
        return _Walk(inner, view, alive, jnp.int32(0), jnp.zeros(len(alive)), jnp.zeros(()))

    def from_state(own: tuple[PyTree, View, Array, PRNGKeyArray]) -> tuple[Array, Array, Array]:
        inner, view, alive, key = own
        action_key, first_key, key = jax.random.split(key, 3)
        chosen = jax.vmap(policy(view).sample)(jax.random.split(action_key, actions))
        scores = jax.vmap(jax.grad(lambda params, one: policy(view, params).log_prob(one)), (None, 0))(params, chosen)
        tiled = jax.tree.map(lambda x: jnp.broadcast_to(x, (actions * continuations, *x.shape)), (inner, view, alive))
        first = step(begin(*tiled), tuple(jnp.repeat(part, continuations, axis=0) for part in chosen), first_key)
        end = walk(first, envs.spec.assumed_episode_steps, key)
        return alive * scores, end.earned.reshape(actions, continuations), end.steps

    there = walk(begin(*envs.start(jax.random.split(keys[0], states)), jnp.ones(states, bool)), time, keys[1])
    scores, returns, steps = jax.lax.map(from_state, (*there[:3], jax.random.split(keys[2], states)))
    # A critic may value what lies past the time limit, so each state's mean is centred on a draw of its own instead.
    found = variance_parts(scores[:, 1:], returns[:, 1:], returns[:, 0].mean(axis=-1))
    return Sigmas(found, there.alive.sum(), there.steps + steps.sum())
