"""Fitting a run's first actor to a controller, on the states that the actor itself reaches too (Ross et al., 2011)."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import Simulator
from surefoot.envs.sources import Need, Source
from surefoot.errors import SettingError, warn
from surefoot.evaluation.choosers import Choose, FunctionChooser, PolicyChooser
from surefoot.evaluation.controllers import Controller
from surefoot.evaluation.wave import Wave
from surefoot.maths.average import Average
from surefoot.maths.descent import Optimiser, Values
from surefoot.maths.returns import discounted_sums
from surefoot.networks.actor import Actor, flat_action
from surefoot.networks.greedy import GreedyActor
from surefoot.networks.model import AbstractModel
from surefoot.networks.policy import Policy
from surefoot.storage.policy_file import check_spaces
from surefoot.updates.imitation import EXPLORATION_STD, imitation_loss

_ROUNDS, _PASSES, _STEPS_IN_A_PASS, _MINIBATCH, _RATE, _WINDOW = 5, 8, 250, 256, 3e-3, 32
_MOST_UNEXPLAINED = 0.3


class Lessons(NamedTuple):
    """Steps in the order that they were played, each with the action that the controller would have taken."""

    observation: Leaves
    mask: Any
    label: Any
    reward: Any
    terminated: Any
    first: Any


def imitating(
    model: AbstractModel,
    controller: Controller,
    source: Source,
    steps: int | None,
    gamma: float,
    seed: int,
    pulse: Callable[[], None],
) -> AbstractModel:
    """`model`, fitted to the controller in `steps` steps. In the first of some rounds the controller itself plays."""
    if model.reads_previous_step or model.spec.agents or not hasattr(model.actor, "step"):
        raise SettingError(
            "A controller can start one agent's plain actor, which this run does not have.", "start_from"
        )
    if isinstance(controller, Policy):
        check_spaces(controller.model.spec, source.spec, "start_from")
    steps = steps or min(max(50 * source.spec.assumed_episode_steps, 2000), 25_000)
    model = trees.replace(model, Actor, lambda actor: actor.with_log_std_within(most=math.log(EXPLORATION_STD)))
    each, random, played = math.ceil(steps / _ROUNDS), np.random.default_rng([seed, 1]), list[Lessons]()
    with contextlib.closing(source.open(Need(source.fixed_size or 1, 0, exact=True, entropy=(seed, 1)))) as simulator:
        for _ in range(_ROUNDS):
            played.append(_played(simulator, controller, Policy(model) if played else None, model, each, random, pulse))
            # Every round has arrays of the same shapes, and so the same program. It reads only what has been played.
            lessons = jax.tree.map(
                lambda *parts: np.concatenate(parts), *played, *[played[0]] * (_ROUNDS - len(played))
            )
            model, unexplained = _fitted(
                model, lessons, len(played) * each, gamma, jax.random.key(random.integers(2**31))
            )
    if not unexplained <= _MOST_UNEXPLAINED:
        warn(
            f"The actor explains only {max(0, 1 - float(unexplained)):.0%} of the variance of start_from's actions. "
            "If the controller remembers something, such as an integral, put that in the observation or set "
            "recurrent=True. Otherwise raise imitation_steps or hidden_sizes."
        )
    return model


def _played(
    simulator: Simulator,
    controller: Controller,
    student: Policy | None,
    model: AbstractModel,
    steps: int,
    random: np.random.Generator,
    pulse: Callable[[], None],
) -> Lessons:
    """That many steps of the `student`, which samples; or without one, of the controller."""
    records, rows = simulator.records, list[Lessons]()
    spec, size = records.spec, len(records.table)
    while len(rows) < steps:
        simulator.reset(random.integers(2**31, size=size).tolist())
        ask: Choose = (
            PolicyChooser(controller, spec.masked, None)
            if isinstance(controller, Policy)
            else FunctionChooser(controller, spec)
        )
        own = student and PolicyChooser(student, spec.masked, random.integers(2**32, size=size, dtype=np.uint32))
        wave, begun, ended = Wave(range(1), size, spec, steps), len(rows), False
        while len(rows) < steps and not ended:
            pulse()
            wave.check(len(rows) - begun, observation=records.observation, mask=records.mask if spec.masked else None)
            wave.check(len(rows) - begun + 1, action=(label := ask(records)))
            seen = tuple(part[:1].copy() for part in model.spec.narrowed(records.observation))
            mask = records.mask[:1].copy() if spec.masked else None
            simulator.step(own(records) if own else label, wave.playing)
            wave.check(len(rows) - begun + 1, reward=records.reward)
            outcome = np.float32(records.reward[:1]), records.terminated[:1].copy(), np.array([len(rows) == begun])
            rows.append(Lessons(seen, mask, [part[:1] for part in label], *outcome))
            ended = records.terminated[0] or records.truncated[0]
    lessons = jax.tree.map(lambda *parts: np.concatenate(parts), *rows)
    return lessons._replace(label=flat_action(spec.actions, lessons.label))


@jax.jit
def _fitted(model: Any, lessons: Lessons, count: Array, gamma: float, key: PRNGKeyArray) -> tuple[Any, Scalar]:
    """The model, fitted to the first `count` lessons; and the share of the labels' variance that it leaves."""
    average, actions = Average(jnp.arange(len(lessons.first)) < count), model.spec.actions
    model = dataclasses.replace(model, normaliser=model.normaliser.emptied().including(lessons.observation, average))
    if hasattr(model, "rewards"):
        model = dataclasses.replace(model, rewards=model.rewards.empty().including(lessons.reward, average))
    window = min(_WINDOW, len(lessons.first) // _ROUNDS) if model.remembers else 1
    rows = lessons._replace(observation=model.normaliser(lessons.observation), reward=_returns(lessons, average, gamma))

    def unrolled(actor: Any, rows: Lessons, memory: Any) -> tuple[Any, Any]:
        """The distributions of rows that are shaped (time, batch), and the memory before each."""
        if memory is None:
            return actor.step(rows.observation, rows.mask, None)

        def step(memory: Any, now: Lessons) -> tuple[Any, Any]:
            distribution, after = actor.step(now.observation, now.mask, memory, now.first)
            return after, (distribution, memory)

        return jax.lax.scan(step, memory, rows)[1]

    def in_order(actor: Any) -> tuple[Any, Any]:
        return unrolled(actor, jax.tree.map(lambda part: part[:, None], rows), actor.blank_memory(1))

    def one_pass(number: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        memories = in_order(eqx.combine(carry[0], fixed))[1] if model.remembers else None

        def step(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            done = number * _STEPS_IN_A_PASS + i
            starts = jax.random.randint(jax.random.fold_in(key, done), (_MINIBATCH // window,), 0, count - window + 1)
            batch = jax.tree.map(lambda part: part[starts + jnp.arange(window)[:, None]], rows)

            def loss(weights: Any) -> tuple[Scalar, Values]:
                actor = eqx.combine(weights, fixed)
                if isinstance(actor, GreedyActor):
                    return _q_network_loss(actor, batch, model.rewards.magnitude, gamma), {}
                distribution, _ = unrolled(actor, batch, None if memories is None else memories[starts, 0])
                return imitation_loss(distribution, batch.label, actions).mean(), {}

            return (
                Optimiser(_RATE, max_norm=1.0).decayed(1 - done / (_PASSES * _STEPS_IN_A_PASS)).step(loss, *carry)[:2]
            )

        return jax.lax.fori_loop(0, _STEPS_IN_A_PASS, step, carry)

    weights, fixed = eqx.partition(model.actor, eqx.is_inexact_array)
    actor = eqx.combine(jax.lax.fori_loop(0, _PASSES, one_pass, (weights, Optimiser(_RATE).init(weights)))[0], fixed)
    own = flat_action(actions, [part[:, 0] for part in actor.to_env(in_order(actor)[0].mode())], jnp)
    unexplained = average((own - lessons.label) ** 2).sum() / (average.moments(lessons.label)[1].sum() + 1e-3)
    return dataclasses.replace(model, actor=actor), unexplained


def _q_network_loss(actor: GreedyActor, batch: Lessons, reward_unit: Scalar, gamma: float) -> Scalar:
    """DQN's policy is its critic, which must rank the label first and also start near the true values."""
    by_value = actor(batch.observation, batch.mask)
    error = actor.critic(batch.observation, by_value.mode())[..., 0] - batch.reward / reward_unit
    return imitation_loss(by_value, batch.label, actor.critic.actions).mean() + (1 - gamma + 1e-3) * jnp.mean(error**2)


def _returns(lessons: Lessons, average: Average, gamma: float) -> Array:
    """Each step's discounted return. After a truncation, the mean reward is taken to go on."""
    ends = jnp.roll(lessons.first, -1)
    later = average(lessons.reward) / (1 - jnp.minimum(gamma, 0.999) * (1 - average(lessons.terminated)))
    return discounted_sums(lessons.reward + gamma * (ends & ~lessons.terminated) * later, gamma * ~ends)
