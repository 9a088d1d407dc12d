"""An algorithm on its environments, compiled."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot import trees
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.errors import SurefootError
from surefoot.experience.store import Store, with_rows, without_rows
from surefoot.machine import memory_bytes
from surefoot.maths.stages import Stages, first_mark

_MOST_UPDATES = 256
# Left to itself, XLA's matrix library swallows the elementwise work around each product, and does it more slowly.
_RUN_FAST = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# For a program that runs once.
_COMPILE_FAST = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


class Chunk(NamedTuple):
    """The state after `count` updates, and their metrics stacked. If it is not `sound`, the last of them failed."""

    state: Any
    metrics: Metrics
    count: Any
    steps: Any
    sound: Any


class Program:
    """`init` and chunks of `step`. The number of updates in a chunk is traced, so results cannot depend on it."""

    def __init__(self, algorithm: Algorithm, envs: Envs, horizon: int, seed: int) -> None:
        self.envs, self._seed = envs, np.uint32(seed)
        algorithm.prepare(envs)
        self._init = jax.jit(lambda seed: _as_arrays(algorithm.init(envs, horizon, jax.random.key(seed))))
        self.skeleton = self._init.eval_shape(self._seed)
        self.has_stores = bool(trees.find(self.skeleton, Store))
        self.capacity = _MOST_UPDATES if envs.compiled and not self.has_stores else 1
        step = jax.jit(partial(_checked_step, algorithm, envs))
        traced = step.trace(self.skeleton)
        self.own_columns = list(traced.out_info[1].values)
        mark = first_mark(traced) if jax.default_backend() == "cpu" else None
        if mark is not None:
            stages = Stages(traced, mark, partial(_compile, cpu_options=_RUN_FAST))
            programs = stages.programs
            self._chunk: Callable[..., Chunk] = partial(_hosted_chunk, stages)
        elif self.has_stores:
            programs = [_compile(traced.lower(), _RUN_FAST)]
            self._chunk = partial(_hosted_chunk, programs[0])
        else:
            lowered = jax.jit(partial(_compiled_chunk, step, self.capacity)).lower(self.skeleton, *_bounds(0, 0))
            programs = [_compile(lowered, _RUN_FAST)]
            self._chunk = programs[0]
        _check_memory(programs)

    def start(self) -> Any:
        state = self.envs.run(partial(_compile(self._init.lower(self._seed), _COMPILE_FAST), self._seed))
        self._raise_faults(state)
        return state

    def restarted(self, state: Any, updates: int) -> Any:
        """A loaded state, with new episodes in Python environments, whose insides cannot be saved."""
        if self.envs.compiled:
            return state

        def restart(state: Any) -> Any:
            keys = iter(jax.random.split(jax.random.fold_in(jax.random.key(self._seed), updates), count))

            def one(env: EnvState) -> EnvState:
                if not self.envs.is_hosted(env.name):
                    return env
                batch = self.envs.batch(env.name)
                return batch.restart(env, jnp.ones(batch.size, bool), next(keys))

            return trees.replace(state, EnvState, one)

        count, light = len(trees.find(state, EnvState)), without_rows(state)
        light = self.envs.run(partial(_compile(jax.jit(restart).lower(light), _COMPILE_FAST), light))
        self._raise_faults(light)
        return with_rows(light, state)

    def advance(self, state: Any, updates: int, steps: int) -> Chunk:
        """Take up to `updates` updates, ending early once `steps` steps are taken, or on a failure or a stop."""
        chunk = self.envs.run(partial(self._chunk, state, *_bounds(min(updates, self.capacity), steps)))
        metrics = jax.tree.map(np.asarray, chunk.metrics)
        after = with_rows(chunk.state, state) if self.has_stores else chunk.state
        return Chunk(after, metrics, int(chunk.count), int(chunk.steps), bool(chunk.sound))

    def raise_failure(self, chunk: Chunk, update: int, steps: int) -> None:
        """Say why a chunk is not sound. Its last update was number `update`, which began after `steps` steps."""
        self._raise_faults(chunk.state)
        last = {name: np.asarray(values)[chunk.count - 1] for name, values in chunk.metrics.values.items()}
        wrong = [name for name, value in (last | _learned(chunk.state)).items() if not np.isfinite(value).all()]
        raise SurefootError(
            f"Learning diverged in update {update}, after step {steps:,}: NaN or infinity in {', '.join(wrong[:3])}"
            f"{f' and {len(wrong) - 3} more' if len(wrong) > 3 else ''}. Lower the learning rates or max_kl, or scale "
            "down very large rewards or observations."
        )

    def _raise_faults(self, state: Any) -> None:
        for env in trees.find(state, EnvState):
            env.faults.raise_earliest(self.envs.spec)


def _compiled_chunk(step: Any, capacity: int, state: Any, updates: Array, steps: Array) -> Chunk:
    """A chunk as one program."""

    def unfinished(chunk: Chunk) -> Array:
        return (chunk.count < updates) & (chunk.steps < steps) & chunk.sound & ~jnp.any(chunk.metrics.stop)

    def one_more(chunk: Chunk) -> Chunk:
        state, metrics, sound = step(chunk.state)
        stacked = jax.tree.map(lambda rows, row: rows.at[chunk.count].set(row), chunk.metrics, metrics)
        return Chunk(state, stacked, chunk.count + 1, chunk.steps + metrics.tally.steps, sound)

    rows = jax.tree.map(lambda like: jnp.zeros((capacity, *like.shape), like.dtype), step.eval_shape(state)[1])
    return jax.lax.while_loop(unfinished, one_more, Chunk(state, rows, jnp.array(0), jnp.array(0), jnp.array(True)))


def _hosted_chunk(step: Callable[[Any], Any], state: Any, updates: int, steps: int) -> Chunk:
    """The same chunk, for a step that is several programs or that reads a store."""
    rows, taken, sound, stopped = list[Metrics](), 0, True, False
    while len(rows) < updates and taken < steps and sound and not stopped:
        state, metrics, sound = step(state)
        rows.append(metrics)
        taken, stopped = taken + int(metrics.tally.steps), bool(metrics.stop)
    return Chunk(state, jax.tree.map(lambda *column: np.array(column), *rows), len(rows), taken, sound)


def _bounds(updates: int, steps: int) -> tuple[np.int32, np.int32]:
    return np.int32(updates), np.int32(min(steps, 2**30))


def _compile(lowered: jax.stages.Lowered, cpu_options: Mapping[str, Any]) -> jax.stages.Compiled:
    return lowered.compile(dict(cpu_options) if jax.default_backend() == "cpu" else None)


def _checked_step(algorithm: Algorithm, envs: Envs, state: Any) -> tuple[Any, Metrics, Array]:
    """The algorithm's step, and whether everything is still finite after it."""
    name, returned = type(algorithm).__name__, algorithm.step(envs, state)
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Metrics)):
        raise SurefootError(f"{name}.step must return (state, surefoot.parts.Metrics(...)).")
    after, metrics = _as_arrays(returned)
    if changed := trees.changed_form(state, after):
        raise SurefootError(f"{name}.step must keep the shapes and dtypes that init gave its state, but {changed}.")
    for column, value in metrics.values.items():
        if jnp.shape(value) != ():
            raise SurefootError(
                f"{name} logs {column!r} with shape {jnp.shape(value)}. Log one number, such as a mean."
            )
    values = {column: jnp.asarray(value, float) for column, value in metrics.values.items()}
    checks = [jnp.isfinite(number).all() for number in (*values.values(), *_learned(after).values())]
    checks += [env.faults.healthy for env in trees.find(after, EnvState)]
    return without_rows(after), dataclasses.replace(metrics, values=values), jnp.array(checks).all()


def _as_arrays(tree: Any) -> Any:
    """With no Python numbers and no weak types, a state has the same type whether it was made, stepped or loaded."""

    def firm(leaf: Any) -> Array:
        array = jnp.asarray(leaf)
        return jax.lax.convert_element_type(array, array.dtype) if array.weak_type else array

    return jax.tree.map(firm, tree)


def _learned(state: Any) -> dict[str, Array]:
    """The floats that must stay finite. An environment may keep infinities inside, and has checks of its own."""
    named = trees.named_arrays(trees.replace(without_rows(state), EnvState, lambda _: None))
    return {name: leaf for name, leaf in named.items() if jnp.issubdtype(leaf.dtype, jnp.floating)}


def _check_memory(programs: Sequence[Any]) -> None:
    there = memory_bytes()
    sizes = [program.memory_analysis() for program in programs]
    needed = sum(size.temp_size_in_bytes + size.output_size_in_bytes for size in sizes)
    if needed > there:
        raise SurefootError(
            f"One update would need {needed / 1e9:,.0f} GB of memory, and this machine has {there / 1e9:,.0f} GB. "
            "Lower batch_steps, num_envs or hidden_sizes."
        )
