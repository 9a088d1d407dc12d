"""What every off-policy algorithm does around its own update."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.off_policy.exploration import Exploration
from surefoot.algorithms.off_policy.learner import Budget, Learner, Targets
from surefoot.algorithms.off_policy.rounds import Round, checked, if_warm
from surefoot.algorithms.safe.limits import AbstractLimited, by_cost
from surefoot.algorithms.safe.multipliers import MultiplierSetting, PIDMultiplier, Prices
from surefoot.algorithms.schedule import Decay, Schedule
from surefoot.envs.envs import Envs
from surefoot.envs.goals import Goals, goal_refusal
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience import top_decile
from surefoot.experience.hindsight import Strategy, including_goals, relabel, rewards_on_arrival
from surefoot.experience.replay import Minibatch, Replay
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.experience.spending import Spending
from surefoot.experience.tally import Tally
from surefoot.experience.verdict import check_limits
from surefoot.maths.descent import Values, adam_init
from surefoot.maths.moments import Moments
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import blind
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import ActionCritic, QModel
from surefoot.settings import About

_PRICING_SHARE, _MOST_PRICING_STEPS = 0.02, 2000
"""Prices move once in this share of the steps so far, so that their gains do not depend on an episode's length."""

Noise = Float[Array, "2 row action"]
"""An update's standard normal draws: for the action at each successor, and for a fresh one at each observation."""
Read = Callable[[Array], Minibatch]
"""Gives one of a round's minibatches by its number, with raw observations."""


class OffPolicyState(eqx.Module):
    learner: Learner = eqx.field(metadata=trees.stored_as(""))
    replay: Replay
    stream: Stream = eqx.field(metadata=trees.stored_as(""))
    schedule: Schedule
    key: PRNGKeyArray


class AbstractOffPolicy(AbstractLimited):
    """Learn from the replay, then collect a little more for it. An algorithm supplies its networks and `update`."""

    gamma: words.Gamma = 0.99
    n_step: words.NStep = 1
    tau: words.Tau = 0.005
    learning_rate: words.LearningRate = 1e-3
    critic_learning_rate: words.CriticLearningRate = 1e-3
    schedule: Annotated[
        Decay | None,
        About("How learning rates fall to zero over the horizon. None is constant, or with a cost_limit linear."),
    ] = None

    batch_steps: words.BatchSteps = 64
    updates_per_step: words.UpdatesPerStep = 1.0
    minibatch_size: words.ReplayMinibatchSize = 256
    epochs: Annotated[int, About("Gradient steps on each minibatch that is drawn.", at_least=1, at_most=1000)] = 1
    warmup_steps: words.WarmupSteps = 5000
    random_warmup: words.RandomWarmup = True
    replay_size: words.ReplaySize = 1_000_000
    top_reward_share: words.TopRewardShare = 0.0
    top_return_share: words.TopReturnShare = 0.0
    hindsight: Annotated[
        Strategy | None, About("In a goal environment, where a replayed step's new goal comes from. None is off.")
    ] = None
    hindsight_ratio: Annotated[float, About("With hindsight, relabelled steps for each real one.", above=0)] = 4.0

    hidden_sizes: words.HiddenSizes = (128, 128)
    activation: words.HiddenActivation = "relu"
    encoder: words.Encoder = None
    normalise_observations: words.NormaliseObservations = True
    least_spread: Annotated[
        float | None,
        About("The least that normalising divides an observation by. None goes by its range.", at_least=0),
    ] = None

    multiplier: MultiplierSetting = PIDMultiplier()

    @abc.abstractmethod
    def init_model(self, spec: EnvSpec, form: Architecture, key: PRNGKeyArray) -> QModel: ...

    @abc.abstractmethod
    def init_own(self, model: QModel, key: PRNGKeyArray) -> PyTree:
        """Whatever the algorithm learns beside its model."""

    @abc.abstractmethod
    def targets_of(self, model: QModel) -> Targets:
        """The networks that have slow copies."""

    @abc.abstractmethod
    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        """One gradient step, on normalised observations. It is pure. `learner.updates` counts this one already."""

    @abc.abstractmethod
    def exploration(self, horizon: Scalar) -> Exploration: ...

    def __check_init__(self) -> None:
        if self.top_reward_share + self.top_return_share > 1:
            raise SettingError(
                "top_reward_share and top_return_share come to more than a whole minibatch. Lower one of them.",
                "top_return_share",
            )

    @property
    def inputs(self) -> dict[str, Any]:
        """How the model reads observations, as arguments of `QModel.make`."""
        return {name: getattr(self, name) for name in ("encoder", "normalise_observations", "least_spread")}

    @property
    def target_steps(self) -> int:
        """`n_step`, as it is in force."""
        return self.n_step

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        for leaf in spec.actions.leaves:
            if leaf.is_choice:
                return f"needs continuous actions, but the {leaf.name('action')} is {leaf}, a choice."
        return bounds_refusal(spec)

    def default_num_envs(self, spec: EnvSpec) -> int:
        return 1

    def prepare(self, envs: Envs) -> None:
        self.round(envs).check(self.warmup_steps, envs.planned_steps)
        if self.hindsight:
            if reason := goal_refusal(envs.spec.observations):
                raise SettingError(f"With hindsight={self.hindsight}, {type(self).__name__} {reason}", "hindsight")
            envs.goals()

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OffPolicyState:
        learner_key, env_key, key = jax.random.split(key, 3)
        sizes = {"size": self.replay_size, "copies": envs.num_envs, "block": self.round(envs).block}
        replay = Replay.blank(envs.spec, **sizes, hindsight=self.hindsight is not None)
        stream = Stream(envs.batch().reset(env_key), jnp.zeros((envs.num_envs, envs.spec.actions.size)))
        schedule = Schedule(jnp.float32(horizon), self.schedule or ("linear" if self.limits.costs else "constant"))
        return OffPolicyState(blind(self.init_learner(envs.spec, learner_key)), replay, stream, schedule, key)

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> Learner:
        model_key, cost_key, own_key = jax.random.split(key, 3)
        model = self.init_model(spec, Architecture(self.hidden_sizes, self.activation), model_key)
        cost_critic, budget = None, None
        if self.limits.costs:
            check_limits(self.limits.costs, spec.num_costs)
            cost_critic = ActionCritic(spec, model.form, spec.num_costs, encoder=self.encoder, key=cost_key)
            budget = Budget(
                Spending.unknown(spec.num_costs),
                Prices.start(self.multiplier, spec.num_costs),
                Moments.empty((spec.num_costs,)),
            )
        targets = dataclasses.replace(self.targets_of(model), cost_critic=cost_critic)
        moments = adam_init(model.actor), adam_init((model.critics, cost_critic))
        return Learner(model, cost_critic, targets, *moments, budget, self.init_own(model, own_key), jnp.int32(0))

    def step(self, envs: Envs, state: OffPolicyState) -> tuple[OffPolicyState, Metrics]:
        # Learning comes first, so that a step only reads its replay: the loop writes the new rows in between.
        learn_key, collect_key, _ = jax.random.split(state.key, 3)
        (warm, decay), goals, round_ = self.stage(state), self.goals(envs), self.round(envs)
        learner, values = self.learn(state.learner, state.replay, round_.minibatches, warm, decay, learn_key, goals)
        behaviour = self.exploration(state.schedule.horizon)
        collected = collect(envs.batch(), learner.model, state.stream, round_.block, collect_key, behaviour=behaviour)
        after, metrics = self.after_round(envs, state, learner, values, *collected)
        return dataclasses.replace(after, replay=state.replay.adding(collected[1])), metrics

    def stage(self, state: OffPolicyState) -> tuple[Array, Scalar]:
        """Whether the warm-up is over, and the schedule's factor."""
        steps = state.stream.env.total_steps
        return steps >= max(1, self.warmup_steps), state.schedule(steps)

    def goals(self, envs: Envs) -> Goals | None:
        return envs.goals() if self.hindsight else None

    def after_round(
        self, envs: Envs, state: OffPolicyState, learner: Learner, values: Values, stream: Stream, rollout: Rollout
    ) -> tuple[OffPolicyState, Metrics]:
        """The next state, but for its replay, from what was learned and what was collected."""
        (warm, decay), key = self.stage(state), jax.random.split(state.key, 3)[2]
        learner = self._having_seen(learner, rollout, self.goals(envs), decay)
        blank: dict[str, ArrayLike] = dict.fromkeys(values, ~warm)
        values = values | {"gradient_steps": learner.updates}
        if learner.budget:
            values |= by_cost(multiplier=learner.budget.prices.multipliers, aim=self.aims(learner.budget.spending))
        after = OffPolicyState(learner, state.replay, checked(stream, rollout, envs.spec), state.schedule, key)
        return after, Metrics(Tally.of(rollout.transition), {**values}, blank=blank, warming_up=~warm)

    def learn(
        self,
        learner: Learner,
        replay: Replay,
        minibatches: int,
        warm: ArrayLike,
        decay: ArrayLike,
        key: PRNGKeyArray,
        goals: Goals | None = None,
    ) -> tuple[Learner, Values]:
        """Update on that many minibatches, if `warm`; and the mean of what the updates report, or else zeros."""

        def learn() -> tuple[Learner, Values]:
            read, summary = self.draw(replay, minibatches, key, goals)
            after, values = self.learn_from(learner, read, minibatches, decay, key)
            return after, values | summary

        return if_warm(warm, learn, learner)

    def draw(self, replay: Replay, minibatches: int, key: PRNGKeyArray, goals: Goals | None) -> tuple[Read, Values]:
        """Choose the rows of that many minibatches; and what there is to log about the choice."""
        shape, draw_key = (minibatches, self.minibatch_size), jax.random.split(key)[0]
        picks, summary = top_decile.draw(
            replay, shape, by_reward=self.top_reward_share, by_return=self.top_return_share, key=draw_key
        )
        hindsight = None
        if self.hindsight and goals:
            share, own_key = self.hindsight_ratio / (self.hindsight_ratio + 1), jax.random.fold_in(key, 2)
            hindsight = relabel(
                replay, picks, goals, strategy=self.hindsight, share=share, n_step=self.target_steps, key=own_key
            )

        def read(index: Array) -> Minibatch:
            own, relabelled = jax.tree.map(lambda rows: rows[index], (picks, hindsight))
            if relabelled:
                return relabelled.minibatch(replay, own, goals, gamma=self.gamma)
            return replay.minibatch(own, gamma=self.gamma, n_step=self.target_steps)

        return read, summary

    def learn_from(
        self, learner: Learner, read: Read, minibatches: int, decay: ArrayLike, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        count, scales = minibatches * self.epochs, (learner.model.normaliser, learner.reward_unit)
        shape = count, 2, self.minibatch_size, learner.model.spec.actions.size
        noise = jax.random.normal(jax.random.split(key)[1], shape)

        def one(learner: Learner, i: Any) -> tuple[Learner, Values]:
            batch = read(i // self.epochs).normalised(*scales)
            return self.update(dataclasses.replace(learner, updates=learner.updates + 1), batch, noise[i], decay)

        # Targets start as exact copies, also of networks that `start_from` has put in since `init`.
        copied = learner.move_targets(actor=1.0, critics=1.0).targets
        learner = dataclasses.replace(learner, targets=trees.select(learner.updates == 0, copied, learner.targets))
        learner, values = jax.lax.scan(one, learner, jnp.arange(count))
        return learner, {name: column.mean() for name, column in values.items()}

    def policy(self, state: OffPolicyState) -> Policy:
        return Policy(state.learner.model, deterministic=not self.limits.costs, cost_limits=self.limits.costs)

    def round(self, envs: Envs) -> Round:
        return Round(self.batch_steps, envs.num_envs, self.updates_per_step)

    def _having_seen(self, learner: Learner, rollout: Rollout, goals: Goals | None, decay: Scalar) -> Learner:
        """Move the normaliser and the unit of reward; and the prices, if a learning policy has finished episodes."""
        old, seen = learner.model.normaliser, rollout.view.observation
        normaliser = including_goals(old, rollout, goals) if goals else old.including(seen, rollout.average)
        learner = dataclasses.replace(learner, model=dataclasses.replace(learner.model, normaliser=normaliser))
        learner = learner.including_rewards(rollout.transition.reward, rollout.average)
        if goals:  # Real goals may never have paid.
            learner = learner.including_rewards(rewards_on_arrival(rollout, goals), rollout.average)
        if learner.budget is None:
            return learner
        learner = learner.including_costs(rollout.transition.costs, rollout.average)
        budget = learner.budget
        assert budget
        spending = budget.spending.after(
            rollout, jnp.minimum(_PRICING_SHARE * budget.spending.steps, _MOST_PRICING_STEPS)
        )
        moved = budget.prices.after(self.multiplier, spending, self.aims(spending), self.limits.costs, decay)
        news = (spending.pending_steps == 0) & spending.known & (learner.updates > 0)
        return dataclasses.replace(
            learner, budget=Budget(spending, trees.select(news, moved, budget.prices), budget.costs)
        )


def bounds_refusal(spec: EnvSpec) -> str | None:
    """Why an actor that squashes its numbers cannot serve these actions, or None if it can."""
    for leaf in spec.actions.leaves:
        if not (leaf.is_choice or leaf.bounded.all()):
            return (
                f"needs actions with both bounds, but the {leaf.name('action')} is {leaf}. Give it finite bounds, or "
                "choose another method."
            )
    return None
