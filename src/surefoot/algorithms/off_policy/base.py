"""The settings of DQN, DDPG, TD3 and SAC, and how they sample minibatches and normalise observations and rewards."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.algorithms.off_policy.driver import OffPolicyState, Read, ReplayDriver
from surefoot.envs.envs import Envs
from surefoot.envs.goals import Goals, goal_refusal
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience.episode_cost import EpisodeCost
from surefoot.experience.hindsight import Strategy, including_goals, relabel, rewards_on_arrival
from surefoot.experience.replay import Minibatch, Picks, Replay
from surefoot.experience.rollout import Rollout
from surefoot.experience.verdict import check_limits
from surefoot.maths.descent import Values
from surefoot.maths.moments import Moments
from surefoot.networks.discrete import DiscreteCritic
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import ActionCritic, ActionStd, QModel
from surefoot.settings import About, Only, changed, part_from
from surefoot.updates.exploration import Exploration
from surefoot.updates.limits import Limits, by_cost
from surefoot.updates.multipliers import LagrangeState, MultiplierSetting, PIDMultiplier
from surefoot.updates.optimisers import actor_optimiser, critic_optimiser
from surefoot.updates.q_learning import CostState, Learner, Targets
from surefoot.updates.schedule import Decay

_PRICING_SHARE, _MOST_PRICING_STEPS = 0.02, 2000
"""Multipliers update once per this fraction of the steps so far, so their gains do not depend on episode length."""
_CRITIC_WARMUP_UPDATES, _SHORT_ROUND = 3000, 16

Noise = Float[Array, "2 row action"]
"""An update's standard normal noise: for the action at each next observation, and for a new one at each observation."""


class AbstractOffPolicy(Algorithm):
    """A subclass supplies `init_learner` and `update`. A `ReplayDriver` runs the steps around them."""

    lacks: ClassVar[Mapping[str, str]] = words.NO_MEMORY
    behaviour: ClassVar[type] = Exploration
    """How it acts while it trains, which is made from the settings of the same names."""

    gamma: words.Gamma = 0.99
    n_step: words.NStep = 1
    tau: words.Tau = 0.005
    optimiser: words.ActorOptimiser = "adam"
    learning_rate: words.LearningRate = 1e-3
    schedule: Annotated[
        Decay | None,
        About("How learning rates fall to zero over the horizon. None is constant, or with a cost_limit linear."),
        Only(
            "with a cost_limit, or to a learning rate that is a number",
            lambda settings: settings.cost_limit is not None or words.WITH_DECAY.holds(settings),
        ),
    ] = None

    batch_steps: words.BatchSteps = 64
    updates_per_step: words.UpdatesPerStep = 1.0
    minibatch_size: words.ReplayMinibatchSize = 256
    epochs: words.ReplayEpochs = 1
    warmup_steps: Annotated[
        int | None,
        About(
            "Steps before learning. None is five time limits, within 1,000 to 5,000; or 0 with data.",
            at_least=0,
            at_most=2**30,
        ),
    ] = None
    random_warmup: words.RandomWarmup = True
    replay_size: words.ReplaySize = None
    share_frames: words.ShareFrames = True
    prioritised: words.Prioritised = False
    priority_exponent: words.PriorityExponent = 0.6
    importance_exponent: words.ImportanceExponent = 0.4
    top_reward_share: words.TopRewardShare = 0.0
    top_return_share: words.TopReturnShare = 0.0
    hindsight: Annotated[
        Strategy | None, About("Hindsight experience replay's goal selection strategy. None is off.")
    ] = None
    hindsight_ratio: Annotated[
        float,
        About("Relabelled steps for each real one.", above=0),
        Only("with hindsight", lambda settings: settings.hindsight),
    ] = 4.0
    relative_goals: Annotated[
        bool | None, About("Networks see the desired goal minus the achieved one. None is on with hindsight.")
    ] = None

    hidden_sizes: words.HiddenSizes = (128, 128)
    activation: words.HiddenActivation = "relu"
    encoder: words.Encoder = None
    actor_network: words.ActorNetwork = None
    normalise_observations: words.NormaliseObservations = True
    least_spread: Annotated[
        float | None,
        About("The minimum standard deviation for normalising observations. None uses their range.", at_least=0),
        Only("with normalise_observations", lambda settings: settings.normalise_observations),
    ] = None

    cost_limit: words.CostLimit | None = None
    headroom: words.Headroom = None
    verdict_episodes: words.VerdictEpisodes = None
    multiplier: Annotated[MultiplierSetting, words.WITH_COST_LIMIT] = PIDMultiplier()

    @abc.abstractmethod
    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> Learner: ...

    @abc.abstractmethod
    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        """One gradient step, on normalised observations. It is pure. `learner.updates` counts this one already."""

    def __check_init__(self) -> None:
        self.limits.check()
        self.replay_driver.sampling.check()

    @property
    def limits(self) -> Limits:
        return part_from(self, Limits)

    @property
    def replay_driver(self) -> ReplayDriver:
        decay = self.schedule or ("linear" if self.limits.costs else "constant")
        return ReplayDriver(self, decay, self.epochs, self.hindsight is not None)

    @property
    def has_short_steps(self) -> bool:
        return self.batch_steps <= _SHORT_ROUND

    @property
    def target_steps(self) -> int:
        """The n of n-step returns, with any default resolved."""
        return self.n_step or (1 if self.hindsight else 3)

    @property
    def input_scaling(self) -> dict[str, Any]:
        """The arguments with which a model makes its normaliser."""
        relative_goals = bool(self.hindsight) if self.relative_goals is None else self.relative_goals
        scaling = {"normalise_observations": self.normalise_observations, "least_spread": self.least_spread}
        return scaling | {"relative_goals": relative_goals}

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        for leaf in spec.actions.leaves:
            if leaf.is_discrete:
                return f"needs continuous actions, but the {leaf.name('action')} is {leaf}, which is discrete."
        return bounds_refusal(spec)

    def default_num_envs(self, spec: EnvSpec) -> int:
        return 1

    @property
    def takes_data(self) -> bool:
        return True

    def with_defaults_for(self, spec: EnvSpec) -> Self:
        return changed(self, random_warmup=False) if spec.starts_from_controller else self

    def with_data(self, state: OffPolicyState) -> OffPolicyState:
        assert state.logged
        rows, average = state.logged.rows, state.logged.average
        learner = state.logged.normalising(state.learner).including_rewards(rows.reward, average)
        return dataclasses.replace(
            state, learner=learner.including_costs(rows.costs, average) if learner.budget else learner
        )

    def critic_warmup_steps(self, spec: EnvSpec) -> int:
        return self.replay_driver.warmup_steps(spec) + math.ceil(_CRITIC_WARMUP_UPDATES / self.updates_per_step)

    def prepare(self, envs: Envs) -> None:
        self.replay_driver.prepare(envs)
        if self.hindsight:
            if reason := goal_refusal(envs.spec.observations):
                raise SettingError(f"With hindsight={self.hindsight}, {type(self).__name__} {reason}", "hindsight")
            envs.goals()

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OffPolicyState:
        return self.replay_driver.init(envs, horizon, key)

    def step(self, envs: Envs, state: OffPolicyState) -> tuple[OffPolicyState, Metrics]:
        return self.replay_driver.step(envs, state)

    def policy(self, state: OffPolicyState) -> Policy:
        return Policy(state.learner.model, deterministic=not self.limits.costs, cost_limits=self.limits.costs)

    def make_model(self, spec: EnvSpec, std: ActionStd | None, key: PRNGKeyArray, **critics: Any) -> QModel:
        """`critics` are the arguments of `QModel.make` that say which critics it has."""
        return QModel.make(spec, Architecture.of(self), std, **critics, **self.input_scaling, key=key)

    def make_learner(
        self, spec: EnvSpec, model: QModel, targets: Targets, key: PRNGKeyArray, extra_state: PyTree = None
    ) -> Learner:
        """The initial learner. With cost limits it also has a cost critic and Lagrange multipliers."""
        optimisers, budget = (actor_optimiser(self), critic_optimiser(self)), self.initial_budget(spec)
        critic = DiscreteCritic if model.is_discrete else ActionCritic
        cost_critic = critic(spec, Architecture.of(self), spec.num_costs, key=key) if budget else None
        return Learner.start(
            model, targets, optimisers, extra_state=extra_state, cost_critic=cost_critic, budget=budget
        )

    def initial_budget(self, spec: EnvSpec) -> CostState | None:
        if not self.limits.costs:
            return None
        check_limits(self.limits.costs, count := spec.num_costs)
        return CostState(
            EpisodeCost.unknown(count), LagrangeState.start(self.multiplier, count), Moments.empty((count,))
        )

    def reader(self, replay: Replay, picks: Picks, key: PRNGKeyArray, goals: Goals | None) -> Read:
        hindsight = None
        if self.hindsight and goals:
            share = self.hindsight_ratio / (self.hindsight_ratio + 1)
            hindsight = relabel(
                replay, picks, goals, strategy=self.hindsight, share=share, n_step=self.target_steps, key=key
            )

        def read(index: Array) -> Minibatch:
            own, relabelled = jax.tree.map(lambda rows: rows[index], (picks, hindsight))
            if relabelled:
                return relabelled.minibatch(replay, own, goals, gamma=self.gamma)
            return replay.minibatch(own, gamma=self.gamma, n_step=self.target_steps)

        return read

    def normalise(self, learner: Learner, batch: Minibatch) -> Minibatch:
        return batch.normalised(learner.model.normaliser, learner.reward_unit)

    def observe(self, learner: Learner, rollout: Rollout, goals: Goals | None, decay: Scalar) -> tuple[Learner, Values]:
        """Update the normaliser and reward scale; and the Lagrange multipliers, as episodes end after warm-up."""
        old, seen = learner.model.normaliser, rollout.view.observation
        normaliser = including_goals(old, rollout, goals) if goals else old.including(seen, rollout.average)
        learner = dataclasses.replace(learner, model=dataclasses.replace(learner.model, normaliser=normaliser))
        learner = learner.including_rewards(rollout.transition.reward, rollout.average)
        if goals:  # The real goals may never have been rewarded.
            learner = learner.including_rewards(rewards_on_arrival(rollout, goals), rollout.average)
        if learner.budget is None:
            return learner, {}
        learner = learner.including_costs(rollout.transition.costs, rollout.average)
        budget = learner.budget
        assert budget
        pooled_steps = jnp.minimum(_PRICING_SHARE * budget.episode_cost.steps, _MOST_PRICING_STEPS)
        episode_cost = budget.episode_cost.after(rollout, pooled_steps)
        aims = self.limits.aims(episode_cost)
        moved = budget.lagrange.after(self.multiplier, episode_cost, aims, self.limits.costs, decay)
        due = (episode_cost.pending_steps == 0) & episode_cost.known & (learner.updates > 0)
        budget = CostState(episode_cost, trees.select(due, moved, budget.lagrange), budget.costs)
        return dataclasses.replace(learner, budget=budget), by_cost(multiplier=budget.lagrange.multipliers, aim=aims)


def bounds_refusal(spec: EnvSpec) -> str | None:
    """Why a tanh-squashed actor cannot serve these actions, or None if it can."""
    for leaf in spec.actions.leaves:
        if not (leaf.is_discrete or leaf.bounded.all()):
            return (
                f"needs actions with both bounds, but the {leaf.name('action')} is {leaf}. Give it finite bounds, or "
                "choose another method."
            )
    return None
