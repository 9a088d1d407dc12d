"""The settings of every on-policy algorithm, and the first and last steps of its update."""

import abc
import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.algorithms.on_policy.driver import Driver, OnPolicyState, RolloutDriver, room_to_finish
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Source
from surefoot.envs.team import team_of
from surefoot.errors import SettingError
from surefoot.experience.by_agent import for_each_agent, for_own_rewards, for_team_signals
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.experience.score import per_cost
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.maths.side_by_side import side_by_side
from surefoot.networks.actor import Actor
from surefoot.networks.encoders import has_large_images
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.networks.on_policy_team import OnPolicyTeamModel
from surefoot.networks.policy import Policy
from surefoot.settings import About, Only, changed, part_from, settings_of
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
_WITH_TEAMS = Only("to a team, which takes no estimator", lambda settings: not getattr(settings, "estimator", None))
TeamReward = Annotated[words.AgentReward, _WITH_TEAMS]
LongGamma = Annotated[
    float | None,
    About(
        "The discount factor. None is 0.995; or for several agents 1 − 1/time limit, from 0.95 to 0.995.",
        at_least=0,
        at_most=1,
    ),
]
_LONG_GAMMA, _SHORT_GAMMA = 0.995, 0.95
_TEAM_SETTINGS = ("central_critic", "sharing", "reward")


class AbstractOnPolicy(Algorithm):
    """A subclass supplies `init_learner` and `update`, and restates the settings whose defaults it changes."""

    takes_teams: ClassVar[bool] = True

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

    central_critic: Annotated[
        bool,
        About("In a team, critics see the global state or every agent (MAPPO), and not their own agent alone (IPPO)."),
        words.WITH_CRITIC,
        _WITH_TEAMS,
    ] = True
    sharing: Annotated[words.ActorSharing, _WITH_TEAMS] = "trunk"
    reward: TeamReward = "own"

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

    @property
    def reads_team_state(self) -> bool:
        return self.critic and self.central_critic

    @property
    def discount(self) -> float:
        return _LONG_GAMMA if self.gamma is None else self.gamma

    def with_defaults_for(self, spec: EnvSpec) -> Self:
        if self.gamma is not None or len(spec.agents) < 2:
            return changed(self, gamma=self.discount)
        # Values that reach far past the time limit are mostly the critic's own guess, which drowns each agent's part.
        return changed(self, gamma=min(max(1 - 1 / spec.assumed_episode_steps, _SHORT_GAMMA), _LONG_GAMMA))

    def critic_warmup_steps(self, spec: EnvSpec) -> int:
        return max(10 * self.batch_steps, 10_000) if self.critic else 0

    def prepare(self, envs: Envs) -> None:
        if envs.spec.agents and self.share_encoder:
            raise SettingError("A team's critics have encoders of their own. Leave share_encoder out.", "share_encoder")
        for name in () if envs.spec.agents else _TEAM_SETTINGS:
            if getattr(self, name) != settings_of(type(self))[name].default:
                raise SettingError(f"{name} applies only to a team, and this is a single agent. Leave it out.", name)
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

    def make_model(self, spec: EnvSpec, key: PRNGKeyArray) -> Any:
        common = {name: getattr(self, name) for name in ("critic", "normalise_observations", "initial_std")}
        if spec.agents:
            common |= {"sharing": self.sharing, "central": self.central_critic, "state_size": spec.state_size}
            return OnPolicyTeamModel.make(spec, Architecture.of(self), **common, key=key)
        convolves = self.encoder is None and has_large_images(spec.observations)
        common["share_encoder"] = convolves if self.share_encoder is None else self.share_encoder
        return Model.make(spec, Architecture.of(self), **common, key=key)

    def make_learner(self, envs: Envs, init_opt_state: Callable[[Actor], PyTree], key: PRNGKeyArray) -> Learner:
        model = self.make_model(envs.spec, key)
        critic_state = None if model.critic is None else self.critic_fit.init(model.critic, envs.num_envs)
        return Learner(model, init_opt_state(model.actor), critic_state)

    def estimate_advantages(self, learner: Learner, rollout: Rollout, penalty: Array | None = None) -> AdvantageBatch:
        """GAE, by the critic as it was before this batch: fitted first, it would absorb the advantages.

        Any `penalty` is taken off each step's reward.
        """
        model, spec = learner.model, learner.model.spec
        acted = for_own_rewards(spec, rollout)
        paid = acted if self.reward == "own" else for_team_signals(spec, rollout)
        reward = paid.transition.reward - (0.0 if penalty is None else for_each_agent(spec, penalty))
        samples = Samples.of(acted, model.normaliser, self.sequence_length)
        found = estimate(
            model.critic, learner.critic_state, model.for_critic, paid, reward, self.discount, self.advantage_lambda
        )
        advantage, standardise = (
            samples.arrange(found.advantage),
            partial(Average.standardise, centre=self.centres_advantages),
        )
        if spec.agents and self.reward == "own":  # Unlike agents may be paid on unlike scales.
            each = [standardise(samples.average.part(span), advantage[..., span]) for span in team_of(spec).spans]
            return AdvantageBatch(rollout, samples, (found,), jnp.concatenate(each, axis=-1))
        return AdvantageBatch(rollout, samples, (found,), standardise(samples.average, advantage))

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
