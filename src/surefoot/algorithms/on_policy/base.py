"""The settings of every on-policy algorithm, and the first and last steps of its update."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.algorithms.on_policy.driver import Driver, OnPolicyState, RolloutDriver, room_to_finish
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Source
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.experience.score import per_cost
from surefoot.maths.descent import Values
from surefoot.maths.side_by_side import side_by_side
from surefoot.networks.actor import Actor
from surefoot.networks.encoders import has_large_images
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.settings import About, Only, part_from
from surefoot.updates.critics import CriticFit, estimate
from surefoot.updates.limits import Limits
from surefoot.updates.optimisers import critic_optimiser
from surefoot.updates.policy_gradient import ActorStep, AdvantageBatch, CostCritic, Learner

AnyLearner = TypeVar("AnyLearner", bound=Learner)
_WORTH_A_CORE = 8192


def _critic_descends(settings: Any) -> bool:
    return settings.critic and settings.critic_optimiser != "lbfgs"


MinibatchSize = Annotated[
    words.MinibatchSize,
    Only(
        "to PPO's actor, and to a critic without L-BFGS",
        lambda settings: _critic_descends(settings) or hasattr(settings, "epochs"),
    ),
]
MaxGradientNorm = Annotated[
    words.MaxGradientNorm,
    Only(
        "to an actor with an optimiser, and to a critic without L-BFGS",
        lambda settings: _critic_descends(settings) or hasattr(settings, "optimiser"),
    ),
]


class AbstractOnPolicy(Algorithm):
    """A subclass supplies `init_learner` and `update`, and restates the settings whose defaults it changes."""

    gamma: words.Gamma = 0.99
    gae_lambda: words.GaeLambda = 0.95
    batch_steps: words.BatchSteps = 2048
    whole_episodes: Annotated[bool, About("After batch_steps, each environment finishes its episode.")] = False
    entropy_weight: words.EntropyWeight = 0.0
    schedule: words.ScheduleDecay = "constant"

    hidden_sizes: words.HiddenSizes = (64, 64)
    activation: words.HiddenActivation = "tanh"
    encoder: words.Encoder = None
    actor_network: words.ActorNetwork = None
    initial_std: words.InitialStd = 1.0
    recurrent: Annotated[bool, About("Give the actor and the critic each a GRU.")] = False
    memory_size: words.MemorySize = 64
    sequence_length: Annotated[int, About("Steps of backpropagation through time.", at_least=1), words.WITH_MEMORY] = 32
    normalise_observations: words.NormaliseObservations = True

    critic: Annotated[bool, About("Use a critic. Without one, advantages are the returns of whole episodes.")] = True
    critic_hidden_sizes: words.CriticHiddenSizes = None
    critic_network: words.CriticNetwork = None
    share_encoder: Annotated[
        bool | None,
        About("The critic reads the actor's encoder. None is on for the built-in encoder of large images."),
        words.WITH_CRITIC,
    ] = None
    normalise_rewards: Annotated[
        bool, About("Fit the critic at unit scale, whatever the rewards' scale."), words.WITH_CRITIC
    ] = True
    critic_optimiser: Literal["lbfgs"] | words.CriticOptimiser = "adam"
    critic_learning_rate: words.CriticLearningRate = 1e-3
    critic_epochs: words.CriticEpochs = 10
    critic_penalty: Annotated[
        float, About("The weight of an L2 penalty on the critic.", at_least=0), words.WITH_CRITIC
    ] = 0.0
    value_loss: Annotated[Literal["plain", "huber", "clipped"], About("The critic's loss."), words.WITH_CRITIC] = (
        "plain"
    )
    value_clip: Annotated[
        float,
        About("The clip range of the value loss, in normalised units.", above=0),
        Only("with value_loss='clipped'", lambda settings: settings.value_loss == "clipped"),
    ] = 0.2
    minibatch_size: MinibatchSize = 128
    max_gradient_norm: MaxGradientNorm = None

    @abc.abstractmethod
    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> Learner: ...

    @abc.abstractmethod
    def update(self, learner: Any, batch: Any, /, *, decay: Any = 1.0, key: PRNGKeyArray) -> tuple[Learner, Values]:
        """Learn from what `learner.model` collected, without stepping the real environment. `decay` scales rates."""

    def __check_init__(self) -> None:
        self.limits.check()

    @property
    def limits(self) -> Limits:
        return part_from(self, Limits)

    @property
    def driver(self) -> Driver:
        """The driver that collects rollouts and calls `update`."""
        return RolloutDriver(self)

    @property
    def rollout_driver(self) -> RolloutDriver | None:
        return self.driver.splittable

    def prepare(self, envs: Envs) -> None:
        self.driver.prepare(envs)

    def stays_compiled(self, source: Source) -> bool:
        return self.driver.stays_compiled(source)

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OnPolicyState:
        return self.driver.init(envs, horizon, key)

    def step(self, envs: Envs, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]:
        return self.driver.step(envs, state)

    def policy(self, state: OnPolicyState) -> Policy:
        return Policy(state.learner.model, deterministic=not self.limits.costs, cost_limits=self.limits.costs)

    def default_num_envs(self, spec: EnvSpec) -> int:
        """With cost limits, few enough that episodes finish in every batch: a stale cost makes training overshoot."""
        return max(1, min(16, self.batch_steps // (spec.max_episode_steps or 1))) if self.limits.costs else 16

    def rollout_steps(self, envs: Envs) -> tuple[int, int]:
        """The steps that each environment takes in an update, and the most that it may add to finish its episode."""
        steps = math.ceil(self.batch_steps / envs.num_envs)
        return steps, room_to_finish(envs) if self.whole_episodes or not self.critic else 0

    def make_learner(self, envs: Envs, init_opt_state: Callable[[Actor], PyTree], key: PRNGKeyArray) -> Learner:
        convolves = self.encoder is None and has_large_images(envs.spec.observations)
        model = Model.make(
            envs.spec,
            Architecture.of(self),
            critic=self.critic,
            normalise_observations=self.normalise_observations,
            initial_std=self.initial_std,
            share_encoder=convolves if self.share_encoder is None else self.share_encoder,
            key=key,
        )
        critic_state = None if model.critic is None else self.critic_fit.init(model.critic, envs.num_envs)
        return Learner(model, init_opt_state(model.actor), critic_state)

    def estimate_advantages(self, learner: Learner, rollout: Rollout, reward: Array | None = None) -> AdvantageBatch:
        """GAE, by the critic as it was before this batch: fitted first, it would absorb the advantages."""
        model, reward = learner.model, rollout.transition.reward if reward is None else reward
        samples = Samples.of(rollout, model.normaliser, self.sequence_length)
        found = estimate(
            model.critic, learner.critic_state, model.for_critic, rollout, reward, self.gamma, self.advantage_lambda
        )
        advantage = samples.average.standardise(samples.arrange(found.advantage), centre=self.centres_advantages)
        return AdvantageBatch(rollout, samples, (found,), advantage)

    def step_actor_and_critics(
        self,
        learner: AnyLearner,
        batch: AdvantageBatch,
        step_actor: Callable[[], ActorStep],
        decay: Any,
        key: PRNGKeyArray,
    ) -> tuple[AnyLearner, Values]:
        """Take the actor's step and fit the critics to the batch, on a core each if the fit is long enough."""
        model, critics = learner.model, (CostCritic(learner.model.critic, learner.critic_state), *learner.cost_critics)

        def fit_critics() -> list[Any]:
            pairs = zip(critics, batch.estimates, strict=True)
            return [self.critic_fit(each.critic, each.state, batch.samples, found, decay, key) for each, found in pairs]

        is_long = self.critic and self.critic_epochs * self.batch_steps >= _WORTH_A_CORE
        stepped, fits = side_by_side(step_actor, fit_critics) if is_long else (step_actor(), fit_critics())
        (actor, opt_state, values), ((critic, critic_state, critic_values), *cost_fits) = stepped, fits
        for name, (_, _, cost_values) in zip(per_cost("cost", len(cost_fits)), cost_fits, strict=True):
            critic_values |= {f"{name}_{column}": value for column, value in cost_values.items()}
        # The normaliser is updated last, so that the update normalises observations as the collection did.
        normaliser = model.normaliser.including(batch.rollout.view.observation, batch.rollout.average)
        after = dataclasses.replace(
            learner,
            model=dataclasses.replace(model, normaliser=normaliser, actor=actor, critic=critic),
            opt_state=opt_state,
            critic_state=critic_state,
            cost_critics=tuple(CostCritic(*fit[:2]) for fit in cost_fits),
        )
        return after, values | critic_values

    @property
    def advantage_lambda(self) -> float:
        return self.gae_lambda if self.critic else 1.0

    @property
    def centres_advantages(self) -> bool:
        """Whether to subtract the mean advantage. Not for a one-episode batch, where that mean is the signal."""
        return True

    @property
    def critic_fit(self) -> CriticFit:
        return CriticFit(
            critic_optimiser(self),
            epochs=self.critic_epochs,
            minibatch_size=self.minibatch_size,
            loss=self.value_loss,
            clip=self.value_clip,
            penalty=self.critic_penalty,
            normalise=self.normalise_rewards,
        )
