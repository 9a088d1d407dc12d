"""Hindsight trust region policy optimisation."""

import dataclasses
import math
from functools import partial
from typing import Annotated, Any, Literal, final

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.algorithms.hindsight import goal_choice
from surefoot.algorithms.hindsight.pairs import Pay, Relabeller, Rows, Weighting
from surefoot.algorithms.on_policy.driver import OnPolicyState
from surefoot.envs.envs import Envs
from surefoot.envs.goals import Goals, Ruling, goal_refusal, subtractable_goals
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience.hindsight import including_goals
from surefoot.experience.rollout import Rollout, collect_episodes
from surefoot.experience.samples import Samples
from surefoot.experience.tally import Tally
from surefoot.maths.average import TINY
from surefoot.maths.descent import Values
from surefoot.maths.side_by_side import side_by_side
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture, Inputs
from surefoot.networks.normaliser import RANGE_SHARE
from surefoot.networks.policy import Policy
from surefoot.settings import About, Only, part_from
from surefoot.updates.critics import CriticFit, Estimate
from surefoot.updates.optimisers import actor_optimiser, critic_optimiser
from surefoot.updates.policy_gradient import ActorStep, Learner
from surefoot.updates.schedule import Schedule
from surefoot.updates.step_rules import StepRuleSetting, TrustRegion
from surefoot.updates.surrogate import Divergence, Surrogate, TrustRegionSettings

_ASSUMED_EPISODE_STEPS, _EPISODES = 100, 16
_RESOLUTION = 0.01
"""The default goal resolution, as a fraction of the widest range of any entry of the goals in a batch."""
_WITH_GOALS = Only("unless goals=0", lambda htrpo: htrpo.goals != 0)
_WITH_DISTANCES = Only("with relative_goals and no encoder", lambda own: own.relative_goals and own.encoder is None)
_WITH_LAYERS = Only(
    "with hidden_sizes and no actor_network", lambda own: own.hidden_sizes and own.actor_network is None
)
_WITH_TRUST_REGION = Only("with method='trust-region'", lambda htrpo: htrpo.method == "trust-region")
_WITH_POLICY_GRADIENT = Only("with method='policy-gradient'", lambda htrpo: htrpo.method == "policy-gradient")


@final
class HTRPO(Algorithm):
    """Hindsight TRPO: for sparse goals, it learns from each episode as if that had aimed at what the batch reached.

    Zhang et al. (2021). Importance weights correct for the change of goal.
    """

    gamma: words.Gamma = 0.98
    batch_steps: Annotated[
        int | None, About("Steps per update if no episode ends early. None is 16 episodes.", at_least=1, at_most=2**24)
    ] = None
    episode_steps: Annotated[
        int | None,
        About("Longer episodes are cut up. None is the time limit, or else is measured, up to 100.", at_least=1),
    ] = None
    reward: Annotated[Pay, About("Reward early arrival, or staying at the goal; or use the task's reward.")] = "arrival"

    goals: Annotated[int | None, About("Hindsight goals per update; none means all.", at_least=0, at_most=2**24)] = 256
    goal_filter: Annotated[bool, About("Choose diverse goals that are near the real ones."), _WITH_GOALS] = False
    goal_resolution: Annotated[
        float | None,
        About("Achieved goals closer than this count as one. None is 1% of the goals' range.", at_least=0),
        _WITH_GOALS,
    ] = None
    keep_original: Annotated[bool, About("Learn from the real goals too.")] = True
    weighting: Annotated[Weighting, About("How importance weights are formed."), _WITH_GOALS] = "per-decision"
    sample_steps: Annotated[
        int | None, About("Relabelled steps sampled per update; none means all.", at_least=1), _WITH_GOALS
    ] = 1536

    method: Annotated[
        Literal["trust-region", "policy-gradient"], About("A trust-region step, or one step of the optimiser.")
    ] = "trust-region"
    optimiser: Annotated[words.ActorOptimiser, _WITH_POLICY_GRADIENT] = "adam"
    learning_rate: Annotated[words.LearningRate, _WITH_POLICY_GRADIENT] = 1e-3
    step_rule: Annotated[StepRuleSetting, _WITH_TRUST_REGION] = TrustRegion(accept="guarded_ratio", shrink=0.5)
    divergence: Annotated[Divergence, About("How the KL is estimated."), _WITH_TRUST_REGION] = "quadratic"
    max_kl: Annotated[words.MaxKl, _WITH_TRUST_REGION] = 0.02
    cg_steps: Annotated[words.CgSteps, _WITH_TRUST_REGION] = 10
    cg_damping: Annotated[words.CgDamping, _WITH_TRUST_REGION] = 0.01
    fisher_fraction: Annotated[words.FisherFraction, _WITH_TRUST_REGION] = 0.5
    entropy_weight: words.EntropyWeight = 0.0
    # A discrete action that the policy stops taking is in no hindsight goal, so nothing else would bring it back.
    barrier_weight: Annotated[float, About("The weight of a log barrier on discrete actions.", at_least=0)] = 0.05
    schedule: words.ScheduleDecay = "constant"

    hidden_sizes: words.HiddenSizes = (256,)
    activation: words.HiddenActivation = "tanh"
    skip_connection: Annotated[
        bool, About("The actor's last layer reads the network's inputs as well as its hidden layers."), _WITH_LAYERS
    ] = True
    encoder: words.Encoder = None
    actor_network: words.ActorNetwork = None
    initial_std: words.InitialStd = 1.0
    bounded_mean: Annotated[bool, About("Keep the mean of continuous actions inside their bounds, by a tanh.")] = True
    normalise_observations: words.NormaliseObservations = True
    relative_goals: words.RelativeGoals = True
    goal_distances: Annotated[
        bool, About("Networks also see the absolute value of each entry of the relative goal."), _WITH_DISTANCES
    ] = True
    critic: Annotated[bool, About("Use a critic. Without one, the importance weights go inside the returns.")] = True
    critic_hidden_sizes: words.CriticHiddenSizes = None
    critic_network: words.CriticNetwork = None
    critic_optimiser: words.CriticOptimiser = "adam"
    critic_learning_rate: words.CriticLearningRate = 5e-4
    critic_epochs: words.CriticEpochs = 4
    minibatch_size: Annotated[words.MinibatchSize, words.WITH_CRITIC] = None

    def __check_init__(self) -> None:
        if self.goals == 0 and not self.keep_original:
            raise SettingError("With goals=0 there is nothing to learn from. Set keep_original=True.", "goals")

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        return goal_refusal(spec.observations)

    @property
    def needs_episode_room(self) -> bool:
        return self.episode_steps is None

    def default_num_envs(self, spec: EnvSpec) -> int:
        episodes = self._episodes(spec)
        return math.ceil(episodes / math.ceil(episodes / 16))

    def critic_warmup_steps(self, spec: EnvSpec) -> int:
        return 10_000 if self.critic else 0

    def prepare(self, envs: Envs) -> None:
        envs.require_pausing("HTRPO")
        envs.goals()

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OnPolicyState:
        return OnPolicyState.start(envs, partial(self.init_learner, envs.spec), Schedule(horizon, self.schedule), key)

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> Learner:
        has_distances = self.goal_distances and _WITH_DISTANCES.holds(self) and subtractable_goals(spec.observations)
        skips = self.skip_connection and _WITH_LAYERS.holds(self)
        model = Model.make(
            spec,
            Architecture.of(self, goal_distances=bool(has_distances), skip_connection=bool(skips)),
            critic=self.critic,
            normalise_observations=self.normalise_observations,
            initial_std=self.initial_std,
            bounded_mean=self.bounded_mean,
            range_share=RANGE_SHARE,
            relative_goals=self.relative_goals,
            key=key,
        )
        stepper = self.step_rule if self.method == "trust-region" else actor_optimiser(self)
        critic_state = self._critic_fit.init(model.critic, 1) if model.critic else None
        return Learner(model, stepper.init(ravel_pytree(model.actor)[0]), critic_state)

    def step(self, envs: Envs, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]:
        collect_key, update_key, key = jax.random.split(state.key, 3)
        decay, each = state.schedule(state.stream.env.total_steps), self._episodes(envs.spec) / envs.num_envs
        stream, rollout = collect_episodes(
            envs.batch(), state.learner.model, state.stream, math.ceil(each), self._length(envs.spec), collect_key
        )
        learner, values = self.update(state.learner.primed(rollout), rollout, envs.goals(), decay=decay, key=update_key)
        blank: dict[str, Any] = dict.fromkeys(values.keys() - {"goals", "pairs", "skipped"}, values["skipped"])
        metrics = Metrics(Tally.of(rollout.transition), {**values}, blank=blank)
        return OnPolicyState(learner, stream, state.schedule, key), metrics

    def update(
        self, learner: Learner, rollout: Rollout, goals: Goals, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        """Learn from a rollout of `learner.model` that has a column for each episode."""
        rows_key, actor_key, critic_key = jax.random.split(key, 3)
        model = learner.model
        relabeller = Relabeller(rollout, model, goals, self.gamma, self.reward, self.weighting)
        for_actor, for_critic, values = self.relabel(relabeller, rows_key)
        samples, found = _read(relabeller, for_actor)
        even_samples, even_found = _read(relabeller, for_critic)
        advantage = for_actor.weighted_return
        if model.critic is not None:
            mean, variance = even_samples.average.moments(even_found.advantage[0])  # Before any weighting.
            advantage = (found.advantage[0] - mean) / (jnp.sqrt(variance) + TINY)
        per_pair = for_actor.weight.sum() / jnp.maximum(values["pairs"], 1)
        (actor, opt_state, actor_values), (critic, critic_state, critic_values) = side_by_side(
            lambda: self._step_actor(learner, samples, advantage, per_pair, decay, actor_key),
            lambda: self._critic_fit(model.critic, learner.critic_state, even_samples, even_found, decay, critic_key),
        )
        improved = Learner(dataclasses.replace(model, actor=actor, critic=critic), opt_state, critic_state)
        skipped = values["pairs"] == 0
        learner = trees.select(skipped, learner, improved)
        # The normaliser is updated last, so that the update normalises observations as the collection did.
        model = dataclasses.replace(learner.model, normaliser=including_goals(model.normaliser, rollout, goals))
        return dataclasses.replace(learner, model=model), values | {"skipped": skipped} | actor_values | critic_values

    def relabel(self, relabeller: Relabeller, key: PRNGKeyArray) -> tuple[Rows, Rows, Values]:
        """Rows for the actor and for the critic. Goals are taken one at a time, and only the rows drawn are kept."""
        choice_key, rows_key = jax.random.split(key)
        true_goal, steps = relabeller.goals.desired(relabeller.successor), relabeller.rollout.first.size
        real = relabeller.rule(true_goal)
        behaviour = relabeller.log_prob(relabeller.goals.desired(relabeller.rollout.view.observation))

        def replayed(goal: Array, ruling: Ruling, key: PRNGKeyArray, *, used: Array, count: int) -> Any:
            log_ratio = None if ruling is real else relabeller.log_prob(goal) - behaviour
            ruling = ruling._replace(success=ruling.success | ~used)  # A goal that is met at the start is left out.
            pairs = relabeller.pairs(ruling, real, log_ratio)
            counts = jnp.stack([pairs.live[0].sum(), pairs.success.any(axis=0).sum()])
            return relabeller.rows(pairs, goal, count, key), counts

        parts, counts, used = [], jnp.zeros(2), jnp.ones(0, bool)
        if self.goals != 0:
            chosen, used = self._choose_goals(relabeller, choice_key)
            each = steps if self.sample_steps is None else math.ceil(self.sample_steps / len(used))
            keys = jax.random.split(rows_key, len(used))
            # Where there are fewer goals than places, they take several each, so that no draw is wasted.
            which = jnp.arange(len(used)) % jnp.maximum(used.sum(), 1)
            share = 1 / jnp.bincount(which, length=len(used))[which, None]
            rows, by_goal = relabeller.for_each(partial(replayed, used=used.any(), count=each), chosen[which], keys)
            parts = [trees.flat([dataclasses.replace(own, weight=share * own.weight) for own in rows])]
            counts = jnp.round((share * by_goal).sum(axis=0))
        if self.keep_original:
            rows, own = replayed(true_goal, real, rows_key, used=used.any() | (self.goals == 0), count=steps)
            parts, counts = [*parts, list(rows)], counts + own
        for_actor, for_critic = jax.tree.map(lambda *columns: jnp.concatenate(columns), *parts)
        values = {"goals": used.sum(), "pairs": counts[0], "pair_success_rate": counts[1] / jnp.maximum(counts[0], 1)}
        return for_actor, for_critic, values

    def policy(self, state: OnPolicyState) -> Policy:
        return Policy(state.learner.model)

    def _choose_goals(self, relabeller: Relabeller, key: PRNGKeyArray) -> tuple[Array, Array]:
        """The hindsight goals, and a mask of those to use, which is all false if no achieved goal moved."""
        goals, rollout = relabeller.goals, relabeller.rollout
        achieved, valid = goals.achieved(relabeller.successor), rollout.transition.valid
        start, desired = (get(rollout.view.observation)[0] for get in (goals.achieved, goals.desired))
        reached, start, desired = (
            array.astype(float).reshape(-1, valid.shape[1], start[0].size) for array in (achieved, start, desired)
        )
        resolution: ArrayLike | None = self.goal_resolution
        if resolution is None:
            resolution = _RESOLUTION * jnp.ptp(trees.flat(jnp.concatenate([reached, start, desired])), axis=0).max()
        moved = valid & (abs(reached - start).max(axis=-1) > resolution)
        usable = goal_choice.distinct(trees.flat(reached), moved.ravel(), resolution)
        count = min(self.goals or valid.size, valid.size)
        if self.goal_filter:
            rows, used = goal_choice.filtered(trees.flat(reached), usable, desired[0], count, key)
        else:
            rows, used = goal_choice.at_random(usable, count, key)
        return trees.flat(achieved)[rows], used

    def _step_actor(
        self, learner: Learner, samples: Samples, advantage: Array, per_pair: Scalar, decay: Any, key: PRNGKeyArray
    ) -> ActorStep:
        fisher_key, rule_key = jax.random.split(key)
        surrogate = Surrogate(learner.model.actor, samples, self.divergence, self.barrier_weight)
        if self.method == "policy-gradient":
            gradient = per_pair * surrogate.gradient(advantage, self.entropy_weight)
            optimiser = actor_optimiser(self, decay)
            negated, opt_state = optimiser.apply(gradient, -surrogate.params, learner.opt_state)  # −θ down is θ up.
            values = {"entropy": surrogate.average(surrogate.old.entropy()), "gradient_norm": jnp.linalg.norm(gradient)}
            return surrogate.unflatten(-negated), opt_state, values
        problem = surrogate.problem(advantage, part_from(self, TrustRegionSettings), decay, fisher_key)
        return surrogate.follow(self.step_rule, learner.opt_state, problem, rule_key)

    @property
    def _critic_fit(self) -> CriticFit:
        optimiser = critic_optimiser(self)
        return CriticFit(optimiser, epochs=self.critic_epochs, minibatch_size=self.minibatch_size)

    def _length(self, spec: EnvSpec) -> int:
        unstated = min(spec.episode_room or _ASSUMED_EPISODE_STEPS, _ASSUMED_EPISODE_STEPS)
        return self.episode_steps or spec.max_episode_steps or unstated

    def _episodes(self, spec: EnvSpec) -> int:
        return math.ceil(self.batch_steps / self._length(spec)) if self.batch_steps else _EPISODES


def _read(relabeller: Relabeller, rows: Rows) -> tuple[Samples, Estimate]:
    """The rows as normalised samples with their relabelled goals, and their one-step advantages."""
    rollout, model = relabeller.rollout, relabeller.model
    steps = rollout.view.observation, relabeller.successor, rollout.view.mask, rollout.action
    observation, successor, mask, action = jax.tree.map(lambda array: trees.flat(array)[rows.step], steps)
    observation, successor = (relabeller.goals.aimed_at(rows.goal, seen) for seen in (observation, successor))
    value = next_value = jnp.zeros_like(rows.reward)
    if model.critic is not None:
        value, next_value = model.value(observation), model.value(successor)
    advantage = rows.reward + relabeller.gamma * jnp.where(rows.terminated, 0.0, next_value) - value
    inputs = Inputs(model.normaliser(observation), mask)
    return Samples(inputs, action, rows.weight > 0, None, None, rows.weight), Estimate(advantage[None], value[None])
