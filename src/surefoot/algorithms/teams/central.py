"""What MADDPG and MATD3 share: each agent acts on what it sees, and learns from critics that see everyone."""

import abc
import dataclasses
from typing import Annotated, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.off_policy.exploration import Exploration
from surefoot.algorithms.off_policy.rounds import Round, checked, if_warm
from surefoot.algorithms.schedule import Schedule
from surefoot.algorithms.teams.base import AbstractTeam
from surefoot.envs.batch import Transition
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.team import team_of
from surefoot.experience.replay import Replay, Step
from surefoot.experience.rollout import Stream, collect
from surefoot.experience.tally import Tally
from surefoot.maths.average import Average
from surefoot.maths.bounded import Action
from surefoot.maths.descent import Values, adam_init, adam_step
from surefoot.maths.moments import Moments
from surefoot.networks.actor import output_size
from surefoot.networks.central_critic import CentralCritic
from surefoot.networks.normaliser import blind
from surefoot.networks.q_model import Spread
from surefoot.networks.team import ByGroup, TeamActor, TeamModel, presence, split_action
from surefoot.settings import About

Critics = tuple[tuple[CentralCritic, ...], ...]
"""Each agent's one or two."""


class JointBatch(eqx.Module):
    """Steps of the whole team, with normalised observations."""

    observation: ByGroup
    action: Action
    acted: Bool[Array, "row agent"]
    reward: Float[Array, "row agent"]
    successor: ByGroup
    remains: Bool[Array, "row agent"]
    """Who is present at the successor, or was only cut off there."""
    counts: Bool[Array, "row agent"]
    """Whose critic learns from the row."""
    continues: Bool[Array, "row agent"]
    """Whose critic bootstraps."""


class CentralLearner(eqx.Module):
    model: TeamModel = eqx.field(metadata=trees.stored_as(""))
    critics: Critics
    target_actor: TeamActor
    target_critics: Critics
    actor_moments: PyTree
    critic_moments: PyTree
    rewards: Moments
    """Each agent's critics answer in units of its rewards' magnitude."""
    updates: Int[Array, ""]

    def including_rewards(self, rewards: Float[Array, "*batch agent"], average: Average) -> "CentralLearner":
        """With units that have seen these rewards. What the critics learned keeps its worth."""
        moments = self.rewards.including(rewards, average)
        factors = jnp.where(self.updates > 0, self.rewards.conversion_to(moments), 1.0)
        critics, targets = (
            tuple(tuple(critic.times(factor) for critic in own) for own, factor in zip(each, factors, strict=True))
            for each in (self.critics, self.target_critics)
        )
        return dataclasses.replace(self, critics=critics, target_critics=targets, rewards=moments)

    def move_targets(self, tau: ArrayLike) -> "CentralLearner":
        actor, critics = optax.incremental_update(
            (self.model.actor, self.critics), (self.target_actor, self.target_critics), tau
        )
        return dataclasses.replace(self, target_actor=actor, target_critics=critics)


class CentralState(eqx.Module):
    learner: CentralLearner = eqx.field(metadata=trees.stored_as(""))
    replay: Replay
    stream: Stream = eqx.field(metadata=trees.stored_as(""))
    schedule: Schedule
    key: PRNGKeyArray

    @property
    def model(self) -> TeamModel:
        return self.learner.model


class AbstractCentral(AbstractTeam):
    """Every agent takes its step at once, on the same rows, so none comes last and each target moves once."""

    batch_steps: words.BatchSteps = 400
    random_warmup: words.RandomWarmup = True
    reward: Annotated[
        Literal["own", "team"], About("What an agent learns from: its own reward, or the team's score.")
    ] = "own"
    gumbel_temperature: Annotated[float, About("How soft a choice is to the gradient that passes it.", above=0)] = 1.0

    @property
    @abc.abstractmethod
    def num_critics(self) -> int: ...

    @abc.abstractmethod
    def update(
        self, learner: CentralLearner, batch: JointBatch, noise: Float[Array, "2 row entry"], decay: ArrayLike = 1.0
    ) -> tuple[CentralLearner, Values]:
        """One gradient step. It is pure. `learner.updates` counts this one already."""

    def default_num_envs(self, spec: EnvSpec) -> int:
        return 8

    def prepare(self, envs: Envs) -> None:
        self._round(envs).check(self.warmup_steps, envs.planned_steps)

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> CentralState:
        learner_key, env_key, key = jax.random.split(key, 3)
        replay = Replay.blank(envs.spec, size=self.replay_size, copies=envs.num_envs, block=self._round(envs).block)
        stream = Stream(envs.batch().reset(env_key), jnp.zeros((envs.num_envs, output_size(envs.spec.actions))))
        schedule = Schedule(jnp.float32(horizon), self.schedule)
        return CentralState(blind(self.init_learner(envs.spec, learner_key)), replay, stream, schedule, key)

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> CentralLearner:
        model_key, critic_key = jax.random.split(key)
        model = self.init_model(spec, Spread(std=self.noise_std), model_key)
        make = jax.jit(lambda own: CentralCritic(model.spec, model.form, encoder=self.encoder, key=own))
        critics = tuple(
            tuple(map(make, own)) for own in jax.random.split(critic_key, (len(spec.agents), self.num_critics))
        )
        moments = adam_init(model.actor), adam_init(critics)
        return CentralLearner(
            model, critics, model.actor, critics, *moments, Moments.empty((len(critics),)), jnp.int32(0)
        )

    def step(self, envs: Envs, state: CentralState) -> tuple[CentralState, Metrics]:
        learn_key, collect_key, key = jax.random.split(state.key, 3)
        steps, sizes = state.stream.env.total_steps, self._round(envs)
        warm, decay = steps >= max(1, self.warmup_steps), state.schedule(steps)
        learner, values = if_warm(
            warm, lambda: self._learn(state.learner, state.replay, sizes.minibatches, decay, learn_key), state.learner
        )
        model, behaviour = learner.model, Exploration(self.warmup_steps if self.random_warmup else 0)
        stream, rollout = collect(envs.batch(), model, state.stream, sizes.block, collect_key, behaviour=behaviour)
        normaliser = model.normaliser.including(rollout.view.observation, rollout.transition.valid)
        learner = dataclasses.replace(learner, model=dataclasses.replace(model, normaliser=normaliser))
        learner = learner.including_rewards(self._rewards(rollout.transition), rollout.average)
        after = CentralState(
            learner, state.replay.adding(rollout), checked(stream, rollout, envs.spec), state.schedule, key
        )
        blank: dict[str, ArrayLike] = dict.fromkeys(values, ~warm)
        return after, Metrics(
            Tally.of(rollout.transition), {**values, "gradient_steps": learner.updates}, blank=blank, warming_up=~warm
        )

    def joint_batch(self, model: TeamModel, rows: Step) -> JointBatch:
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
        """Each agent's critics step towards y = r + γ·(1 − d)·(the least of its target critics)."""
        next_value = _values(learner.target_critics, batch.successor, next_action, batch.remains).min(axis=0)
        unit = learner.rewards.magnitude
        target = batch.reward / unit + self.gamma * jnp.where(batch.continues, next_value, 0.0)

        def loss(critics: Critics) -> tuple[Scalar, Values]:
            q = _values(critics, batch.observation, batch.action, batch.acted)
            errors = jnp.sum(jnp.where(batch.counts, q - target, 0.0) ** 2, axis=0)
            values = {"critic_loss": unit**2 * errors, "q": unit * q.mean(axis=0)}
            return _mean(errors, batch.counts), {name: _mean(value, batch.counts) for name, value in values.items()}

        critics, moments, values = adam_step(
            loss, learner.critics, learner.critic_moments, decay * self.critic_learning_rate
        )
        return dataclasses.replace(learner, critics=critics, critic_moments=moments), values

    def actor_loss(self, actor: TeamActor, critics: Critics, batch: JointBatch, noise: Action) -> Scalar:
        """−Qᵢ(x, a), where only agent i's action is its actor's. The others' are the replayed ones."""
        distribution, team = actor(batch.observation), team_of(actor.spec)
        fresh = distribution.each(lambda own, part: own.choosing(own.mode(), part, self.gumbel_temperature), noise)
        losses, start = {}, 0
        for group, own, actions in zip(team.groups, distribution.groups, split_action(team, fresh), strict=True):
            for i, slot in enumerate(group.slots):

                def worth(action: Action, slot: int = slot, start: int = start) -> Array:
                    joint = jnp.asarray(batch.action).at[:, start : start + action.shape[1]].set(action)
                    return critics[slot][0](batch.observation, joint, batch.acted)

                losses[slot] = own.regulariser()[:, i] - own.appraised(worth, actions[:, i])
                start += actions.shape[-1]
        return _mean(jnp.stack([losses[slot] for slot in sorted(losses)], axis=1), batch.acted)

    def improve_actor(
        self, learner: CentralLearner, batch: JointBatch, noise: Action, decay: ArrayLike
    ) -> CentralLearner:
        """One step of the actor, and then of every target."""
        actor, moments, _ = adam_step(
            lambda actor: (self.actor_loss(actor, learner.critics, batch, noise), {}),
            learner.model.actor,
            learner.actor_moments,
            decay * self.learning_rate,
        )
        model = dataclasses.replace(learner.model, actor=actor)
        return dataclasses.replace(learner, model=model, actor_moments=moments).move_targets(self.tau)

    def _learn(
        self, learner: CentralLearner, replay: Replay, minibatches: int, decay: ArrayLike, key: PRNGKeyArray
    ) -> tuple[CentralLearner, Values]:
        draw_key, noise_key = jax.random.split(key)
        picks = replay.uniform((minibatches, self.minibatch_size), draw_key)
        noise = jax.random.normal(noise_key, (minibatches, 2, self.minibatch_size, output_size(replay.spec.actions)))

        def one(learner: CentralLearner, drawn: PyTree) -> tuple[CentralLearner, Values]:
            batch = self.joint_batch(learner.model, replay.read(drawn[0])[0])
            return self.update(dataclasses.replace(learner, updates=learner.updates + 1), batch, drawn[1], decay)

        # Targets start as exact copies, also of an actor that `start_from` has put in since `init`.
        learner = trees.select(learner.updates == 0, learner.move_targets(1.0), learner)
        learner, values = jax.lax.scan(one, learner, (picks, noise))
        return learner, {name: column.mean() for name, column in values.items()}

    def _rewards(self, steps: Step | Transition) -> Float[Array, "*batch agent"]:
        """What each agent learns from."""
        assert steps.agents
        own = steps.agents.reward
        return own if self.reward == "own" else jnp.broadcast_to(steps.reward[..., None], own.shape)

    def _round(self, envs: Envs) -> Round:
        return Round(self.batch_steps, envs.num_envs, self.updates_per_step)


def _values(critics: Critics, observation: ByGroup, action: Action, present: Array) -> Float[Array, "twin row agent"]:
    return jnp.stack([jnp.stack([critic(observation, action, present) for critic in own]) for own in critics], axis=-1)


def _mean(values: Float[Array, "row agent"], counts: Bool[Array, "row agent"]) -> Scalar:
    """Over each agent's own rows, and then over the agents."""
    return jnp.mean(jnp.sum(values, axis=0, where=counts) / jnp.maximum(counts.sum(axis=0), 1))
