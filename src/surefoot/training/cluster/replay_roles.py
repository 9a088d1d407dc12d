"""Ray's actors for an off-policy method: collectors step environments, and a replay actor holds the replay buffer."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms.off_policy.driver import ReplayDriver
from surefoot.envs.envs import Envs
from surefoot.envs.sources import Source
from surefoot.experience.replay import Picks, Replay
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.experience.sampling import Drawn
from surefoot.experience.store import Store, settled, trimmed, with_rows, without_rows
from surefoot.maths.descent import Values
from surefoot.networks.model import AbstractModel

Collected = tuple[Stream, Rollout]


class Collector:
    """Steps `size` of the run's `total` environments. Its only state is the internal state of Python environments."""

    def __init__(
        self, driver: ReplayDriver, source: Source, size: int, total: int, block: int, entropy: tuple[int, ...] = ()
    ) -> None:
        jax.config.update("jax_platforms", "cpu")
        self._envs = Envs(source, size, workers=0, entropy=entropy)
        batch, self._started = self._envs.batch(), self._envs.compiled

        def restart(stream: Stream, key: PRNGKeyArray) -> Stream:
            env = batch.restart(stream.env, jnp.ones(size, bool), jax.random.fold_in(key, 2 * block))
            return Stream(env, stream.memory)

        def act(model: AbstractModel, stream: Stream, horizon: Scalar, key: PRNGKeyArray) -> Collected:
            behaviour = driver.exploration(source.spec, horizon, share=size / total)
            return collect(batch, model, stream, block, key, behaviour=behaviour)

        self._restart, self._act = jax.jit(restart), jax.jit(act)

    def collect(self, model: AbstractModel, stream: Stream, horizon: Scalar, key: PRNGKeyArray) -> Collected:
        if not self._started:
            stream, self._started = self._envs.run(lambda: self._restart(stream, key)), True
        return jax.device_get(self._envs.run(lambda: self._act(model, stream, horizon, key)))

    def close(self) -> None:
        self._envs.__exit__()


class ReplayActor:
    """Holds the replay buffer, and samples minibatches from it as single-process training does."""

    def __init__(self, driver: ReplayDriver, source: Source, minibatches: int) -> None:
        jax.config.update("jax_platforms", "cpu")
        self._envs, self._round = Envs(source, 1, workers=0), 0
        goals = driver.goals(self._envs)

        def draw(replay: Replay, progress: Scalar, key: PRNGKeyArray) -> tuple[Drawn, PyTree, Values]:
            drawn, read, summary = driver.draw(replay, minibatches, progress, key, goals)
            return drawn, jax.lax.map(read, jnp.arange(minibatches)), summary

        self._draw, self._priorities_after = jax.jit(draw), jax.jit(driver.sampling.priorities_after)
        self._adding = jax.jit(lambda replay, parts: without_rows(replay.adding(joined(parts)[1])))

    def hold(self, replay: Replay, sizes: list[int]) -> None:
        """Start from a `trimmed` replay buffer, whose stores had that many slots."""
        remaining = iter(sizes)

        def padded(store: Store) -> Store:
            slots = next(remaining)
            rows = jax.tree.map(lambda a: np.pad(a, [(0, slots - len(a))] + [(0, 0)] * (a.ndim - 1)), store.rows)
            return dataclasses.replace(store, rows=rows)

        self._replay = settled(jax.tree.map(jnp.array, trees.replace(replay, Store, padded)))

    def add(self, round_: int, *parts: Collected) -> None:
        """Store what each collector gave in a round, unless that has been done."""
        if round_ > self._round:
            self._replay = settled(with_rows(self._adding(self._replay, parts), self._replay))
            self._round = round_

    def draw(self, progress: Scalar, key: PRNGKeyArray) -> tuple[Drawn, PyTree, Values]:
        return jax.device_get(self._envs.run(lambda: self._draw(self._replay, progress, key)))

    def reprioritise(self, picks: Picks, errors: np.ndarray) -> None:
        self._replay = dataclasses.replace(self._replay, priorities=self._priorities_after(self._replay, picks, errors))

    def contents(self) -> Replay:
        return jax.device_get(trimmed(self._replay))

    def close(self) -> None:
        self._envs.__exit__()


def joined(parts: Any) -> Collected:
    """Concatenate several collectors' results, as if one had held all their environments."""
    streams, rollouts = zip(*parts, strict=True)
    stream = jax.tree.map(lambda *each: jnp.concatenate(each) if each[0].ndim else each[0], *streams)
    return stream, jax.tree.map(lambda *each: jnp.concatenate(each, axis=1), *rollouts)
