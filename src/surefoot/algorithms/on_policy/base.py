"""What every on-policy algorithm does around its own way of improving the actor."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.algorithms.on_policy.critics import CriticFit, CriticState, estimate
from surefoot.algorithms.schedule import Schedule
from surefoot.envs.envs import Envs
from surefoot.errors import SettingError
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.experience.samples import Samples
from surefoot.experience.tally import Tally
from surefoot.maths.descent import Values
from surefoot.maths.side_by_side import First, Second, side_by_side
from surefoot.networks.actor import Actor
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import blind
from surefoot.networks.policy import Policy
from surefoot.settings import About

_ASSUMED_EPISODE_STEPS = 1000
_WORTH_A_CORE = 8192


class Learner(eqx.Module):
    """What an update changes."""

    model: Model = eqx.field(metadata=trees.stored_as(""))
    actor_optimiser: PyTree
    critic_state: CriticState | None

    def primed(self, rollout: Rollout) -> Self:
        """If this is the first rollout, with a normaliser that knows its scales."""
        normaliser = self.model.normaliser
        normaliser = normaliser.primed(normaliser.including(rollout.view.observation, rollout.average))
        return dataclasses.replace(self, model=dataclasses.replace(self.model, normaliser=normaliser))


class OnPolicyState(eqx.Module):
    learner: Learner = eqx.field(metadata=trees.stored_as(""))
    stream: Stream = eqx.field(metadata=trees.stored_as(""))
    schedule: Schedule
    key: PRNGKeyArray


class AbstractOnPolicy(Algorithm):
    """Collect a batch, estimate its advantages, improve the actor and refit the critic. An algorithm supplies
    `improve`, and restates the settings whose defaults it changes."""

    gamma: words.Gamma = 0.99
    gae_lambda: words.GaeLambda = 0.95
    batch_steps: words.BatchSteps = 2048
    whole_episodes: Annotated[bool, About("After batch_steps, each copy plays on to the end of its episode.")] = False
    entropy_weight: words.EntropyWeight = 0.0
    schedule: words.ScheduleDecay = "constant"

    hidden_sizes: words.HiddenSizes = (64, 64)
    activation: words.HiddenActivation = "tanh"
    encoder: words.Encoder = None
    initial_std: words.InitialStd = 1.0
    recurrent: Annotated[bool, About("Give the actor and the critic each a GRU.")] = False
    memory_size: words.MemorySize = 64
    sequence_length: Annotated[int, About("With recurrent, how many steps a gradient reaches back.", at_least=1)] = 32
    normalise_observations: words.NormaliseObservations = True
    normalise_rewards: Annotated[bool, About("Fit the critic at unit scale, whatever the rewards' scale.")] = True

    critic: Annotated[
        bool, About("Without one, advantages are the returns of whole episodes, and gae_lambda is not read.")
    ] = True
    critic_optimiser: Annotated[
        Literal["adam", "lbfgs"],
        About("L-BFGS takes critic_epochs whole-batch iterations, with no rate, minibatches or gradient clipping."),
    ] = "adam"
    critic_learning_rate: words.CriticLearningRate = 1e-3
    critic_epochs: words.CriticEpochs = 10
    critic_penalty: Annotated[float, About("The weight of an L2 penalty on the critic.", at_least=0)] = 0.0
    value_loss: words.ValueLoss = "plain"
    value_clip: Annotated[float, About("With value_loss=clipped, how far a normalised value may move.", above=0)] = 0.2
    minibatch_size: words.MinibatchSize = 128
    max_gradient_norm: words.MaxGradientNorm = None

    @abc.abstractmethod
    def init_optimiser(self, actor: Actor) -> PyTree:
        """Whatever `improve` carries from one update to the next."""

    def improve(
        self, actor: Actor, optimiser: PyTree, samples: Samples, advantage: jax.Array, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        """A better actor, from standardised advantages. `decay` is the schedule's factor."""
        raise NotImplementedError(f"{type(self).__name__} must supply `improve`, or an `update` that needs none.")

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OnPolicyState:
        model_key, env_key, key = jax.random.split(key, 3)
        learner = blind(self.init_learner(envs, model_key))
        stream = Stream.start(envs.batch(), learner.model, env_key)
        return OnPolicyState(learner, stream, Schedule(jnp.float32(horizon), self.schedule), key)

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> Learner:
        model = Model.make(
            envs.spec,
            Architecture(self.hidden_sizes, self.activation, self.memory_size if self.recurrent else 0),
            encoder=self.encoder,
            critic=self.critic,
            normalise_observations=self.normalise_observations,
            initial_std=self.initial_std,
            key=key,
        )
        critic_state = None if model.critic is None else self.critic_fit.init(model.critic, envs.num_envs)
        return Learner(model, self.init_optimiser(model.actor), critic_state)

    def step(self, envs: Envs, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]:
        return self.learn(state, *self.collect(envs, state))

    def collect(self, envs: Envs, state: OnPolicyState) -> tuple[Stream, Rollout]:
        (steps, room), key = self.rollout_steps(envs), jax.random.split(state.key, 3)[0]
        return collect(envs.batch(), state.learner.model, state.stream, steps, key, finish_within=room)

    def learn(self, state: OnPolicyState, stream: Stream, rollout: Rollout) -> tuple[OnPolicyState, Metrics]:
        """The rest of a step, from what `collect` gave."""
        _, update_key, key = jax.random.split(state.key, 3)
        decay = state.schedule(state.stream.env.total_steps)
        learner, values = self.update(state.learner.primed(rollout), rollout, decay=decay, key=update_key)
        return OnPolicyState(learner, stream, state.schedule, key), Metrics(Tally.of(rollout.transition), {**values})

    def update(
        self, learner: Learner, rollout: Rollout, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        """Learn from a rollout of `learner.model`. It is pure, and touches no environment."""
        actor_key, critic_key = jax.random.split(key)
        model, reward = learner.model, rollout.transition.reward
        samples = Samples.of(rollout, model.normaliser, self.sequence_length)
        # Advantages come from the critic as it was before this batch: fitted first, it would absorb them.
        found = estimate(
            model.critic, learner.critic_state, model.normaliser, rollout, reward, self.gamma, self.advantage_lambda
        )
        advantage = samples.average.standardise(samples.arrange(found.advantage), centre=self.centres_advantages)
        (actor, optimiser, values), (critic, critic_state, critic_values) = self.both(
            lambda: self.improve(model.actor, learner.actor_optimiser, samples, advantage, decay, actor_key),
            lambda: self.critic_fit(model.critic, learner.critic_state, samples, found, decay, critic_key),
        )
        # The normaliser moves last, so that the update saw each observation as the collection did.
        normaliser = model.normaliser.including(rollout.view.observation, rollout.average)
        model = dataclasses.replace(model, normaliser=normaliser, actor=actor, critic=critic)
        return Learner(model, optimiser, critic_state), values | critic_values

    def policy(self, state: OnPolicyState) -> Policy:
        return Policy(state.learner.model)

    def both(self, actor_job: Callable[[], First], critic_job: Callable[[], Second]) -> tuple[First, Second]:
        """Do two jobs on a core each, where the critic's is long enough to pay for that."""
        if self.critic and self.critic_epochs * self.batch_steps >= _WORTH_A_CORE:
            return side_by_side(actor_job, critic_job)
        return actor_job(), critic_job()

    @property
    def advantage_lambda(self) -> float:
        return self.gae_lambda if self.critic else 1.0

    @property
    def centres_advantages(self) -> bool:
        """Not where a batch is one episode: its mean advantage is the only word on how well that episode went."""
        return True

    @property
    def critic_fit(self) -> CriticFit:
        return CriticFit(
            optimiser=self.critic_optimiser,
            rate=self.critic_learning_rate,
            epochs=self.critic_epochs,
            minibatch_size=self.minibatch_size,
            max_norm=self.max_gradient_norm,
            loss=self.value_loss,
            clip=self.value_clip,
            penalty=self.critic_penalty,
            normalise=self.normalise_rewards,
        )

    def rollout_steps(self, envs: Envs) -> tuple[int, int]:
        """The steps that each copy takes in an update, and the most that it may add to finish its episode."""
        steps = math.ceil(self.batch_steps / envs.num_envs)
        return steps, room_to_finish(envs) if self.whole_episodes or not self.critic else 0


def room_to_finish(envs: Envs) -> int:
    """The steps to set aside for playing an episode to its end. A longer one is cut, and goes on next time."""
    if not envs.can_pause and envs.num_envs > 1:
        raise SettingError(
            "Whole episodes (also used by critic=False and episodic=True) need copies that can wait for one another, "
            "which those of a vector environment cannot. Pass an id, a class or a factory of single environments.",
            "whole_episodes",
        )
    return envs.spec.max_episode_steps or _ASSUMED_EPISODE_STEPS
