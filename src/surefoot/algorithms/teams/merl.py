"""Multiagent evolutionary reinforcement learning."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.algorithms.off_policy.base import AbstractOffPolicy, bounds_refusal
from surefoot.algorithms.off_policy.sac import SAC
from surefoot.algorithms.off_policy.td3 import TD3
from surefoot.algorithms.teams.breeding import Breeder, Population
from surefoot.algorithms.teams.gradient_learner import GradientLearner
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.team import team_of
from surefoot.errors import SettingError
from surefoot.experience.agent_replay import AgentReplay
from surefoot.experience.population import MOST_ENVS, Played, PopulationRollout
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import blind
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import ActionStd
from surefoot.networks.team import TeamActor, TeamModel
from surefoot.settings import About, Only, part_from
from surefoot.updates.gradient_steps import logged
from surefoot.updates.schedule import Schedule

_MEMBERS_HEAD_GAIN = 0.5
_COMBINED: dict[str, Any] = {"max": jnp.max, "mean": jnp.mean, "min": jnp.min}
_EVOLVES = Only("with a population", lambda merl: merl.population)
_LEARNS = Only("with a learner", lambda merl: merl.learner)
_BY_TD3 = Only("with learner='td3'", lambda merl: merl.learner == "td3")
_BY_SAC = Only("with learner='sac'", lambda merl: merl.learner == "sac")


class MERLState(eqx.Module):
    model: TeamModel = eqx.field(metadata=trees.stored_as(""))
    """The champion, or with no population the learner's actor; and the normaliser that all teams use."""
    population: Population | None
    learners: tuple[GradientLearner, ...] = eqx.field(metadata=trees.stored_as("skills"))
    owed: Scalar
    """Gradient steps that are due for the episodes collected so far."""
    generation: Int[Array, ""]
    steps: Scalar
    env: EnvState
    schedule: Schedule
    key: PRNGKeyArray


@final
class MERL(Algorithm):
    """MERL: evolution maximises a sparse team reward, while a gradient learner learns from each agent's own reward.

    Khadka, Majumdar et al. (2020).
    """

    for_teams: ClassVar[bool] = True
    lacks: ClassVar[Mapping[str, str]] = words.NO_MEMORY_OR_LIMIT

    population: Annotated[
        int, About("The population size. 0 runs only the gradient learner.", at_least=0, at_most=10_000)
    ] = 10
    episodes: Annotated[int, About("Episodes that each member plays in a generation.", at_least=1, at_most=10_000)] = 10
    episode_steps: Annotated[
        int | None, About("Episodes are cut here. None is the time limit, or else 1,000.", at_least=1, at_most=2**24)
    ] = None
    elites: Annotated[int, About("How many of the fittest members are kept unchanged.", at_least=1), _EVOLVES] = 4
    lineage: Annotated[
        bool,
        About("Keep as many elites again: the champion, and others by their ancestors' fitness."),
        _EVOLVES,
        Only("without anchors", lambda merl: not merl.anchors),
    ] = True
    anchors: Annotated[
        int,
        About(
            "For multipoint search, how many fit and diverse members breed. 0 is tournament selection.",
            at_least=0,
            at_most=100,
        ),
        _EVOLVES,
    ] = 0
    mutation_probability: Annotated[
        float, About("The chance that a member is mutated.", at_least=0, at_most=1), _EVOLVES
    ] = 0.9
    team_fitness: Annotated[
        Literal["max", "mean", "min"],
        About("How the scores of a member's teams combine into its fitness."),
        _EVOLVES,
        Only("with sharing='none'", lambda merl: merl.sharing == "none"),
    ] = "max"
    champion_every: Annotated[int, About("Generations between tests of the champion. 0 is never.", at_least=0)] = 5

    learner: Annotated[Literal["td3", "sac"] | None, About("The gradient learner; none runs only evolution.")] = "td3"
    learner_episodes: Annotated[
        int, About("Noisy episodes that the learner plays in a generation.", at_least=1, at_most=10_000), _LEARNS
    ] = 50
    gamma: Annotated[words.Gamma, _LEARNS] = 0.8
    n_step: Annotated[words.NStep, _LEARNS] = 2
    tau: Annotated[words.Tau, _LEARNS] = 0.01
    optimiser: Annotated[words.ActorOptimiser, _LEARNS] = "adam"
    learning_rate: Annotated[words.LearningRate, _LEARNS] = 3e-3
    critic_optimiser: Annotated[words.CriticOptimiser, _LEARNS] = "adam"
    critic_learning_rate: Annotated[words.CriticLearningRate, _LEARNS] = 3e-3
    schedule: words.ScheduleDecay = "linear"
    updates_per_step: Annotated[words.UpdatesPerStep, _LEARNS] = 0.25
    warmup_steps: Annotated[words.WarmupSteps, _LEARNS] = 5000
    minibatch_size: Annotated[int, About("Steps per agent in a minibatch.", at_least=1, at_most=2**20), _LEARNS] = 32
    epochs: Annotated[words.ReplayEpochs, _LEARNS] = 1
    replay_size: Annotated[int, About("Replay buffer steps for each agent.", at_least=1, at_most=2**30), _LEARNS] = (
        100_000
    )
    prioritised: Annotated[words.Prioritised, _LEARNS] = False
    priority_exponent: words.PriorityExponent = 0.6
    importance_exponent: words.ImportanceExponent = 0.4
    top_reward_share: Annotated[words.TopRewardShare, _LEARNS] = 0.0
    top_return_share: Annotated[words.TopReturnShare, _LEARNS] = 0.0
    noise_std: Annotated[
        words.NoiseStd,
        Only("to a deterministic actor", lambda merl: merl.learner != "sac" or merl.form == "deterministic"),
    ] = 0.4
    variant: Annotated[words.TD3Variant, _BY_TD3] = "standard"
    target_noise: Annotated[words.TargetNoise, _BY_TD3] = 0.2
    target_noise_clip: Annotated[words.TargetNoiseClip, _BY_TD3] = 0.5
    policy_delay: Annotated[words.PolicyDelay, _BY_TD3] = 2
    delay_targets: Annotated[words.DelayTargets, _BY_TD3] = True
    action_penalty: Annotated[words.ActionPenalty, _BY_TD3] = 0.01
    actualization_weight: Annotated[words.ActualizationWeight, _BY_TD3] = 0.0
    actualization_rate: Annotated[words.ActualizationRate, _BY_TD3] = 0.2
    actualization_scale: Annotated[words.ActualizationScale, _BY_TD3] = 10.0
    form: Annotated[words.SACForm, _BY_SAC] = "modern"
    temperature: Annotated[words.Temperature, _BY_SAC] = None
    initial_temperature: Annotated[words.InitialTemperature, _BY_SAC] = 1.0
    target_entropy: Annotated[words.TargetEntropy, _BY_SAC] = None
    target_update_interval: Annotated[words.TargetUpdateInterval, _BY_SAC] = 1

    sharing: words.ActorSharing = "trunk"
    hidden_sizes: words.HiddenSizes = (100, 100)
    activation: words.HiddenActivation = "relu"
    critic_hidden_sizes: Annotated[words.CriticHiddenSizes, _LEARNS] = None
    encoder: words.Encoder = None
    actor_network: words.ActorNetwork = None
    critic_network: Annotated[words.CriticNetwork, _LEARNS] = None
    normalise_observations: words.NormaliseObservations = True

    def __check_init__(self) -> None:
        if not (self.population or self.learner):
            raise SettingError("With population=0 and no learner, nothing would learn. Keep one of them.", "learner")
        kept = self.elites + (self.anchors or self.lineage * self.elites)
        if 0 < self.population <= kept:
            raise SettingError(
                f"Elites, with any lineage elites or anchors, may fill {kept} slots, which leaves none of "
                f"population={self.population} for anything new. Raise it to {kept + 1}, or lower elites.",
                "population",
            )
        _ = self.method  # It checks its own settings.

    @property
    def method(self) -> AbstractOffPolicy:
        """The TD3 or SAC whose update the learner uses, built from the settings of the same names."""
        return part_from(self, SAC, policy_delay=1) if self.learner == "sac" else part_from(self, TD3)

    @property
    def learns_temperature(self) -> bool:
        return self.learner == "sac" and self.form == "modern" and self.temperature is None

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        return bounds_refusal(spec)

    def policy(self, state: MERLState) -> Policy:
        return Policy(state.model)

    def init_model(self, spec: EnvSpec, std: ActionStd, key: PRNGKeyArray, head_gain: float = 0.01) -> TeamModel:
        options: dict[str, Any] = {"normalise_observations": self.normalise_observations, "head_gain": head_gain}
        return TeamModel.make(spec, Architecture.of(self), std, self.sharing, **options, key=key)

    def default_num_envs(self, spec: EnvSpec) -> int:
        return min(sum(self._turns) * self._seats, MOST_ENVS)

    def prepare(self, envs: Envs) -> None:
        if self.learner == "sac" and any(leaf.is_discrete for leaf in envs.spec.actions.leaves):
            raise SettingError(
                "MERL's SAC learner needs continuous actions. Use learner=td3 for discrete ones.", "learner"
            )

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> MERLState:
        model_key, members_key, learners_key, env_key, key = jax.random.split(key, 5)
        groups = team_of(envs.spec).groups if self.learner else ()
        room = {"size": self.replay_size, "episodes": sum(self._turns[:2]) * self._seats, "length": self._limit(envs)}
        learners = tuple(
            GradientLearner(
                GradientLearner.make_learner(self.method, group, self.sharing, jax.random.fold_in(learners_key, i)),
                AgentReplay.blank(group, **room, prioritised=self.prioritised),
            )
            for i, group in enumerate(groups)
        )
        std = learners[0].learner.model.actor.action_std if learners else ActionStd(std=self.noise_std)
        model, population = self.init_model(envs.spec, std, model_key), None
        if self.population:
            # Mutation is in proportion to a weight, so members start with heads that are large enough to differ.
            member = jax.vmap(lambda own: self.init_model(envs.spec, std, own, head_gain=_MEMBERS_HEAD_GAIN).actor)
            actors = member(jax.random.split(members_key, self.population))
            population = Population.of(actors, self.population, by_agent=self.sharing == "none")
        zero, env, schedule = jnp.zeros(()), envs.batch().reset(env_key), Schedule(horizon, self.schedule)
        return MERLState(blind(model), population, learners, zero, jnp.int32(0), zero, env, schedule, key)

    def step(self, envs: Envs, state: MERLState) -> tuple[MERLState, Metrics]:
        # A step only reads the replay buffers, so it begins where the paper's generation ends: learning and breeding.
        learn_key, breed_key, play_key, compare_key, key = jax.random.split(state.key, 5)
        state, first = self._seeded(state), state.generation == 0
        learners, updates, values = self._learned(state, learn_key)
        warming_up = updates == 0
        values, blank = logged(values, warming_up)
        if learners:
            values["gradient_steps"] = learners[0].learner.updates
        model, population = state.model, state.population
        learner = TeamActor(tuple(own.learner.model.actor for own in learners), model.spec) if learners else None
        if population:
            bred, selected = population.bred(part_from(self, Breeder), learner, state.generation, breed_key)
            population = trees.select(first, population, bred)
            if learner:
                values["migrant_selected"], blank["migrant_selected"] = selected, state.generation < 2

        due = (state.generation > 0) & (state.generation % max(self.champion_every, 1) == 0)
        env, played, tested, population = self._played(envs, state, population, learner, due, play_key)
        steps, scores = trees.flat((played.notes, played.returns))
        team = team_of(model.spec)
        learners = tuple(own.adding(team, i, steps, scores) for i, own in enumerate(learners))
        if population:
            fitness = population.lines.history[..., 0]
            values |= {"best_fitness": fitness.max(), "mean_fitness": fitness.mean()}
            if self.anchors:
                population = population.compared(model.normaliser, steps, compare_key)
        if self.champion_every:
            values["champion_return"], blank["champion_return"] = tested.returns.mean(), ~due

        champion: Any = population.champion if population else learner
        # Members that have gone astray would set a scale on which the learner's own observations all look alike.
        typical = played.of(slice(self._turns[0] if learner else 0, None)).notes
        normaliser = model.normaliser.including(typical.view.observation, Average(typical.transition.valid))
        model = dataclasses.replace(model, actor=champion, normaliser=normaliser)
        total = state.steps + played.tally.steps
        earned = jnp.where(total >= self.warmup_steps, self.updates_per_step * played.tally.steps, 0)
        owed, generation = state.owed - updates + earned, state.generation + 1
        after = MERLState(model, population, learners, owed, generation, total, env, state.schedule, key)
        return after, Metrics(played.tally, {**values}, blank={**blank}, warming_up=warming_up)

    def _seeded(self, state: MERLState) -> MERLState:
        """In generation 0, set the learner and one member to the model's actor, which `start_from` may replace."""
        actor, first, population = state.model.actor, state.generation == 0, state.population
        learners = (own.starting_from(new, first) for own, new in zip(state.learners, actor.groups, strict=False))
        if population:
            actors = trees.select(first & (jnp.arange(self.population) == 0), actor, population.actors)
            population = dataclasses.replace(population, actors=actors)
        return dataclasses.replace(state, learners=tuple(learners), population=population)

    def _learned(self, state: MERLState, key: PRNGKeyArray) -> tuple[tuple[GradientLearner, ...], Array, Values]:
        """Each group's learner, the number of updates, and the mean over groups of what those reported."""
        updates, decay = jnp.floor(state.owed + 1e-3).astype(int), state.schedule(state.steps)
        progress = state.schedule.progress(state.steps)
        results = [
            own.trained(self.method, normalise, updates, progress, decay, jax.random.fold_in(key, i))
            for i, (own, normalise) in enumerate(zip(state.learners, state.model.normaliser.groups, strict=False))
        ]
        values = jax.tree.map(lambda *each: sum(each) / len(each), *[own for _, own in results]) if results else {}
        return tuple(own for own, _ in results), updates, values

    def _played(
        self,
        envs: Envs,
        state: MERLState,
        population: Population | None,
        learner: TeamActor | None,
        testing: Array,
        key: PRNGKeyArray,
    ) -> tuple[EnvState, Played, Played, Population | None]:
        """Roll out the members from shared starts, the learner with noise, and the champion if `testing`."""
        start_key, team_key, play_key = jax.random.split(key, 3)
        teams, learners, champions = self._turns
        stacks = [_repeated(learner, learners)] if learner else []
        if population:
            members = population.line_up(self.episodes, team_key)
            stacks.insert(0, population.teams(members))
        actors = jax.tree.map(lambda *parts: jnp.concatenate(parts), *stacks, _repeated(state.model.actor, champions))
        turn, trained = np.arange(sum(self._turns)), teams + learners
        layout = np.where(turn < teams, turn // max(self.population, 1), turn)
        starts = jax.random.split(start_key, (len(turn), self._seats))[layout]
        sampling, resting = jnp.asarray((teams <= turn) & (turn < trained)), (turn >= trained) & ~testing
        rollout = PopulationRollout(envs.batch(), self._limit(envs), state.model.normaliser)
        env, played = rollout.record(state.env, actors, starts, play_key, sampling=sampling, resting=resting)
        if population:
            population = population.scored(members, played.returns[:teams].mean(axis=1), _COMBINED[self.team_fitness])
        return env, played.of(slice(trained)), played.of(slice(trained, None)), population

    def _limit(self, envs: Envs) -> int:
        return self.episode_steps or envs.spec.assumed_episode_steps

    @property
    def _seats(self) -> int:
        """The episodes in a turn. Where each agent has its own population, teams are drawn anew for every episode."""
        return 1 if self.sharing == "none" and self.population else self.episodes

    @property
    def _turns(self) -> tuple[int, int, int]:
        """The number of turns for the members, the learner and the champion. A turn is `_seats` episodes."""
        each, learner = self.episodes // self._seats, math.ceil(self.learner_episodes / self._seats)
        return self.population * each, learner if self.learner else 0, each if self.champion_every else 0


def _repeated(actor: TeamActor, count: int) -> TeamActor:
    return jax.tree.map(lambda part: jnp.broadcast_to(part, (count, *part.shape)), actor)
