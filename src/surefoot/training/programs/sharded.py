"""One seed whose updates are split over devices."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.envs import Envs
from surefoot.training.cluster.data_parallel import DataParallel, by_env, require_shardable
from surefoot.training.cluster.peers import Peers
from surefoot.training.programs.base import AbstractProgram, Chunk, Order, one_update
from surefoot.training.programs.checks import checked


class Sharded(AbstractProgram):
    """`envs` holds this process's share of the environments, while a state has rows for those of all processes."""

    def __init__(self, algorithm: Algorithm, envs: Envs, horizon: int, shards: int, peers: Peers) -> None:
        super().__init__(algorithm, envs, horizon)
        self._peers, self._parallel = peers, DataParallel(require_shardable(algorithm), envs, shards, peers)
        self._widened = jax.jit(partial(by_env, change=lambda rows: jnp.concatenate([rows] * peers.count)))
        self.skeleton = self._widened.eval_shape(self.skeleton)
        self._checked = jax.jit(partial(checked, algorithm))

    def start(self, seed: int) -> Any:
        state = super().start(seed)
        if self._peers.index:  # Or every process would begin with the same episodes.
            state = self._with_new_episodes(state, self._key(seed, 0))
        return self._widened(state)

    def restarted(self, state: Any, seed: int, updates: int) -> Any:
        if self.envs.compiled:
            return state
        first, size = self._peers.index * self.envs.num_envs, self.envs.num_envs
        own = self._with_new_episodes(by_env(state, lambda rows: rows[first : first + size]), self._key(seed, updates))
        stream = jax.tree.map(
            lambda whole, part: whole.at[first : first + size].set(part) if part.ndim else part,
            state.stream,
            own.stream,
        )
        return dataclasses.replace(state, stream=stream)

    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        ((state, _, _),) = orders
        return [one_update(*self._checked(state, self._parallel(state)))]

    def _key(self, seed: int, updates: int) -> jax.Array:
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(np.uint32(seed)), updates), self._peers.index)
