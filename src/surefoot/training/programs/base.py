"""What the training loop asks of a program, and what all programs share."""

import abc
import functools
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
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
from surefoot.training.programs.checks import as_arrays, checked, learned

MOST_UPDATES = 256
RUN_FAST = {
    # By default XLA's matrix library absorbs the elementwise work around each product, and does it more slowly.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,  # Where the processor has such vectors.
}
# For a program that runs once.
COMPILE_FAST = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}

Position = Any
"""One seed's training state, in whatever form its program keeps it."""


class Chunk(NamedTuple):
    """The position after `count` updates, and their metrics stacked. If it is not `sound`, the last of them failed."""

    state: Position
    metrics: Metrics
    count: Any
    steps: Any
    sound: Any


class Order(NamedTuple):
    """Take up to `updates` updates, ending early once `steps` steps are taken, or on a failure or a stop."""

    position: Position
    updates: int
    steps: int


class AbstractProgram(abc.ABC):
    """Runs `init`, and chunks of `step`, for each seed. Results must not depend on where chunks end."""

    def __init__(self, algorithm: Algorithm, envs: Envs, horizon: int) -> None:
        self.algorithm, self.envs = algorithm, envs
        algorithm.prepare(envs)
        self._init = jax.jit(lambda seed: as_arrays(algorithm.init(envs, horizon, jax.random.key(seed))))
        self.skeleton = self._init.eval_shape(np.uint32(0))
        self.has_stores = bool(trees.find(self.skeleton, Store))
        self._step = jax.jit(lambda state: checked(algorithm, state, algorithm.step(envs, state)))
        self._traced = self._step.trace(self.skeleton)
        self.own_columns = list(self._traced.out_info[1].values)

    @abc.abstractmethod
    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        """Run a chunk of updates for each seed."""

    def start(self, seed: int) -> Any:
        state = self.envs.run(partial(self._compiled_init, np.uint32(seed)))
        self._raise_faults(state)
        return state

    def restarted(self, state: Any, seed: int, updates: int) -> Any:
        """A loaded state, with new episodes in Python environments, whose internal state cannot be saved."""
        if self.envs.compiled:
            return state
        return self._with_new_episodes(state, jax.random.fold_in(jax.random.key(np.uint32(seed)), updates))

    def adopt(self, states: list[Any]) -> list[Position]:
        """Convert each seed's state to its first position."""
        return states

    def settled(self, positions: list[Position]) -> list[Position]:
        """Apply the pending writes to the replay buffers. The old positions must not be used afterwards."""
        return positions

    def light(self, position: Position) -> Any:
        """The state, possibly without its replay buffers."""
        return self.whole(position)

    def whole(self, position: Position) -> Any:
        """The state, as a checkpoint holds it."""
        return position

    def close(self) -> None:  # noqa: B027 (most hold nothing)
        """Release what the program holds."""

    def failure(self, chunk: Chunk, update: int, steps: int) -> SurefootError:
        """The error for a failed chunk. Its last update was number `update`, which began after `steps` steps."""
        state = self.light(chunk.state)
        try:
            self._raise_faults(state)
        except SurefootError as fault:
            return fault
        last = {name: np.asarray(values)[chunk.count - 1] for name, values in chunk.metrics.values.items()}
        wrong = [name for name, value in (last | learned(state)).items() if not np.isfinite(value).all()]
        return SurefootError(
            f"Learning diverged in update {update}, after step {steps:,}: NaN or infinity in {', '.join(wrong[:3])}"
            f"{f' and {len(wrong) - 3} more' if len(wrong) > 3 else ''}. Lower the learning rates or max_kl, or scale "
            "down very large rewards or observations."
        )

    @cached_property
    def _compiled_init(self) -> jax.stages.Compiled:
        return compiled(self._init.lower(np.uint32(0)), COMPILE_FAST)

    def _with_new_episodes(self, state: Any, key: Array) -> Any:
        """Restart the episodes of every Python batch; or, if all batches are compiled, of them all."""

        def restart(state: Any) -> Any:
            keys = iter(jax.random.split(key, count))

            def one(env: EnvState) -> EnvState:
                if not (self.envs.compiled or self.envs.is_hosted(env.name)):
                    return env
                batch = self.envs.batch(env.name)
                return batch.restart(env, jnp.ones(batch.size, bool), next(keys))

            return trees.replace(state, EnvState, one)

        count, light = len(trees.find(state, EnvState)), without_rows(state)
        light = self.envs.run(partial(compiled(jax.jit(restart).lower(light), COMPILE_FAST), light))
        self._raise_faults(light)
        return with_rows(light, state)

    def _raise_faults(self, state: Any) -> None:
        for env in trees.find(state, EnvState):
            env.faults.raise_earliest(self.envs.spec)


def compiled_chunk(step: Any, capacity: int, state: Any, updates: Array, steps: Array) -> Chunk:
    """A chunk as one program, whose number of updates is traced. The state is returned without replay buffer rows."""

    def unfinished(chunk: Chunk) -> Array:
        return (chunk.count < updates) & (chunk.steps < steps) & chunk.sound & ~jnp.any(chunk.metrics.stop)

    def one_more(chunk: Chunk) -> Chunk:
        after, metrics, sound = step(with_rows(chunk.state, state))
        stacked = jax.tree.map(lambda rows, row: rows.at[chunk.count].set(row), chunk.metrics, metrics)
        return Chunk(after, stacked, chunk.count + 1, chunk.steps + metrics.tally.steps, sound)

    rows = jax.tree.map(lambda like: jnp.zeros((capacity, *like.shape), like.dtype), step.eval_shape(state)[1])
    start = Chunk(without_rows(state), rows, jnp.array(0), jnp.array(0), jnp.array(True))
    return jax.lax.while_loop(unfinished, one_more, start)


def one_update(state: Position, metrics: Metrics, sound: Any) -> Chunk:
    """The chunk of a step that cannot be looped inside one program."""
    stacked = jax.tree.map(lambda value: np.asarray(value)[None], metrics)
    return Chunk(state, stacked, 1, int(metrics.tally.steps), bool(sound))


def bounds(order: Order, capacity: int) -> tuple[np.int32, np.int32]:
    return np.int32(min(order.updates, capacity)), np.int32(min(order.steps, 2**30))


def compiled(lowered: jax.stages.Lowered, cpu_options: Mapping[str, Any] = RUN_FAST) -> jax.stages.Compiled:
    return lowered.compile(compiler_options(cpu_options))


def compiler_options(cpu_options: Mapping[str, Any]) -> dict[str, Any] | None:
    """The `cpu_options` that this release of XLA supports. They only tune speed, so any may be dropped."""
    return dict(_supported(tuple(cpu_options.items()))) if jax.default_backend() == "cpu" else None


@functools.cache
def _supported(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except (jax.errors.JaxRuntimeError, ValueError):
        return tuple(option for option in options if len(options) > 1 and _supported((option,)))
    return options


def check_memory(programs: Sequence[Any], remedy: str = "Lower batch_steps, num_envs or hidden_sizes.") -> None:
    there = memory_bytes()
    sizes = [program.memory_analysis() for program in programs]
    needed = sum(size.temp_size_in_bytes + size.output_size_in_bytes + size.argument_size_in_bytes for size in sizes)
    if needed > there:
        raise SurefootError(
            f"One update would need {needed / 1e9:,.1f} GB of memory, and this process may use {there / 1e9:,.1f} GB. "
            f"{remedy}"
        )
