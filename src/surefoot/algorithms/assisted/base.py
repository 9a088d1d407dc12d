"""An on-policy round around a gradient estimator: what NPG, VPG and PicCoLO do when they are given one."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.assisted import simulators
from surefoot.algorithms.assisted.estimators import Reading, StateBaseline
from surefoot.algorithms.assisted.learned import LearnedWorld
from surefoot.algorithms.assisted.settings import AbstractAssistedSettings
from surefoot.algorithms.assisted.sigmas import measure_sigmas
from surefoot.algorithms.on_policy.base import Learner, OnPolicyState
from surefoot.envs.batch import Batch
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.experience.samples import Samples
from surefoot.experience.tally import Tally
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.control_variates import Parts
from surefoot.maths.descent import Values
from surefoot.networks.actor import Actor
from surefoot.networks.model import Model


class Assistance(eqx.Module):
    simulated: Stream | None
    world: LearnedWorld | None
    part_sums: Parts
    rounds: Int[Array, ""]


class AssistedState(OnPolicyState):
    assistance: Assistance


class Lesson(NamedTuple):
    """What a real batch says of the actor that played it."""

    reading: Reading
    samples: Samples
    gradient: Vector
    """A mean over the steps."""
    decay: Scalar
    number: Int[Array, ""]
    """Updates of the actor before this one. It is negative during the warm-up."""


Simulate = Callable[[Model, Stream, PRNGKeyArray], tuple[Stream, Reading]]
"""A simulated batch."""


class AbstractAssisted(AbstractAssistedSettings):
    """Nothing is fitted to a real batch until that batch's gradient has been taken."""

    def ascend(
        self, actor: Actor, optimiser: PyTree, lesson: Lesson, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        """A better actor, from the lesson's gradient."""
        raise NotImplementedError

    def advance(
        self, learner: Learner, lesson: Lesson, simulate: Simulate, stream: Stream | None, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Stream | None, Values]:
        """`ascend`, once the warm-up is over."""
        before = learner.model.actor, learner.actor_optimiser
        actor, optimiser, values = self.ascend(*before, lesson, key)
        return *trees.select(lesson.number >= 0, (actor, optimiser), before), stream, values

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> OnPolicyState:
        state = super().init(envs, horizon, key)
        if self.estimator is None:
            return state
        world_key, stream_key = jax.random.split(jax.random.fold_in(state.key, 1))
        model, world, stream = state.learner.model, None, None
        if simulators.is_learned(self.chosen_simulator):
            world = LearnedWorld.make(envs.spec, self.model_sizes, self.model_replay_size, world_key)
            first = state.stream.env.view.observation[0].reshape(envs.num_envs, -1)
            world = dataclasses.replace(world, starts=world.starts.adding(first, jnp.ones(envs.num_envs, bool)))
        if self.plays_in_simulator:
            stream = Stream.start(simulators.simulator_batch(envs, self.chosen_simulator, world), model, stream_key)
        sums = Parts(*[jnp.zeros_like(ravel_pytree(model.actor)[0])] * 4)
        return AssistedState(
            state.learner, state.stream, state.schedule, state.key, Assistance(stream, world, sums, jnp.int32(0))
        )

    def step(self, envs: Envs, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]:
        if not isinstance(state, AssistedState):
            return super().step(envs, state)
        collect_key, update_key, diagnostic_key, key = jax.random.split(state.key, 4)
        (steps, room), model, aid = self.rollout_steps(envs), state.learner.model, state.assistance
        decay = state.schedule(state.stream.env.total_steps)
        stream, rollout = collect(envs.batch(), model, state.stream, steps, collect_key, finish_within=room)
        learner, after, values = self.assisted_update(
            envs, state.learner.primed(rollout), aid, rollout, decay=decay, key=update_key
        )
        warming_up = aid.rounds < self._rounds(self.normaliser_steps) + self._rounds(self.warmup_steps)
        diagnosis, blank = self._diagnosis(envs, model, aid.rounds, diagnostic_key)
        metrics = Metrics(Tally.of(rollout.transition), {**values, **diagnosis}, blank=blank, warming_up=warming_up)
        return AssistedState(learner, stream, state.schedule, key, after), metrics

    def assisted_update(
        self, envs: Envs, learner: Learner, aid: Assistance, rollout: Rollout, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Assistance, Values]:
        """Learn from a real rollout of `learner.model`. Of the environments, it touches only the simulator."""
        keys, stream, world = iter(jax.random.split(key, 6)), aid.simulated, aid.world
        fitting = aid.rounds >= self._rounds(self.normaliser_steps)
        number = aid.rounds - self._rounds(self.normaliser_steps) - self._rounds(self.warmup_steps)
        values: Values = {}

        def simulate(model: Model, stream: Stream, key: PRNGKeyArray) -> tuple[Stream, Reading]:
            batch = simulators.simulator_batch(envs, self.chosen_simulator, world)
            steps, room = (
                math.ceil((self.simulated_steps or self.batch_steps) / batch.size),
                self.rollout_steps(envs)[1],
            )
            stream, played = collect(batch, model, stream, steps, key, finish_within=room)
            return stream, self.read(model, played)

        if self.critic_data != "real":
            assert stream is not None
            stream, imagined = simulate(learner.model, stream, next(keys))
            learner, values = self._fitted(learner, imagined, fitting, decay, next(keys))
        reading = self.read(learner.model, rollout)
        batch = simulators.simulator_batch(envs, self.chosen_simulator, world) if self.simulates else None
        parts, samples = (
            self._parts(learner.model, reading, batch, number, next(keys)),
            Samples.of(rollout, learner.model.normaliser),
        )
        lesson = Lesson(
            reading, samples, parts.total + self.entropy_gradient(learner.model.actor, samples), decay, number
        )
        if self.critic_data != "simulated":
            learner, values = self._fitted(learner, reading, fitting, decay, next(keys))
        if world is not None:
            world, model_values = world.fitted(rollout, learner.model.actor, self.model_updates, next(keys))
            values |= model_values
        actor, optimiser, stream, own_values = self.advance(learner, lesson, simulate, stream, next(keys))
        # The normaliser moves last, and only by real data: it is part of the policy.
        normaliser = learner.model.normaliser.including(rollout.view.observation, rollout.average)
        normaliser = trees.select(fitting & (self.normaliser_steps is not None), learner.model.normaliser, normaliser)
        model = dataclasses.replace(learner.model, actor=actor, normaliser=normaliser)
        sums = jax.tree.map(jnp.add, aid.part_sums, parts)
        for name, part, total in zip(Parts._fields, parts, sums, strict=True):
            values |= {
                f"{name}_norm": jnp.linalg.norm(part),
                f"{name}_mean_norm": jnp.linalg.norm(total) / (aid.rounds + 1),
            }
        values |= {} if stream is None else {"simulated_steps": stream.env.total_steps}
        return (
            Learner(model, optimiser, learner.critic_state),
            Assistance(stream, world, sums, aid.rounds + 1),
            values | own_values,
        )

    def read(self, model: Model, rollout: Rollout) -> Reading:
        assert self.estimator is not None
        return self.estimator.read(model, rollout, self.gamma, self.advantage_lambda)

    def entropy_gradient(self, actor: Actor, samples: Samples) -> Vector | float:
        if not self.entropy_weight:
            return 0.0
        gradient = jax.grad(lambda actor: samples.average.share(actor(samples.inputs).entropy()))(actor)
        return self.entropy_weight * samples.average.total(ravel_pytree(gradient)[0])

    def _parts(
        self, model: Model, reading: Reading, simulator: Batch | None, number: Array, key: PRNGKeyArray
    ) -> Parts:
        estimator, average = self.estimator, reading.rollout.average
        assert estimator is not None
        if isinstance(estimator, StateBaseline) and not self.centres_advantages:
            estimator = StateBaseline(centre=False)

        def chosen() -> Parts:
            return estimator.parts(model, reading, simulators.restartable(simulator), key)

        def plain() -> Parts:
            return StateBaseline(centre=False).parts(model, reading, None, key)

        sums = jax.lax.cond(number < self.plain_updates, plain, chosen) if self.plain_updates else chosen()
        return jax.tree.map(lambda part: average.total(part) / jnp.maximum(average.count, 1), sums)

    def _fitted(
        self, learner: Learner, reading: Reading, wanted: Bool[Array, ""], decay: Any, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        model, samples = learner.model, Samples.of(reading.rollout, learner.model.normaliser)
        before = model.critic, learner.critic_state
        critic, critic_state, values = self.critic_fit(*before, samples, reading.found, decay, key)
        critic, critic_state = trees.select(wanted, (critic, critic_state), before)
        return Learner(dataclasses.replace(model, critic=critic), learner.actor_optimiser, critic_state), values

    def _diagnosis(self, envs: Envs, model: Model, rounds: Array, key: PRNGKeyArray) -> tuple[Values, dict[str, Any]]:
        """Its columns, and which of them are blank."""
        copies = simulators.restartable(envs.batch())
        if self.diagnose_every is None or copies is None:
            return {}, {}

        def measure() -> Values:
            found = measure_sigmas(copies, model, self.gamma, self.diagnostic_time, self.diagnostic_samples, key)
            sigmas = {f"sigma_{name}": sigma for name, sigma in found.by_name.items()}
            return sigmas | {"diagnostic_survivors": found.survivors, "diagnostic_steps": found.steps}

        due = rounds % self.diagnose_every == 0
        values = jax.lax.cond(due, measure, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(measure)))
        unmeasured = values["diagnostic_survivors"] == 0
        return values, {name: unmeasured if name.startswith("sigma") else ~due for name in values}

    def _rounds(self, steps: int | None) -> int:
        return math.ceil((steps or 0) / self.batch_steps)
