"""Many seeds on a compiled environment: vectorised in groups, with a group for each core or device.

Groups share nothing, so each is a program of its own, launched from its own thread. Unlike a mesh of CPU devices, that
also works once JAX has begun computing.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.sharding import SingleDeviceSharding

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.envs import Envs
from surefoot.errors import SurefootError
from surefoot.experience.store import settled, with_rows, without_rows
from surefoot.machine import usable_cores
from surefoot.storage.arrays import arrays_of, filled
from surefoot.training.programs.base import MOST_UPDATES, AbstractProgram, Chunk, Order, bounds, compiled_chunk
from surefoot.training.programs.checks import checked
from surefoot.training.programs.compiling import COMPILE_FAST, check_memory, compiler_options, compiling

_LARGE_BATCH = 1024


class Member(NamedTuple):
    """A seed's place in the stacked state of its group."""

    group: Any
    row: int


class VmappedSeeds(AbstractProgram):
    """Trains seeds under `vmap`, in equal groups. The last group is padded with seeds that take no updates."""

    def __init__(self, algorithm: Algorithm, envs: Envs, horizon: int, seeds: int) -> None:
        super().__init__(algorithm, envs, horizon)
        if envs.calls_host or not envs.compiled:
            raise SurefootError(
                f"{type(algorithm).__name__} calls Python during a step, so its seeds cannot be vectorised. Give it a "
                "method stays_compiled(source) that returns False."
            )
        devices = jax.local_devices()
        if len(devices) == 1 and jax.default_backend() == "cpu":
            devices = devices * usable_cores()
        self._seeds, self._width = seeds, math.ceil(seeds / len(devices))
        self._devices = devices[: math.ceil(seeds / self._width)]
        self._capacity = 1 if self.has_stores else MOST_UPDATES
        self._threads = ThreadPoolExecutor(len(self._devices), thread_name_prefix="surefoot-group")
        chunk, bound = (
            jax.jit(jax.vmap(partial(compiled_chunk, self._seed_step(), self._capacity))),
            np.zeros(self._width, np.int32),
        )
        jobs = {device: compiling(chunk.lower(self._stacked(device), bound, bound)) for device in set(self._devices)}
        self._chunks = {device: job.result() for device, job in jobs.items()}
        sharing = self._devices if jax.default_backend() == "cpu" else self._devices[:1]
        check_memory([self._chunks[device] for device in sharing], "Train fewer seeds at a time.")
        options = compiler_options(COMPILE_FAST)
        self._pick = jax.jit(lambda group, row: jax.tree.map(lambda each: each[row], group), compiler_options=options)

    def adopt(self, states: list[Any]) -> list[Member]:
        groups = []
        for device in self._devices:
            own = [arrays_of(states.pop(0)) for _ in range(min(self._width, len(states)))]
            own += own[:1] * (self._width - len(own))
            arrays = {name: np.stack([each[name] for each in own]) for name in own[0]}
            groups.append(jax.device_put(filled(self._stacked(device), arrays, "A seed", ""), device))
        return self._members(groups)

    def settled(self, positions: list[Member]) -> list[Member]:
        if not self.has_stores:
            return positions
        return self._members([settled(member.group) for member in positions[:: self._width]])

    def light(self, position: Member) -> Any:
        return self._pick(without_rows(position.group), position.row)

    def whole(self, position: Member) -> Any:
        return self._pick(*position)

    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        by_group = [orders[first : first + self._width] for first in range(0, self._seeds, self._width)]
        x64 = [jax.enable_x64.value] * len(by_group)  # This setting is per thread.
        return [chunk for own in self._threads.map(self._advance, self._devices, by_group, x64) for chunk in own]

    def close(self) -> None:
        self._threads.shutdown()

    def _seed_step(self) -> Any:
        """On a CPU, seeds collect together but learn from large batches in turn, since one batch fits the cache."""
        algorithm, driver = self.algorithm, self.algorithm.rollout_driver
        if jax.default_backend() != "cpu" or driver is None or driver.algorithm.batch_steps < _LARGE_BATCH:
            return self._step
        learn = sequential_vmap(driver.learn)
        return jax.jit(lambda state: checked(algorithm, state, learn(state, *driver.collect(self.envs, state))))

    def _advance(self, device: Any, orders: Sequence[Order], x64: bool) -> list[Chunk]:
        group, (updates, steps) = orders[0].position.group, np.zeros((2, self._width), np.int32)
        for row, order in enumerate(orders):
            updates[row], steps[row] = bounds(order, self._capacity)
        with jax.enable_x64(x64):
            after, *rest = self._chunks[device](group, updates, steps)
        after, (metrics, *numbers) = with_rows(after, group), jax.device_get(rest)
        return [
            Chunk(Member(after, row), jax.tree.map(itemgetter(row), metrics), *(each[row].item() for each in numbers))
            for row in range(len(orders))
        ]

    def _members(self, groups: list[Any]) -> list[Member]:
        return [Member(groups[i // self._width], i % self._width) for i in range(self._seeds)]

    def _stacked(self, device: Any) -> Any:
        place = SingleDeviceSharding(device)
        return jax.tree.map(
            lambda like: jax.ShapeDtypeStruct((self._width, *like.shape), like.dtype, sharding=place), self.skeleton
        )
