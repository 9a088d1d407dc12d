"""What the training loop asks of a program, and what all programs share."""

import abc
from collections.abc import Callable, Sequence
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
from surefoot.training.programs.checks import as_arrays, checked, learned
from surefoot.training.programs.compiling import COMPILE_FAST, compiling
from surefoot.training.programs.stages import Stages
from surefoot.updates.schedule import with_horizon

MOST_UPDATES, CHUNK_SECONDS = 256, 1.0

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
        def init(seed: Array) -> Any:
            # The horizon is put back afterwards, so that a run of another length finds this program in the cache.
            return as_arrays(with_horizon(algorithm.init(envs, horizon, jax.random.key(seed)), 1))

        def step(state: Any) -> tuple[Any, Metrics, Array]:
            after, metrics, sound = checked(algorithm, state, algorithm.step(envs, state))
            return algorithm.held_back(envs.spec, state, after), metrics, sound

        self.algorithm, self.envs, self._horizon = algorithm, envs, horizon
        algorithm.prepare(envs)
        traced_init = jax.jit(init).trace(np.uint32(0))
        self.skeleton, self._init = traced_init.out_info, self._once(traced_init)
        self.has_stores = bool(trees.find(self.skeleton, Store))
        self._step = jax.jit(step)
        self._traced = self._step.trace(self.skeleton)
        self.own_columns = list(self._traced.out_info[1].values)

    @abc.abstractmethod
    def advance(self, orders: Sequence[Order]) -> list[Chunk]:
        """Run a chunk of updates for each seed."""

    def start(self, seed: int) -> Any:
        state = with_horizon(self._init(np.uint32(seed)), self._horizon)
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

    def _once(self, traced: jax.stages.Traced) -> Callable[..., Any]:
        """A function that will seldom run. It starts to compile at once."""
        stages = Stages(traced, self.envs.server, partial(compiling, cpu_options=COMPILE_FAST))
        return lambda *given: jax.tree.unflatten(traced.out_tree, stages(*jax.tree.leaves(given)))

    def _with_new_episodes(self, state: Any, key: Array) -> Any:
        """Restart the episodes of every Python batch; or, if all batches are compiled, of them all."""

        def restart(state: Any, key: Array) -> Any:
            keys = iter(jax.random.split(key, count))

            def one(env: EnvState) -> EnvState:
                if not (self.envs.compiled or self.envs.is_hosted(env.name)):
                    return env
                batch = self.envs.batch(env.name)
                return batch.restart(env, jnp.ones(batch.size, bool), next(keys))

            return trees.replace(state, EnvState, one)

        count, light = len(trees.find(state, EnvState)), without_rows(state)
        light = self._once(jax.jit(restart).trace(light, key))(light, key)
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
