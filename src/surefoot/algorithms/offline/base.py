"""The settings of the offline methods, and their step: some gradient steps on minibatches of the logged data."""

import abc
import dataclasses
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.logged import Logged
from surefoot.experience.replay import Minibatch, Step
from surefoot.experience.score import per_cost
from surefoot.experience.tally import Tally
from surefoot.maths.descent import Values
from surefoot.networks.actor import Actor, as_sample
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture, Inputs
from surefoot.networks.policy import Policy
from surefoot.settings import About
from surefoot.updates.gradient_steps import gradient_steps
from surefoot.updates.optimisers import actor_optimiser
from surefoot.updates.schedule import Schedule

_LEAST_LOG_STD = -3.0
"""A deterministic controller's likelihood has no bound, and its gradient grows with it."""


class OfflineLearner(eqx.Module):
    model: Model = eqx.field(metadata=trees.stored_as(""))
    opt_state: PyTree
    critics: Any
    """Whatever else the algorithm learns, or None."""
    updates: Int[Array, ""]


class OfflineState(eqx.Module):
    learner: OfflineLearner = eqx.field(metadata=trees.stored_as(""))
    logged: Logged
    schedule: Schedule
    key: PRNGKeyArray


class AbstractOffline(Algorithm):
    """A subclass supplies `init_learner`, `scaled_for` and `update`. A run's `steps` are its gradient steps."""

    offline: ClassVar[bool] = True

    optimiser: words.ActorOptimiser = "adam"
    learning_rate: words.LearningRate = 1e-3
    schedule: words.ScheduleDecay = "cosine"
    batch_steps: Annotated[int, About("Gradient steps for each row of the log.", at_least=1, at_most=100_000)] = 250
    minibatch_size: words.ReplayMinibatchSize = 256
    hidden_sizes: words.HiddenSizes = (128, 128)
    activation: words.HiddenActivation = "relu"
    encoder: words.Encoder = None
    actor_network: words.ActorNetwork = None
    normalise_observations: words.NormaliseObservations = True

    @abc.abstractmethod
    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> OfflineLearner: ...

    @abc.abstractmethod
    def scaled_for(self, learner: OfflineLearner, rows: Step) -> OfflineLearner:
        """The initial learner, with whatever units it takes from all the logged rows."""

    @abc.abstractmethod
    def update(
        self, learner: OfflineLearner, batch: Minibatch, noise: Array, decay: ArrayLike = 1.0
    ) -> tuple[OfflineLearner, Values]:
        """One gradient step, on normalised observations and raw rewards. It is pure, and needs no `noise`."""

    @property
    def takes_data(self) -> bool:
        return True

    def default_num_envs(self, spec: EnvSpec) -> int:
        return 1

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OfflineState:
        learner_key, key = jax.random.split(key)
        learner = self.init_learner(envs.spec, learner_key)
        return OfflineState(learner, Logged.blank(envs.spec), Schedule(horizon, self.schedule), key)

    def with_data(self, state: OfflineState) -> OfflineState:
        learner = state.logged.normalising(state.learner)
        return dataclasses.replace(state, learner=self.scaled_for(learner, state.logged.rows))

    def step(self, envs: Envs, state: OfflineState) -> tuple[OfflineState, Metrics]:
        (draw_key, key), count = jax.random.split(state.key), self.batch_steps

        def read(learner: OfflineLearner, index: Array) -> Minibatch:
            batch = state.logged.minibatch(index, getattr(self, "gamma", 1.0))
            return batch.normalised(learner.model.normaliser, jnp.ones(()))

        drawn = state.logged.uniform((count, self.minibatch_size), draw_key), jnp.zeros(count)
        decay = state.schedule(state.learner.updates)
        learner, values = gradient_steps(self.update, state.learner, drawn, read, count, decay)
        unmeasured = dict.fromkeys(per_cost("cost_rate", envs.spec.num_costs), True)
        metrics = Metrics(Tally.without_episodes(envs.spec, count), {**values}, blank={**unmeasured})
        return OfflineState(learner, state.logged, state.schedule, key), metrics

    def policy(self, state: OfflineState) -> Policy:
        return Policy(state.learner.model)

    def make_learner(self, spec: EnvSpec, key: PRNGKeyArray, *, critic: bool) -> OfflineLearner:
        # A logged action may lie on a bound, where the inverse of a squashed Gaussian is infinite.
        kind: dict[str, Any] = {"bounded_mean": True, "offline": True, "critic": critic}
        model = Model.make(
            spec, Architecture.of(self), **kind, normalise_observations=self.normalise_observations, key=key
        )
        return OfflineLearner(model, actor_optimiser(self).init(model.actor), None, jnp.int32(0))

    def fit_actor(
        self, learner: OfflineLearner, batch: Minibatch, weight: Float[Array, " row"] | float, decay: ArrayLike
    ) -> tuple[OfflineLearner, Values]:
        """One gradient step down −mean(weight·log π(a|s))."""

        def loss(actor: Actor) -> tuple[Scalar, Values]:
            distribution = actor(Inputs(batch.observation))
            total = -jnp.mean(weight * distribution.log_prob(as_sample(actor.actions, batch.action)))
            return total, {"actor_loss": total, "entropy": distribution.entropy().mean()}

        actor, opt_state, values = actor_optimiser(self, decay).step(loss, learner.model.actor, learner.opt_state)
        model = dataclasses.replace(learner.model, actor=actor.with_log_std_within(least=_LEAST_LOG_STD))
        return dataclasses.replace(learner, model=model, opt_state=opt_state), values
