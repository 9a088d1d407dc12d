"""One off-policy learner here, with its collectors and its replay buffer on Ray.

In each round the collectors act, the replay actor stores the last round's steps and draws the next one's minibatches,
and the learner trains, all at once. Whoever is done first waits, so `updates_per_step` holds exactly.
"""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from surefoot import trees
from surefoot.algorithms.off_policy.driver import ReplayDriver
from surefoot.envs.envs import Envs
from surefoot.envs.python.launch import Launch, WorkerLostError, end
from surefoot.envs.sources import module_changes
from surefoot.errors import SurefootError, SurefootWarning
from surefoot.experience.store import Store, trimmed
from surefoot.maths.descent import Values
from surefoot.training.cluster.ray import Actor, Cluster
from surefoot.training.cluster.replay_roles import Collector, ReplayActor, joined
from surefoot.training.programs.base import AbstractProgram, Chunk, Order, one_update
from surefoot.training.programs.checks import checked
from surefoot.training.programs.compiling import RUN_FAST, compiler_options


class Relay(NamedTuple):
    """A state without its replay buffer, and futures of its round's steps, which may not have been stored yet."""

    state: Any
    round: int
    collected: tuple[Any, ...]


class RayOffPolicy(AbstractProgram):
    def __init__(
        self,
        driver: ReplayDriver,
        envs: Envs,
        horizon: int,
        cluster: Cluster,
        collectors: int,
        pulse: Callable[[], None],
    ) -> None:
        super().__init__(driver.algorithm, envs, horizon)
        self._cluster, self._pulse, self._driver = cluster, pulse, driver
        self._count, self._size = collectors, envs.num_envs // collectors
        self._collectors: list[Actor] = []
        self._changes = module_changes(envs.source)
        self._replay_actor = self._hire(
            partial(ReplayActor, driver, envs.source, driver.minibatches(envs)), "The replay actor"
        )
        self._drawn: Any = None
        self._saving = False
        self._no_values = dict.fromkeys(self._traced.out_info[1].blank, jnp.zeros(()))
        options = compiler_options(RUN_FAST)
        self._learn, self._conclude = jax.jit(self._learned, compiler_options=options), jax.jit(self._concluded)
        self._orders = jax.jit(self._orders_for)

    def adopt(self, states: list[Any]) -> list[Relay]:
        (state,) = states
        self._collectors = [self._hire_collector(i) for i in range(self._count)]
        for actor in (*self._collectors, self._replay_actor):
            actor.receive()
        sizes = [store.slots for store in trees.find(state.replay, Store)]
        self._ask_replay_actor(self._replay_actor.call("hold", jax.device_get(trimmed(state.replay)), sizes))
        return [Relay(dataclasses.replace(state, replay=None), 0, ())]

    def light(self, position: Relay) -> Any:
        return position.state

    def whole(self, position: Relay) -> Any:
        self._saving = True  # A save often follows an interrupt, and must not raise it again.
        try:
            self._ask_replay_actor(self._replay_actor.call("add", position.round, *position.collected))
            return dataclasses.replace(
                position.state, replay=self._ask_replay_actor(self._replay_actor.call("contents"))
            )
        finally:
            self._saving = False

    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        (state, round_, collected), learner, values = orders[0].position, orders[0].position.state.learner, None
        warm, progress, draw_keys, tasks = jax.device_get(self._orders(state))
        promises = [actor.call("collect", *task) for actor, task in zip(self._collectors, tasks, strict=True)]
        stored = self._replay_actor.call("add", round_, *collected)
        errors = None
        if warm:
            promised = self._drawn or self._replay_actor.call("draw", progress, draw_keys[0])
            self._drawn = self._replay_actor.call("draw", progress, draw_keys[1])
            drawn, batches, summary = self._ask_replay_actor(promised)
            learner, values, errors = self._learn(state, drawn.weight, batches, summary)
        self._ask_replay_actor(stored)
        kept, parts = zip(*map(self._delivery, range(self._count), promises, tasks), strict=True)
        after, metrics, sound = self._conclude(state, learner, values or self._no_values, parts)
        if errors is not None and sound:
            self._replay_actor.call("reprioritise", drawn.picks, jax.device_get(errors))
        return [one_update(Relay(after, round_ + 1, kept), metrics, sound)]

    def close(self) -> None:
        end([*self._collectors, self._replay_actor])

    def _orders_for(self, state: Any) -> tuple[Any, ...]:
        """Whether to learn; the progress; keys for this round's draw and the next; and each collector's arguments."""
        learn_key, collect_key, next_key = state.keys
        keys, size, tasks = jax.random.split(collect_key, self._count), self._size, []
        for i in range(self._count):
            own = jax.tree.map(lambda a, i=i: a[i * size : (i + 1) * size] if a.ndim else a, state.stream)
            tasks.append((state.learner.model, own, state.schedule.horizon, keys[i]))
        draw_keys = learn_key, dataclasses.replace(state, key=next_key).keys[0]
        return self._driver.is_warm(self.envs.spec, state), state.progress, draw_keys, tasks

    def _learned(self, state: Any, weights: Any, batches: PyTree, summary: Values) -> tuple[Any, Values, Any]:
        def read(index: jax.Array) -> PyTree:
            return jax.tree.map(lambda each: each[index], batches)

        learner, values, errors = self._driver.learn(state, read, weights, self._driver.minibatches(self.envs))
        return learner, values | summary, errors

    def _concluded(self, state: Any, learner: Any, values: Values, parts: Any) -> Any:
        return checked(
            self.algorithm, state, self._driver.after_round(self.envs, state, learner, values, *joined(parts))
        )

    def _delivery(self, index: int, promise: Any, task: tuple[Any, ...]) -> tuple[Any, Any]:
        """A collector's future and its result. A lost collector is replaced, and its round is collected again."""
        try:
            return promise, self._collectors[index].result(promise)
        except WorkerLostError as loss:
            warnings.warn(f"{loss} Another takes over.", SurefootWarning, stacklevel=1)
        self._collectors[index] = actor = self._hire_collector(index)
        actor.receive()
        return (promise := actor.call("collect", *task)), actor.result(promise)

    def _ask_replay_actor(self, promise: Any) -> Any:
        try:
            return self._replay_actor.result(promise)
        except WorkerLostError as loss:
            raise SurefootError(f"{loss} Resume the run: its last checkpoint holds the replay.") from None

    def _hire_collector(self, index: int) -> Actor:
        sizes = self._size, self.envs.num_envs, self._driver.block(self.envs)
        role = partial(Collector, self._driver, self.envs.source, *sizes, entropy=(*self.envs.entropy, index))
        return self._hire(role, f"Collector {index}")

    def _hire(self, role: Callable[[], Any], label: str) -> Actor:
        launch = Launch(role, pulse=lambda: None if self._saving else self._pulse(), changes=self._changes)
        actor = self._cluster.hire(launch, label)
        actor.become()
        return actor
