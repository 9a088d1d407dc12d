"""A simulator on the host, as traced code sees it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot.envs.batch import Actor, Adapter, EnvState, Leaves, Recording, Result, View
from surefoot.envs.family import ANY_TASK, seed_with_task
from surefoot.envs.python.host_calls import Server, Work
from surefoot.envs.python.rollout_plan import RolloutPlan
from surefoot.envs.python.traced_records import RecordBytes
from surefoot.envs.simulator import EnvSpec, Simulator
from surefoot.envs.spaces import Leaf
from surefoot.maths.in_numpy import in_numpy


class BridgedEnvs(Adapter):
    """An adapter whose state is a counter, which keeps the calls in order.

    The simulator is opened on first use, by `open_(steps)`: how many steps a call takes decides whether workers pay.
    """

    def __init__(self, open_: Callable[[int], Simulator], spec: EnvSpec, size: int, server: Server) -> None:
        self._open, self._spec, self._size, self._server = open_, spec, size, server
        self.steps_served, self._steps_of_calls = 0, list[int]()
        self._bytes = RecordBytes(spec)

    @functools.cached_property
    def simulator(self) -> Simulator:
        return self._open(min(self._steps_of_calls, default=1))

    def reset(
        self, inner: Array | None, chosen: Array, key: PRNGKeyArray, tasks: Array | None = None
    ) -> tuple[Array, View]:
        def work(*columns: np.ndarray) -> list[np.ndarray]:
            rows = zip(*columns, strict=True)
            self.simulator.reset([seed_with_task(seed, task) if wanted else None for seed, task, wanted in rows])
            return self._bytes.split(self.simulator.records.bytes)

        # Seeds are drawn, not counted up, so that runs with neighbouring seeds share no stream.
        seeds = seeds_from(key) if key.ndim else jax.random.bits(key, chosen.shape, jnp.uint32) >> 1
        tasks = jnp.full(chosen.shape, ANY_TASK) if tasks is None else tasks
        counter = jnp.int32(0) if inner is None else inner
        inner, raw = self._call(work, self._bytes.like(self._size), counter, seeds, tasks, chosen)
        return inner, self._bytes.read(raw)[0]

    def step(
        self, inner: Array, action: Leaves, active: Array | None, healthy: Array, key: PRNGKeyArray
    ) -> tuple[Array, View, Result]:
        def work(active: np.ndarray, *action: np.ndarray) -> list[np.ndarray]:
            if self._spec.origins:
                action = tuple(map(Leaf.accepted, self._spec.actions.leaves, action))
            self.simulator.step(action, active)
            self.steps_served += int(np.count_nonzero(self.simulator.records.valid))
            return self._bytes.split(self.simulator.records.bytes)

        self._steps_of_calls.append(1)
        stepping = healthy & (jnp.ones(self._size, bool) if active is None else active)
        inner, raw = self._call(work, self._bytes.like(self._size), inner, stepping, *action)
        return inner, *self._bytes.read(raw)

    def record(self, state: EnvState, actor: Actor, memory: PyTree, cues: PyTree, steps: int) -> Recording | None:
        """Play a rollout in one call, if NumPy can run the actor."""
        length, live = len(jax.tree.leaves(cues)[0]), (state.view.observation, state.view.mask, state.first, memory)
        outputs: list[Any] = []

        def act_in_one(live: Any, cue: PyTree) -> PyTree:
            (observation, mask, first, memory), cue = jax.tree.map(lambda part: part[None], (live, cue))
            outputs[:] = jax.tree.map(lambda part: part[0], actor(View(observation, mask), first, memory, cue))
            return outputs

        one = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[1:], part.dtype), live)
        if (found := in_numpy(act_in_one, one, cues)) is None:
            return None
        noted, form = jax.tree.flatten(outputs[1:])
        noted = [jax.ShapeDtypeStruct((length, self._size, *part.shape), part.dtype) for part in noted]
        routine, start = found.routine, jax.tree.leaves((state.first, memory))
        constants_end = len(found.constants)
        start_end = constants_end + len(start)

        def work(healthy: np.ndarray, *given: np.ndarray) -> list[np.ndarray]:
            records, before = self.simulator.records, self.steps_served
            tape = [np.zeros((length, *records.bytes.shape), np.uint8), *(np.zeros(n.shape, n.dtype) for n in noted)]
            parts = given[:constants_end], given[constants_end:start_end], given[start_end:]
            plan = RolloutPlan(routine, steps, *parts, tape)
            if healthy:
                for so_far in self.simulator.play(plan):
                    self.steps_served = before + so_far
                    self._server.pulse()
            else:
                plan.wait(records.table)
            self.steps_served = before + plan.steps_taken(records)
            self._server.pulse()
            return [*self._bytes.split(tape[0]), *tape[1:]]

        self._steps_of_calls.append(steps)
        given = state.faults.healthy, *found.constants, *start, *found.cues
        recorded = self._bytes.like(length, self._size)
        inner, results = self._call(work, [*recorded, *noted], state.inner, *given)
        raw, notes = results[: len(recorded)], results[len(recorded) :]
        return Recording(inner, *self._bytes.read(raw), *jax.tree.unflatten(form, notes))

    def _call(
        self, work: Work, like: Sequence[jax.ShapeDtypeStruct], counter: Array, *arguments: Array
    ) -> tuple[Array, list[Array]]:
        """Do `work` on the host. Its first results are the records."""
        results = self._server.call(lambda _, *arrays: work(*arrays), like, counter, *arguments)
        # Making the counter depend on this call's result stops the next call from overtaking it.
        return counter + 1 + results[0].ravel()[0].astype(jnp.int32), results


def seeds_from(keys: PRNGKeyArray) -> Array:
    """A seed for each key. Some environments take only those that fit an int32."""
    return jax.vmap(functools.partial(jax.random.bits, dtype=jnp.uint32))(keys) >> 1
