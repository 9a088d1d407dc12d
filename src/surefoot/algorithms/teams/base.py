"""What MADDPG and MATD3 share: decentralised actors, and centralised critics that see every agent."""

import abc
import dataclasses
from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Annotated, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.algorithms.off_policy.base import bounds_refusal
from surefoot.algorithms.off_policy.driver import OffPolicyState, Read, ReplayDriver
from surefoot.envs.batch import Transition
from surefoot.envs.envs import Envs
from surefoot.envs.goals import Goals
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.team import team_of
from surefoot.experience.replay import Picks, Replay, Step
from surefoot.experience.rollout import Rollout
from surefoot.maths.average import Average
from surefoot.maths.bounded import AbstractBounded, Action
from surefoot.maths.descent import Values
from surefoot.maths.moments import Moments
from surefoot.networks.central_critic import CentralCritic
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import ActionStd
from surefoot.networks.team import ByGroup, TeamActor, TeamModel, presence, split_action
from surefoot.settings import About
from surefoot.updates.exploration import Exploration
from surefoot.updates.gradient_steps import td_errors
from surefoot.updates.optimisers import actor_optimiser, critic_optimiser

Critics = tuple[CentralCritic, ...]
"""A stack with a critic for each agent; two stacks in MATD3. A loop goes through one, so it is compiled only once."""


class JointBatch(eqx.Module):
    """Steps of the whole team, with normalised observations."""

    observation: ByGroup
    action: Action
    acted: Bool[Array, "row agent"]
    reward: Float[Array, "row agent"]
    successor: ByGroup
    remains: Bool[Array, "row agent"]
    """Which agents are present at the next observation, or were only truncated there."""
    counts: Bool[Array, "row agent"]
    """Which agents' critics learn from the row."""
    continues: Bool[Array, "row agent"]
    """Which agents' critics bootstrap."""
    weight: Float[Array, " row"] | None = None
    """With prioritised replay, each row's importance weight."""


class CentralLearner(eqx.Module):
    model: TeamModel = eqx.field(metadata=trees.stored_as(""))
    critics: Critics
    target_actor: TeamActor
    target_critics: Critics
    actor_opt_state: PyTree = eqx.field(metadata=trees.stored_as("actor_moments"))
    critic_opt_state: PyTree = eqx.field(metadata=trees.stored_as("critic_moments"))
    rewards: Moments
    """Running reward statistics. Each agent's critics predict in units of its rewards' root mean square."""
    updates: Int[Array, ""]

    def including_rewards(self, rewards: Float[Array, "*batch agent"], average: Average) -> "CentralLearner":
        """Update the reward scales, and rescale the critics so that their values in reward units are unchanged."""
        moments = self.rewards.including(rewards, average)
        factors = jnp.where(self.updates > 0, self.rewards.conversion_to(moments), 1.0)
        critics, targets = (
            tuple(jax.vmap(CentralCritic.times)(stack, factors) for stack in each)
            for each in (self.critics, self.target_critics)
        )
        return dataclasses.replace(self, critics=critics, target_critics=targets, rewards=moments)

    def with_targets_copied(self) -> "CentralLearner":
        return self.move_targets(1.0)

    def move_targets(self, tau: ArrayLike) -> "CentralLearner":
        actor, critics = optax.incremental_update(
            (self.model.actor, self.critics), (self.target_actor, self.target_critics), tau
        )
        return dataclasses.replace(self, target_actor=actor, target_critics=critics)


class AbstractTeam(Algorithm):
    """All agents update at once on the same minibatch, so their order does not matter and each target moves once."""

    for_teams: ClassVar[bool] = True
    lacks: ClassVar[Mapping[str, str]] = words.NO_MEMORY_OR_LIMIT
    behaviour: ClassVar[type] = Exploration
    num_critics: ClassVar[int]

    gamma: words.Gamma = 0.95
    tau: words.Tau = 0.01
    optimiser: words.ActorOptimiser = "adam"
    learning_rate: words.LearningRate = 1e-3
    critic_optimiser: words.CriticOptimiser = "adam"
    critic_learning_rate: words.CriticLearningRate = 1e-3
    schedule: words.ScheduleDecay = "constant"

    batch_steps: words.BatchSteps = 400
    updates_per_step: words.UpdatesPerStep = 0.125
    minibatch_size: words.ReplayMinibatchSize = 256
    epochs: words.ReplayEpochs = 1
    replay_size: words.ReplaySize = None
    share_frames: words.ShareFrames = True
    prioritised: words.Prioritised = False
    priority_exponent: words.PriorityExponent = 0.6
    importance_exponent: words.ImportanceExponent = 0.4
    top_reward_share: words.TopRewardShare = 0.0
    top_return_share: words.TopReturnShare = 0.0
    warmup_steps: words.WarmupSteps = 5000
    noise_std: words.NoiseStd = 0.2
    random_warmup: words.RandomWarmup = True
    reward: words.AgentReward = "own"
    gumbel_temperature: Annotated[float, About("The Gumbel-softmax temperature, for discrete actions.", above=0)] = 1.0

    sharing: words.ActorSharing = "trunk"
    hidden_sizes: words.HiddenSizes = (64, 64)
    activation: words.HiddenActivation = "relu"
    critic_hidden_sizes: words.CriticHiddenSizes = None
    encoder: words.Encoder = None
    actor_network: words.ActorNetwork = None
    critic_network: words.CriticNetwork = None
    normalise_observations: words.NormaliseObservations = True

    @abc.abstractmethod
    def update(
        self, learner: CentralLearner, batch: JointBatch, noise: Float[Array, "2 row entry"], decay: ArrayLike = 1.0
    ) -> tuple[CentralLearner, Values]:
        """One gradient step. It is pure. `learner.updates` counts this one already."""

    def __check_init__(self) -> None:
        self.replay_driver.sampling.check()

    def default_num_envs(self, spec: EnvSpec) -> int:
        return 8

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        return bounds_refusal(spec)

    @property
    def replay_driver(self) -> ReplayDriver:
        return ReplayDriver(self, self.schedule, self.epochs)

    def prepare(self, envs: Envs) -> None:
        self.replay_driver.prepare(envs)

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OffPolicyState:
        return self.replay_driver.init(envs, horizon, key)

    def step(self, envs: Envs, state: OffPolicyState) -> tuple[OffPolicyState, Metrics]:
        return self.replay_driver.step(envs, state)

    def policy(self, state: OffPolicyState) -> Policy:
        return Policy(state.learner.model)

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> CentralLearner:
        (model_key, critic_key), architecture = jax.random.split(key), Architecture.of(self)
        std, normalise = ActionStd(std=self.noise_std), self.normalise_observations
        model = TeamModel.make(spec, architecture, std, self.sharing, normalise_observations=normalise, key=model_key)
        make = jax.vmap(lambda own: CentralCritic(model.spec, architecture, key=own))
        critic_keys = jax.random.split(critic_key, (len(spec.agents), self.num_critics))
        critics, rewards = tuple(map(make, critic_keys.T)), Moments.empty((len(spec.agents),))
        opt_states = actor_optimiser(self).init(model.actor), critic_optimiser(self).init(critics)
        return CentralLearner(model, critics, model.actor, critics, *opt_states, rewards, jnp.int32(0))

    def reader(self, replay: Replay, picks: Picks, key: PRNGKeyArray, goals: Goals | None) -> Read:
        return lambda index: replay.read(jax.tree.map(lambda rows: rows[index], picks))[0]

    def observe(
        self, learner: CentralLearner, rollout: Rollout, goals: Goals | None, decay: Scalar
    ) -> tuple[CentralLearner, Values]:
        """Update the observation normaliser and the reward scales."""
        normaliser = learner.model.normaliser.including(rollout.view.observation, rollout.average)
        learner = dataclasses.replace(learner, model=dataclasses.replace(learner.model, normaliser=normaliser))
        return learner.including_rewards(self._rewards(rollout.transition), rollout.average), {}

    def normalise(self, learner: CentralLearner, rows: Step) -> JointBatch:
        model = learner.model
        assert rows.agents
        team = team_of(model.spec)
        acted = presence(team, rows.observation)
        remains = presence(team, rows.successor) | (acted & ~rows.agents.terminated)
        reward, counts, continues = self._rewards(rows), acted, ~rows.agents.terminated
        if self.reward == "team":
            # An agent that leaves is still credited with what follows, so its critic goes on until the team ends.
            counts = jnp.ones_like(acted)
            continues = counts & ~rows.terminated[:, None]
        observation, successor = model.normaliser(rows.observation), model.normaliser(rows.successor)
        return JointBatch(observation, rows.action, acted, reward, successor, remains, counts, continues)

    def fit_critics(
        self, learner: CentralLearner, batch: JointBatch, next_action: Action, decay: ArrayLike
    ) -> tuple[CentralLearner, Values]:
        """Each agent's critics step towards y = r + γ·(1 − d)·(the minimum of its target critics)."""
        next_value = _values(learner.target_critics, batch.successor, next_action, batch.remains).min(axis=0)
        unit = learner.rewards.magnitude
        target = batch.reward / unit + self.gamma * jnp.where(batch.continues, next_value, 0.0)

        def loss(critics: Critics) -> tuple[Scalar, Values]:
            q = _values(critics, batch.observation, batch.action, batch.acted)
            errors = jnp.where(batch.counts, q - target, 0.0)
            losses = jnp.sum(errors**2, axis=0) * (1 if batch.weight is None else batch.weight[:, None])
            values = {"critic_loss": _mean(unit**2 * losses, batch.counts), "q": _mean(unit * q.mean(0), batch.counts)}
            each_row = jnp.abs(errors).mean(axis=0).sum(axis=1) / jnp.maximum(batch.counts.sum(axis=1), 1)
            return _mean(losses, batch.counts), values | td_errors(batch, each_row)

        optimiser = critic_optimiser(self, decay)
        critics, opt_state, values = optimiser.step(loss, learner.critics, learner.critic_opt_state)
        return dataclasses.replace(learner, critics=critics, critic_opt_state=opt_state), values

    def actor_loss(self, actor: TeamActor, critics: Critics, batch: JointBatch, noise: Action) -> Scalar:
        """−Qᵢ(x, a), where only agent i's action is its actor's. The others' are the replayed ones."""
        distribution, team = actor(batch.observation), team_of(actor.spec)
        fresh = distribution.each(lambda own, part: own.choosing(own.mode(), part, self.gumbel_temperature), noise)

        def worth(own: AbstractBounded, agent: tuple[CentralCritic, Array, Action]) -> Array:
            critic, start, action = agent
            joint = partial(jax.lax.dynamic_update_slice_in_dim, batch.action, start_index=start, axis=1)
            return own.appraised(lambda tried: critic(batch.observation, joint(tried), batch.acted), action)

        losses, end = [], 0
        for group, own, actions in zip(team.groups, distribution.groups, split_action(team, fresh), strict=True):
            starts, end = end + actions.shape[-1] * jnp.arange(group.size), end + actions[0].size
            members = jax.tree.map(itemgetter(np.array(group.slots)), critics[0]), starts, actions.swapaxes(0, 1)
            losses.append(own.regulariser() - jax.lax.map(partial(worth, own), members).T)
        return _mean(jnp.concatenate(losses, axis=1), batch.acted[:, team.order])

    def improve_actor(
        self, learner: CentralLearner, batch: JointBatch, noise: Action, decay: ArrayLike
    ) -> tuple[CentralLearner, Values]:
        """One gradient step of the actor, then a soft update of every target network."""
        optimiser = actor_optimiser(self, decay)
        loss, gradient = jax.value_and_grad(self.actor_loss)(learner.model.actor, learner.critics, batch, noise)
        actor, opt_state = optimiser.apply(gradient, learner.model.actor, learner.actor_opt_state)
        model = dataclasses.replace(learner.model, actor=actor)
        improved = dataclasses.replace(learner, model=model, actor_opt_state=opt_state)
        return improved.move_targets(self.tau), {"actor_loss": loss}

    def _rewards(self, steps: Step | Transition) -> Float[Array, "*batch agent"]:
        """The reward that each agent learns from: its own, or the team's."""
        assert steps.agents
        own = steps.agents.reward
        return own if self.reward == "own" else jnp.broadcast_to(steps.reward[..., None], own.shape)


def _values(critics: Critics, observation: ByGroup, action: Action, present: Array) -> Float[Array, "twin row agent"]:
    each = jax.lax.map(lambda twins: jnp.stack([critic(observation, action, present) for critic in twins]), critics)
    return jnp.moveaxis(each, 0, -1)


def _mean(values: Float[Array, "row agent"], counts: Bool[Array, "row agent"]) -> Scalar:
    """The mean over each agent's own rows, and then over the agents."""
    return jnp.mean(jnp.sum(values, axis=0, where=counts) / jnp.maximum(counts.sum(axis=0), 1))
