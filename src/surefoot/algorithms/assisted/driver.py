"""The on-policy step with a gradient estimator. PicCoLO uses it, and so do VPG and NPG when given an estimator."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.assisted import simulators
from surefoot.algorithms.assisted.estimators import Reading, StateBaseline
from surefoot.algorithms.assisted.learned import LearnedWorld
from surefoot.algorithms.assisted.settings import ModelAssistance
from surefoot.algorithms.assisted.sigmas import for_sigmas, measure_sigmas
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.algorithms.on_policy.driver import OnPolicyState, RolloutDriver, room_to_finish
from surefoot.envs.envs import Envs, Restartable
from surefoot.envs.python.states import NoRestartError
from surefoot.envs.sources import Source
from surefoot.errors import SettingError
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.experience.samples import Samples
from surefoot.experience.tally import Tally
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.control_variates import Parts
from surefoot.maths.descent import Values
from surefoot.networks.actor import Actor
from surefoot.networks.model import Model
from surefoot.settings import part_from
from surefoot.updates.policy_gradient import Learner


class Assistance(eqx.Module):
    simulated: Stream | None
    world: LearnedWorld | None
    part_sums: Parts
    rounds: Int[Array, ""]


class AssistedLearner(Learner):
    assistance: Assistance = eqx.field(kw_only=True)


class GradientBatch(NamedTuple):
    """A real rollout, with the estimated policy gradient of the actor that collected it."""

    reading: Reading
    samples: Samples
    gradient: Vector
    """The policy gradient, as a mean over the steps."""
    number: Int[Array, ""]
    """The number of actor updates before this one. It is negative during the warm-up."""
    simulate: Callable[[Model, Any, PRNGKeyArray], tuple[Stream, Reading]]
    """Collects a batch in the simulator, continuing from the given stream."""

    def after_warmup(self, learner: Learner, actor: Actor, opt_state: PyTree) -> Learner:
        """The learner with this actor and optimiser state, once the warm-up is over."""
        actor, opt_state = trees.select(self.number >= 0, (actor, opt_state), (learner.model.actor, learner.opt_state))
        return dataclasses.replace(learner, model=dataclasses.replace(learner.model, actor=actor), opt_state=opt_state)


class AssistedDriver:
    """Estimates a real batch's gradient before anything is fitted to that batch, then passes it to `update`."""

    splittable = None

    def __init__(self, algorithm: AbstractOnPolicy, update: Callable[..., tuple[Any, Values]]) -> None:
        self._algorithm, self._update, self._settings = algorithm, update, part_from(algorithm, ModelAssistance)
        assert self._settings.estimator is not None
        self._estimator = self._settings.estimator
        self._warmup_rounds = self._rounds(self._settings.normaliser_steps) + self._rounds(self._settings.warmup_steps)

    def stays_compiled(self, source: Source) -> bool:
        return source.compiled and (self._settings.simulator_source(source) or source).compiled

    def prepare(self, envs: Envs) -> None:
        settings, imagined = self._settings, None
        if envs.spec.agents:
            raise SettingError("An estimator serves one agent, and this is a team. Leave estimator out.", "estimator")
        if simulators.is_learned(settings.chosen_simulator):
            simulators.require_learnable(envs.source, settings.chosen_simulator)
        elif source := settings.simulator_source(envs.source):
            if settings.plays_in_simulator and self.rollout_steps(envs)[1] and not source.can_pause:
                raise SettingError(
                    "Whole episodes need environments that can wait for one another, which those of a vector "
                    "environment cannot. Give the simulator as an id, a class or a factory of single environments.",
                    "simulator",
                )
            if self._estimator.needs_simulator:
                with _blaming("estimator"):
                    imagined = simulators.open_for_imagining(envs, source)
            if settings.plays_in_simulator:
                envs.add_batch(simulators.BATCH, source)
        if refusal := self._estimator.refusal(envs.spec, imagined):
            raise SettingError(refusal, "estimator")
        if settings.diagnose_every:
            with _blaming("diagnose_every"):
                for_sigmas(envs)
        if settings.diagnose_every and (limit := envs.spec.max_episode_steps) and settings.diagnostic_time >= limit:
            raise SettingError(
                f"Episodes end after {limit} steps, before diagnostic_time={settings.diagnostic_time}. Lower it.",
                "diagnostic_time",
            )

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OnPolicyState:
        state, settings = RolloutDriver(self._algorithm).init(envs, horizon, key), self._settings
        world_key, stream_key = jax.random.split(jax.random.fold_in(state.key, 1))
        model, world, stream = state.learner.model, None, None
        if simulators.is_learned(settings.chosen_simulator):
            world = LearnedWorld.make(envs.spec, settings.model_sizes, settings.model_replay_size, world_key)
            first = state.stream.env.view.observation[0].reshape(envs.num_envs, -1)
            world = dataclasses.replace(world, starts=world.starts.adding(first))
        if settings.plays_in_simulator:
            stream = Stream.start(simulators.simulator_batch(envs, settings.chosen_simulator, world), model, stream_key)
        assistance = Assistance(stream, world, Parts(*[jnp.zeros_like(ravel_pytree(model.actor)[0])] * 4), jnp.int32(0))
        learner = AssistedLearner(model, state.learner.opt_state, state.learner.critic_state, assistance=assistance)
        return dataclasses.replace(state, learner=learner)

    def step(self, envs: Envs, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]:
        collect_key, update_key, diagnostic_key, key = jax.random.split(state.key, 4)
        (steps, room), before = self.rollout_steps(envs), cast(AssistedLearner, state.learner)
        decay, rounds = state.schedule(state.stream.env.total_steps), before.assistance.rounds
        stream, rollout = collect(envs.batch(), before.model, state.stream, steps, collect_key, finish_within=room)
        learner, values = self.learn(envs, before.primed(rollout), rollout, decay=decay, key=update_key)
        diagnosis, blank = self._diagnosis(envs, before.model, rounds, diagnostic_key)
        tally, warming_up = Tally.of(rollout.transition), rounds < self._warmup_rounds
        metrics = Metrics(tally, {**values, **diagnosis}, blank=blank, warming_up=warming_up)
        return OnPolicyState(learner, stream, state.schedule, key), metrics

    def learn(
        self, envs: Envs, learner: AssistedLearner, rollout: Rollout, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[AssistedLearner, Values]:
        """Learn from a real rollout of `learner.model`. Only the simulator is stepped, never the real environment."""
        keys, aid, settings = iter(jax.random.split(key, 6)), learner.assistance, self._settings
        stream, world, values = aid.simulated, aid.world, Values()
        fitting, number = aid.rounds >= self._rounds(settings.normaliser_steps), aid.rounds - self._warmup_rounds

        def simulate(model: Model, stream: Any, key: PRNGKeyArray) -> tuple[Stream, Reading]:
            batch = simulators.simulator_batch(envs, settings.chosen_simulator, world)
            steps, room = self.simulated_steps(envs, batch.size)
            stream, played = collect(batch, model, stream, steps, key, finish_within=room)
            return stream, self.read(model, played)

        if settings.critic_data != "real":
            stream, imagined = simulate(learner.model, stream, next(keys))
            learner, values = self._fitted(learner, imagined, fitting, number, decay, next(keys))
        reading, samples = self.read(learner.model, rollout), Samples.of(rollout, learner.model.normaliser)
        imagines = self._estimator.needs_simulator
        simulator = simulators.for_imagining(envs, settings.chosen_simulator, world) if imagines else None
        parts = self._parts(learner.model, reading, simulator, number, next(keys))
        gradient = parts.total + self._entropy_gradient(learner.model.actor, samples)

        if settings.critic_data != "simulated":
            learner, values = self._fitted(learner, reading, fitting, number, decay, next(keys))
        if world is not None:
            updates = {
                net: jnp.where(number < 0, count, settings.model_updates)
                for net, count in settings.warmup_updates.items()
            }
            most = max(settings.model_updates, *settings.warmup_updates.values())
            world, model_values = world.fitted(rollout, learner.model.actor, most, next(keys), updates)
            values |= model_values
        sums = jax.tree.map(jnp.add, aid.part_sums, parts)
        learner = dataclasses.replace(learner, assistance=Assistance(stream, world, sums, aid.rounds + 1))
        batch = GradientBatch(reading, samples, gradient, number, simulate)
        learner, actor_values = self._update(learner, batch, decay=decay, key=next(keys))

        # The normaliser is updated last, and only from real data: it is part of the policy.
        normaliser = learner.model.normaliser.including(rollout.view.observation, rollout.average)
        frozen = fitting & (settings.normaliser_steps is not None)
        normaliser = trees.select(frozen, learner.model.normaliser, normaliser)
        model = dataclasses.replace(learner.model, normaliser=normaliser)
        for name, part, total in zip(Parts._fields, parts, sums, strict=True):
            values[f"{name}_norm"] = jnp.linalg.norm(part)
            values[f"{name}_mean_norm"] = jnp.linalg.norm(total) / (aid.rounds + 1)
        if learner.assistance.simulated is not None:
            values["simulated_steps"] = learner.assistance.simulated.env.total_steps
        return dataclasses.replace(learner, model=model), values | actor_values

    def rollout_steps(self, envs: Envs) -> tuple[int, int]:
        steps, room = self._algorithm.rollout_steps(envs)
        return steps, room if self._estimator.bootstrap else room_to_finish(envs)

    def simulated_steps(self, envs: Envs, num_envs: int) -> tuple[int, int]:
        """Like `rollout_steps`, for a simulator with `num_envs` environments."""
        steps = self._settings.simulated_steps or self._algorithm.batch_steps
        return math.ceil(steps / num_envs), self.rollout_steps(envs)[1]

    def read(self, model: Model, rollout: Rollout) -> Reading:
        return self._estimator.read(model, rollout, self._algorithm.gamma, self._algorithm.advantage_lambda)

    def _entropy_gradient(self, actor: Actor, samples: Samples) -> Vector | float:
        if not self._algorithm.entropy_weight:
            return 0.0
        gradient = jax.grad(lambda actor: samples.average.share(actor(samples.inputs).entropy()))(actor)
        return self._algorithm.entropy_weight * samples.average.total(ravel_pytree(gradient)[0])

    def _parts(
        self, model: Model, reading: Reading, simulator: Restartable | None, number: Array, key: PRNGKeyArray
    ) -> Parts:
        estimator, average = self._estimator, reading.rollout.average
        if isinstance(estimator, StateBaseline) and not self._algorithm.centres_advantages:
            estimator = StateBaseline(centre=False)

        def chosen() -> Parts:
            return estimator.parts(model, reading, simulator, key)

        def plain() -> Parts:
            return StateBaseline(centre=False).parts(model, reading, None, key)

        plain_updates = self._settings.plain_updates
        sums = jax.lax.cond(number < plain_updates, plain, chosen) if plain_updates else chosen()
        return jax.tree.map(lambda part: average.total(part) / jnp.maximum(average.count, 1), sums)

    def _fitted(
        self,
        learner: AssistedLearner,
        reading: Reading,
        wanted: Bool[Array, ""],
        number: Array,
        decay: Any,
        key: PRNGKeyArray,
    ) -> tuple[AssistedLearner, Values]:
        model, samples = learner.model, Samples.of(reading.rollout, learner.model.normaliser)
        before = model.critic, learner.critic_state
        fit, arguments = self._algorithm.critic_fit, (*before, samples, reading.found, decay, key)
        if (epochs := self._settings.warmup_critic_epochs) is None:
            critic, critic_state, values = fit(*arguments)
        else:
            warm_up = dataclasses.replace(fit, epochs=epochs)
            critic, critic_state, values = jax.lax.cond(
                number < 0, lambda: warm_up(*arguments), lambda: fit(*arguments)
            )
        critic, critic_state = trees.select(wanted, (critic, critic_state), before)
        model = dataclasses.replace(model, critic=critic)
        return dataclasses.replace(learner, model=model, critic_state=critic_state), values

    def _diagnosis(self, envs: Envs, model: Model, rounds: Array, key: PRNGKeyArray) -> tuple[Values, dict[str, Any]]:
        """The variance diagnostic's metrics, and for each whether it went unmeasured in this update."""
        settings, gamma = self._settings, self._algorithm.gamma
        if settings.diagnose_every is None:
            return {}, {}
        real = for_sigmas(envs)

        def measure() -> Values:
            found = measure_sigmas(real, model, gamma, settings.diagnostic_time, settings.diagnostic_samples, key)
            sigmas = {f"sigma_{name}": sigma for name, sigma in found.by_name.items()}
            return sigmas | {"diagnostic_survivors": found.survivors, "diagnostic_steps": found.steps}

        due = rounds % settings.diagnose_every == 0
        values = jax.lax.cond(due, measure, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(measure)))
        unmeasured = values["diagnostic_survivors"] == 0
        return values, {name: unmeasured if name.startswith("sigma") else ~due for name in values}

    def _rounds(self, steps: int | None) -> int:
        return math.ceil((steps or 0) / self._algorithm.batch_steps)


@contextlib.contextmanager
def _blaming(setting: str) -> Iterator[None]:
    try:
        yield
    except NoRestartError as error:
        raise SettingError(str(error), setting) from None
