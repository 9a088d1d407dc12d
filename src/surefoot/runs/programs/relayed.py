"""One off-policy learner here, with its collectors and its replay on Ray.

In each round the collectors act, the keeper stores the last round's steps and draws the next one's minibatches, and the
learner trains, all at once. Whoever is done first waits, so `updates_per_step` holds exactly.
"""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from surefoot.algorithms.off_policy.base import AbstractOffPolicy
from surefoot.cluster.ray import Actor, Cluster
from surefoot.cluster.replay_roles import Collector, Keeper, joined
from surefoot.envs.envs import Envs
from surefoot.envs.python.launch import Launch, WorkerLostError, end
from surefoot.envs.sources import module_changes
from surefoot.errors import SurefootError, SurefootWarning
from surefoot.experience.replay import Minibatch
from surefoot.experience.store import trimmed
from surefoot.maths.descent import Values
from surefoot.runs.programs.base import RUN_FAST, AbstractProgram, Chunk, Order, compiler_options, one_update
from surefoot.runs.programs.checks import checked


class Relay(NamedTuple):
    """A state without its replay; and promises of its round's steps, which the keeper may not have stored yet."""

    state: Any
    round: int
    collected: tuple[Any, ...]


class Relayed(AbstractProgram):
    algorithm: AbstractOffPolicy

    def __init__(
        self,
        algorithm: AbstractOffPolicy,
        envs: Envs,
        horizon: int,
        cluster: Cluster,
        collectors: int,
        pulse: Callable[[], None],
    ) -> None:
        super().__init__(algorithm, envs, horizon)
        self._cluster, self._pulse, self._round = cluster, pulse, algorithm.round(envs)
        self._count, self._size = collectors, envs.num_envs // collectors
        self._collectors: list[Actor] = []
        self._changes = module_changes(envs.source)
        self._keeper = self._hire(partial(Keeper, algorithm, envs.source, self._round.minibatches), "The replay actor")
        self._drawn: Any = None
        self._saving = False
        self._no_values = dict.fromkeys(self._traced.out_info[1].blank, jnp.zeros(()))
        options = compiler_options(RUN_FAST)
        self._learn, self._conclude = jax.jit(self._learned, compiler_options=options), jax.jit(self._concluded)
        self._orders = jax.jit(self._orders_for)

    def adopt(self, states: list[Any]) -> list[Relay]:
        (state,) = states
        self._collectors = [self._hire_collector(i) for i in range(self._count)]
        for actor in (*self._collectors, self._keeper):
            actor.receive()
        self._ask_keeper(self._keeper.call("hold", jax.device_get(trimmed(state.replay)), state.replay.steps.slots))
        return [Relay(dataclasses.replace(state, replay=None), 0, ())]

    def light(self, position: Relay) -> Any:
        return position.state

    def whole(self, position: Relay) -> Any:
        self._saving = True  # A save often follows an interrupt, and must not hear it again.
        try:
            self._ask_keeper(self._keeper.call("add", position.round, *position.collected))
            return dataclasses.replace(position.state, replay=self._ask_keeper(self._keeper.call("contents")))
        finally:
            self._saving = False

    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        (state, round_, collected), learner, values = orders[0].position, orders[0].position.state.learner, None
        warm, draw_keys, tasks = jax.device_get(self._orders(state))
        promises = [actor.call("collect", *task) for actor, task in zip(self._collectors, tasks, strict=True)]
        stored = self._keeper.call("add", round_, *collected)
        if warm:
            drawn = self._drawn or self._keeper.call("draw", draw_keys[0])
            self._drawn = self._keeper.call("draw", draw_keys[1])
            learner, values = self._learn(state, *self._ask_keeper(drawn))
        self._ask_keeper(stored)
        kept, parts = zip(*map(self._delivery, range(self._count), promises, tasks), strict=True)
        after, metrics, sound = self._conclude(state, learner, values or self._no_values, parts)
        return [one_update(Relay(after, round_ + 1, kept), metrics, sound)]

    def close(self) -> None:
        end([*self._collectors, self._keeper])

    def _orders_for(self, state: Any) -> tuple[Any, ...]:
        """Whether to learn; keys for this round's minibatches and the next one's; and each collector's arguments."""
        learn_key, collect_key, next_key = jax.random.split(state.key, 3)
        keys, size, tasks = jax.random.split(collect_key, self._count), self._size, []
        for i in range(self._count):
            own = jax.tree.map(lambda a, i=i: a[i * size : (i + 1) * size] if a.ndim else a, state.stream)
            tasks.append((state.learner.model, own, state.schedule.horizon, keys[i]))
        return self.algorithm.stage(state)[0], (learn_key, jax.random.split(next_key, 3)[0]), tasks

    def _learned(self, state: Any, batches: Minibatch, summary: Values) -> tuple[Any, Values]:
        def read(index: jax.Array) -> Minibatch:
            return jax.tree.map(lambda each: each[index], batches)

        decay, key = self.algorithm.stage(state)[1], jax.random.split(state.key, 3)[0]
        learner, values = self.algorithm.learn_from(state.learner, read, self._round.minibatches, decay, key)
        return learner, values | summary

    def _concluded(self, state: Any, learner: Any, values: Values, parts: Any) -> Any:
        return checked(
            self.algorithm, state, self.algorithm.after_round(self.envs, state, learner, values, *joined(parts))
        )

    def _delivery(self, index: int, promise: Any, task: tuple[Any, ...]) -> tuple[Any, Any]:
        """A collector's promise and what it came to. One that is lost is replaced, and its round is played anew."""
        try:
            return promise, self._collectors[index].result(promise)
        except WorkerLostError as loss:
            warnings.warn(f"{loss} Another takes over.", SurefootWarning, stacklevel=1)
        self._collectors[index] = actor = self._hire_collector(index)
        actor.receive()
        return (promise := actor.call("collect", *task)), actor.result(promise)

    def _ask_keeper(self, promise: Any) -> Any:
        try:
            return self._keeper.result(promise)
        except WorkerLostError as loss:
            raise SurefootError(f"{loss} Resume the run: its last checkpoint holds the replay.") from None

    def _hire_collector(self, index: int) -> Actor:
        sizes = self._size, self.envs.num_envs, self._round.block
        role = partial(Collector, self.algorithm, self.envs.source, *sizes, entropy=(*self.envs.entropy, index))
        return self._hire(role, f"Collector {index}")

    def _hire(self, role: Callable[[], Any], label: str) -> Actor:
        launch = Launch(role, pulse=lambda: None if self._saving else self._pulse(), changes=self._changes)
        actor = self._cluster.hire(launch, label)
        actor.become()
        return actor
