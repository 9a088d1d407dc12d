"""The off-policy step, for one agent or a team: learn from the replay buffer, then collect a little more for it."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from surefoot import trees
from surefoot.algorithms.algorithm import Metrics
from surefoot.envs.envs import Envs
from surefoot.envs.goals import Goals
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError, SurefootWarning
from surefoot.experience.logged import Logged
from surefoot.experience.priorities import Priorities
from surefoot.experience.replay import Minibatch, Replay, size_that_fits
from surefoot.experience.rollout import Behaviour, Rollout, Stream, collect
from surefoot.experience.sampling import Drawn, Sampling
from surefoot.experience.tally import Tally
from surefoot.maths.descent import Values
from surefoot.networks.actor import output_size
from surefoot.networks.branches import branches_of, is_discrete
from surefoot.networks.normaliser import blind
from surefoot.settings import part_from
from surefoot.updates.gradient_steps import TD_ERRORS, gradient_steps, logged
from surefoot.updates.schedule import Decay, Schedule

if TYPE_CHECKING:
    from surefoot.algorithms.off_policy.base import AbstractOffPolicy
    from surefoot.algorithms.teams.base import AbstractTeam

_MOST_ROUNDING = 0.1

Read = Callable[[Array], Any]
"""Returns one of a round's minibatches by its index, with raw observations."""


class OffPolicyState(eqx.Module):
    learner: Any = eqx.field(metadata=trees.stored_as(""))
    replay: Replay
    stream: Stream = eqx.field(metadata=trees.stored_as(""))
    schedule: Schedule
    key: PRNGKeyArray
    logged: Logged | None = None
    """Any data that the user gave, from which half of each minibatch is drawn (Ball et al., 2023)."""

    @property
    def keys(self) -> tuple[PRNGKeyArray, ...]:
        """The random keys for learning, for collecting, and for the next state."""
        return tuple(jax.random.split(self.key, 3))

    @property
    def progress(self) -> Array:
        return self.schedule.progress(self.stream.env.total_steps)


@dataclasses.dataclass(frozen=True)
class ReplayDriver:
    """Has the algorithm `draw` minibatches, `normalise` each, `update` on it, and `observe` what is collected."""

    algorithm: "AbstractOffPolicy | AbstractTeam"
    decay: Decay
    epochs: int = 1
    hindsight: bool = False

    def block(self, envs: Envs) -> int:
        """The steps that each environment takes in a round."""
        return math.ceil(self.algorithm.batch_steps / envs.num_envs)

    def minibatches(self, envs: Envs) -> int:
        return max(1, round(self.algorithm.updates_per_step * self.block(envs) * envs.num_envs))

    def warmup_steps(self, spec: EnvSpec) -> int:
        usual = 0 if spec.logged_steps else min(max(5 * spec.assumed_episode_steps, 1000), 5000)
        return usual if self.algorithm.warmup_steps is None else self.algorithm.warmup_steps

    def replayed_rows(self, spec: EnvSpec) -> int:
        """How many of a minibatch's rows come from the replay buffer, and not from logged data."""
        return math.ceil(self.algorithm.minibatch_size / (2 if spec.logged_steps else 1))

    def exploration(self, spec: EnvSpec, horizon: ArrayLike, share: float = 1.0) -> Behaviour:
        given = {"warmup_steps": self.warmup_steps(spec), "horizon": horizon, "share": share}
        return part_from(self.algorithm, self.algorithm.behaviour, **given)

    @property
    def sampling(self) -> Sampling:
        return part_from(self.algorithm, Sampling)

    def replay_size(self, spec: EnvSpec, runs: int = 1) -> int:
        return self.algorithm.replay_size or size_that_fits(spec, share_frames=self.algorithm.share_frames, runs=runs)

    def goals(self, envs: Envs) -> Goals | None:
        return envs.goals() if self.hindsight else None

    def prepare(self, envs: Envs) -> None:
        steps = self.block(envs) * envs.num_envs
        ratio, warmup_steps = self.algorithm.updates_per_step, self.warmup_steps(envs.spec)
        if abs(self.minibatches(envs) / (ratio * steps) - 1) > _MOST_ROUNDING:
            raise SettingError(
                f"updates_per_step={ratio:g} comes to {ratio * steps:g} gradient steps for each batch of {steps}, "
                "which is far from a whole number. Raise batch_steps.",
                "updates_per_step",
            )
        if 0 < envs.planned_steps <= warmup_steps:
            advice = f"Nothing is learned in the first {warmup_steps:,} steps. Raise steps, or lower warmup_steps."
            warnings.warn(advice, SurefootWarning, stacklevel=7)

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OffPolicyState:
        learner_key, env_key, key = jax.random.split(key, 3)
        memory = self.exploration(envs.spec, horizon).blank_memory(envs.spec, envs.num_envs)
        stream = Stream(envs.batch().reset(env_key), memory)
        learner, view = blind(self.algorithm.init_learner(envs.spec, learner_key)), stream.env.view
        model = learner.model
        replay = Replay.blank(
            envs.spec,
            size=self.replay_size(envs.spec),
            num_envs=envs.num_envs,
            block=self.block(envs),
            hindsight=self.hindsight,
            prioritised=self.algorithm.prioritised,
            share_frames=self.algorithm.share_frames,
            action=jax.eval_shape(lambda: model.actor.step(model.normaliser(view.observation), view.mask)[0].mode()[0]),
        )
        logged = Logged.blank(envs.spec) if envs.spec.logged_steps else None
        return OffPolicyState(learner, replay, stream, Schedule(horizon, self.decay), key, logged)

    def step(self, envs: Envs, state: OffPolicyState) -> tuple[OffPolicyState, Metrics]:
        # Learning comes first, so that a step only reads the replay buffer: the loop writes the new rows in between.
        (learn_key, collect_key, _), minibatches = state.keys, self.minibatches(envs)

        @jax.jit
        def learn() -> tuple[Any, Values, Priorities | None]:
            drawn, read, summary = self.draw(state.replay, minibatches, state.progress, learn_key, self.goals(envs))
            learner, values, errors = self.learn(state, read, drawn.weight, minibatches)
            return learner, values | summary, self.sampling.priorities_after(state.replay, drawn.picks, errors)

        def wait() -> tuple[Any, Values, Priorities | None]:
            return state.learner, jax.tree.map(jnp.zeros_like, learn.eval_shape()[1]), state.replay.priorities

        learner, values, priorities = jax.lax.cond(self.is_warm(envs.spec, state), learn, wait)
        behaviour = self.exploration(envs.spec, state.schedule.horizon)
        acting = self.algorithm.held_back(envs.spec, state, dataclasses.replace(state, learner=learner)).learner.model
        stream, rollout = collect(
            envs.batch(), acting, state.stream, self.block(envs), collect_key, behaviour=behaviour
        )
        after, metrics = self.after_round(envs, state, learner, values, stream, rollout)
        replay = dataclasses.replace(state.replay, priorities=priorities).adding(rollout)
        return dataclasses.replace(after, replay=replay), metrics

    def is_warm(self, spec: EnvSpec, state: OffPolicyState) -> Array:
        return state.stream.env.total_steps >= max(1, self.warmup_steps(spec))

    def draw(
        self, replay: Replay, minibatches: int, progress: ArrayLike, key: PRNGKeyArray, goals: Goals | None
    ) -> tuple[Drawn, Read, Values]:
        """Sample that many minibatches. Returns their rows, a function that reads them, and metrics about them."""
        shape = minibatches, self.replayed_rows(replay.spec)
        drawn, summary = self.sampling.draw(replay, shape, progress, jax.random.split(key)[0])
        return drawn, self.algorithm.reader(replay, drawn.picks, jax.random.fold_in(key, 2), goals), summary

    def learn(
        self, state: OffPolicyState, read: Read, weights: Array | None, minibatches: int
    ) -> tuple[Any, Values, Array | None]:
        """The learner after a round's gradient steps, their metrics, and with `weights` each row's TD error."""
        algorithm, learner, count = self.algorithm, state.learner, minibatches * self.epochs
        shape = count, 2, algorithm.minibatch_size, output_size(learner.model.spec.actions)
        drawn = jnp.arange(count) // self.epochs, jax.random.normal(jax.random.split(state.keys[0])[1], shape)
        # Targets start as exact copies, also of networks that `start_from` has put in since `init`.
        learner = trees.select(learner.updates == 0, learner.with_targets_copied(), learner)

        replayed = None
        if state.logged:
            replayed = self.replayed_rows(state.replay.spec)
            half = minibatches, algorithm.minibatch_size - replayed
            picks = state.logged.uniform(half, jax.random.fold_in(state.keys[0], 3))
            read = partial(self._with_logged_rows, read, state.logged, picks, learner.model.spec)
            weights = None if weights is None else jnp.concatenate([weights, jnp.ones(half)], axis=1)

        def minibatch(learner: Any, index: Array) -> Any:
            batch = algorithm.normalise(learner, read(index))
            return batch if weights is None else dataclasses.replace(batch, weight=weights[index])

        decay = state.schedule(state.stream.env.total_steps)
        learner, values = gradient_steps(algorithm.update, learner, drawn, minibatch, count, decay)
        errors = None if weights is None else values.pop(TD_ERRORS)[self.epochs - 1 :: self.epochs, :replayed]
        return learner, values, errors

    def _with_logged_rows(self, read: Read, logged: Logged, picks: Array, spec: EnvSpec, index: Array) -> Minibatch:
        own, more = read(index), logged.minibatch(picks[index], self.algorithm.gamma)
        if is_discrete(spec.actions):
            more = dataclasses.replace(more, action=branches_of(spec.actions).of_flat(more.action))
        return jax.tree.map(lambda *halves: jnp.concatenate(halves, dtype=halves[0].dtype), own, more)

    def after_round(
        self, envs: Envs, state: OffPolicyState, learner: Any, values: Values, stream: Stream, rollout: Rollout
    ) -> tuple[OffPolicyState, Metrics]:
        """The next state and the metrics, from what was learned and collected. The replay buffer is unchanged."""
        decay, waiting = state.schedule(state.stream.env.total_steps), ~self.is_warm(envs.spec, state)
        learner, observed = self.algorithm.observe(learner, rollout, self.goals(envs), decay)
        stream = _checked(stream, rollout, envs.spec)
        after = dataclasses.replace(state, learner=learner, stream=stream, key=state.keys[2])
        values, blank = logged(values, waiting)
        row: dict[str, ArrayLike] = {**values, **observed, "gradient_steps": learner.updates}
        return after, Metrics(Tally.of(rollout.transition), row, blank={**blank}, warming_up=waiting)


def _checked(stream: Stream, rollout: Rollout, spec: EnvSpec) -> Stream:
    """The stream, with a fault recorded if the replay buffer's dtype would alter an observation."""
    seen = zip(rollout.view.observation, rollout.transition.successor, strict=True)
    faults = stream.env.faults.after(
        spec, stream.env.steps, stored=[jnp.concatenate(pair).swapaxes(0, 1) for pair in seen]
    )
    return eqx.tree_at(lambda old: old.env.faults, stream, faults)
