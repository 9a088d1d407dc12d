"""Estimators of the policy gradient, from no baseline to the doubly robust one."""

import dataclasses
import itertools
import math
from functools import partial
from typing import Annotated, ClassVar, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot import trees
from surefoot.algorithms.assisted.imagining import SimulatedQ, Style
from surefoot.envs.envs import Restartable
from surefoot.envs.python.restarted import RestartedEnvs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.experience.rollout import Rollout
from surefoot.maths import control_variates
from surefoot.maths.control_variates import Expected, Parts
from surefoot.maths.distributions import FORBIDDEN, Joint
from surefoot.networks.model import Model
from surefoot.settings import About, Only, Settings
from surefoot.updates.critics import CriticState, Estimate, estimate

_MOST_EXACT_ACTIONS = 256


class Reading(NamedTuple):
    """A rollout with the values, advantages and step weights that an estimator needs."""

    rollout: Rollout
    found: Estimate
    weight: Float[Array, "time env"]
    """How much each step counts: 0 or 1, or γᵗ."""
    gamma: float
    gae_lambda: float


class Estimator(Settings):
    """A way to estimate the policy gradient from a rollout."""

    needs_simulator: ClassVar[bool] = False

    discount_steps: Annotated[bool, About("Weight step t by γᵗ, as the discounted objective strictly needs.")] = False
    bootstrap: Annotated[
        bool, About("Bootstrap from the critic at a time limit. If off, that is terminal, and episodes are whole.")
    ] = True

    def read(self, model: Model, rollout: Rollout, gamma: float, gae_lambda: float) -> Reading:
        taken = rollout.transition
        if not self.bootstrap:
            rollout = dataclasses.replace(rollout, transition=dataclasses.replace(taken, terminated=taken.finished))
        found = estimate(
            model.critic, CriticState(None, None), model.for_critic, rollout, taken.reward, gamma, gae_lambda
        )
        weight = jnp.where(taken.valid, gamma ** (taken.episode.length - 1.0) if self.discount_steps else 1.0, 0.0)
        return Reading(rollout, found, weight, gamma, gae_lambda)

    def parts(self, model: Model, reading: Reading, simulator: Restartable | None, key: PRNGKeyArray) -> Parts:
        """The gradient's parts, summed over the steps. The critic and simulator must not be fitted to those yet."""
        rollout, (params, unflatten) = reading.rollout, ravel_pytree(model.actor)
        inputs = model.inputs(rollout.view)
        distribution, pull = jax.vjp(lambda params: unflatten(params)(inputs), params)
        simulated_q = SimulatedQ(model, simulator, reading.gamma) if simulator else None
        expected = self.expected(distribution, reading, simulated_q, jax.random.fold_in(key, 0))
        returns, later = reading.found.value + reading.found.advantage, self.later(expected, reading)
        parts = control_variates.gradient_parts(
            distribution, lambda cotangent: pull(cotangent)[0], rollout.action, reading.weight, returns, expected, later
        )
        return self.completed(parts, reading, simulated_q, jax.random.fold_in(key, 1))

    def expected(
        self, distribution: Joint, reading: Reading, simulated_q: SimulatedQ | None, key: PRNGKeyArray
    ) -> Expected:
        return control_variates.of_state(distribution, self.baseline(reading))

    def baseline(self, reading: Reading) -> Array:
        return reading.found.value

    def later(self, expected: Expected, reading: Reading) -> Array | None:
        """C, the discounted sum of later actions' advantages under Q̂; or None if the estimator does not use it."""
        return None

    def completed(self, parts: Parts, reading: Reading, simulated_q: SimulatedQ | None, key: PRNGKeyArray) -> Parts:
        return parts

    def refusal(self, spec: EnvSpec, simulator: Restartable | None = None) -> str | None:
        return None


@final
class NoBaseline(Estimator):
    """z·G, where z = ∇log π(a|s) and G is the return."""

    def baseline(self, reading: Reading) -> Array:
        return jnp.zeros_like(reading.weight)


@final
class StateBaseline(Estimator):
    """z·(G − V̂(s))."""

    centre: Annotated[bool, About("Also subtract the batch's mean advantage, which adds O(1/steps) bias.")] = True

    def baseline(self, reading: Reading) -> Array:
        found = reading.found
        return found.value + self.centre * reading.rollout.average(found.advantage)


class AbstractImagining(Estimator):
    """An estimator whose Q̂(s, a) is a simulator's reward plus the critic's discounted value of the next state."""

    needs_simulator: ClassVar[bool] = True

    expectation: Annotated[
        Literal["exact", "sampled", "quadratic"] | None,
        About("How Q̂ is averaged over actions. None is exact for up to 256 discrete actions, else sampled."),
    ] = None
    actions: Annotated[
        int,
        About("How many actions are sampled.", at_least=2, at_most=10_000),
        Only("to a sampled expectation", lambda own: own.expectation in (None, "sampled")),
    ] = 32
    style: Annotated[
        Style,
        About("The state around which Q̂ expands the critic; gn adds Gauss-Newton curvature."),
        Only("with expectation='quadratic'", lambda own: own.expectation == "quadratic"),
    ] = "next-gn"

    def expected(
        self, distribution: Joint, reading: Reading, simulated_q: SimulatedQ | None, key: PRNGKeyArray
    ) -> Expected:
        assert simulated_q is not None
        rollout, space, (step_key, key) = reading.rollout, simulated_q.model.spec.actions, jax.random.split(key)
        seen, keys = rollout.view.observation, jax.random.split(step_key, rollout.first.shape)

        def critic(action: tuple[Array, ...]) -> Array:
            is_allowed = distribution.log_prob(action) > FORBIDDEN / 2 if rollout.view.mask is not None else True
            return simulated_q.q(rollout.view, action, keys, rollout.transition.valid & is_allowed)

        if self.expectation == "quadratic":
            joined = control_variates.as_one_gaussian(distribution)
            expand = jax.vmap(jax.vmap(partial(simulated_q.expansion, self.style)))
            terms = expand(seen, joined.mean, jnp.exp(2 * joined.log_std), keys)
            return control_variates.quadratic(distribution, rollout.action, *terms)
        if self.expectation == "sampled" or not _are_few(space):
            return control_variates.sampled(distribution, rollout.action, critic, self.actions, key)
        return control_variates.exact(distribution, rollout.action, critic, _every_action(space))

    def refusal(self, spec: EnvSpec, simulator: Restartable | None = None) -> str | None:
        if self.expectation == "quadratic" and isinstance(simulator, RestartedEnvs):
            return (
                "A quadratic expectation differentiates the simulator, which is not in JAX. Use expectation='sampled'."
            )
        if self.expectation == "exact" and not _are_few(spec.actions):
            return f"An exact expectation needs at most {_MOST_EXACT_ACTIONS} discrete actions, not {spec.actions}."
        smooth = all(leaf.is_float for space in (spec.actions, spec.observations) for leaf in space.leaves)
        if self.expectation == "quadratic" and not smooth:
            return "A quadratic expectation needs actions and observations that are all continuous."
        return None


@final
class StateActionBaseline(AbstractImagining):
    """z·(G − Q̂(s, a)) + E[z·Q̂], which removes the variance due to the current action."""


class AbstractTrajectoryWise(AbstractImagining):
    """An estimator that also subtracts C, the contribution of later actions to the return."""

    kappa: Annotated[float, About("Extra decay of later actions' terms, on top of γ·λ.", at_least=0, at_most=1)] = 1.0
    window: Annotated[int | None, About("Steps whose terms are kept, counting the current one.", at_least=1)] = None

    def later(self, expected: Expected, reading: Reading) -> Array:
        taken = reading.rollout.transition
        advantage = jnp.where(taken.valid, expected.taken - expected.mean, 0.0)
        last = taken.finished | ~taken.valid
        # A λ-return holds later advantages by (γλ)ᵏ. Taking out more than that would add noise.
        decay = reading.gamma * reading.gae_lambda * self.kappa
        return control_variates.later_advantages(advantage, last, decay, self.window)


@final
class TrajectoryWise(AbstractTrajectoryWise):
    """The control variate of Cheng, Yan and Boots (2019), which also removes the variance due to later actions."""


@final
class DoublyRobust(AbstractTrajectoryWise):
    """DR-PG (Huang and Jiang, 2020), which also removes the variance due to which states the actions lead to."""

    rollouts: Annotated[int, About("Pairs of simulated rollouts from each real step.", at_least=1, at_most=1000)] = 8
    rollout_steps: Annotated[int, About("The length of each simulated rollout.", at_least=2, at_most=10_000)] = 30
    rollout_decay: Annotated[float, About("The discount factor along a simulated rollout.", above=0, at_most=1)] = 0.9

    def completed(self, parts: Parts, reading: Reading, simulated_q: SimulatedQ | None, key: PRNGKeyArray) -> Parts:
        assert simulated_q is not None
        rollout = reading.rollout
        view, action, weight = trees.flat((rollout.view, rollout.action, reading.weight))
        ahead = simulated_q.look_ahead(
            view, action, weight, rollouts=self.rollouts, steps=self.rollout_steps, decay=self.rollout_decay, key=key
        )
        return parts._replace(look_ahead=ahead)


def _are_few(actions: Space) -> bool:
    """Whether the actions are all discrete, and few enough to sum over."""
    discrete = all(leaf.is_discrete for leaf in actions.leaves)
    return discrete and math.prod(int(count) for leaf in actions.leaves for count in leaf.nvec) <= _MOST_EXACT_ACTIONS


def _every_action(actions: Space) -> tuple[Array, ...]:
    every = np.array(list(itertools.product(*(range(count) for leaf in actions.leaves for count in leaf.nvec))))
    return tuple(map(jnp.asarray, np.split(every, np.cumsum([leaf.size for leaf in actions.leaves])[:-1], axis=1)))


ESTIMATORS: dict[str, type[Estimator]] = {
    "no_baseline": NoBaseline,
    "state": StateBaseline,
    "state_action": StateActionBaseline,
    "trajectory_wise": TrajectoryWise,
    "dr_pg": DoublyRobust,
}
