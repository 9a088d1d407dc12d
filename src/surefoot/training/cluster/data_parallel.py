"""One on-policy update, with its batch split over devices.

Each process collects from its own environments. The driver's `learn` then runs on every shard, and its means go over a
named axis. Between updates each process holds the whole state, so a checkpoint is the same as on one device.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from surefoot import trees
from surefoot.algorithms.algorithm import Algorithm, Metrics
from surefoot.algorithms.on_policy.driver import OnPolicyState, RolloutDriver
from surefoot.envs.envs import Envs
from surefoot.errors import SettingError, warn
from surefoot.experience.rollout import Rollout, Stream
from surefoot.settings import applicable, values_of
from surefoot.training.cluster.peers import Peers
from surefoot.updates.critics import CriticState

_AXIS = "shard"
_WHOLE, _BY_ENV, _BY_TIME_AND_ENV = PartitionSpec(), PartitionSpec(_AXIS), PartitionSpec(None, _AXIS)
_SPECS = _WHOLE, _BY_ENV, _BY_TIME_AND_ENV
"""How the state, the stream and the rollout are split."""


def provide_cpu_devices(count: int) -> None:
    """Have JAX divide the CPU, which it can do only before its first computation."""
    if not jax.distributed.is_initialized() and jax.config.values["jax_num_cpu_devices"] < count:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)


def require_shardable(algorithm: Algorithm) -> RolloutDriver:
    if (driver := algorithm.rollout_driver) is None:
        raise SettingError(
            f"{type(algorithm).__name__} cannot split an update over devices. The on-policy and safe methods can, "
            "without an estimator. Leave devices out; train_many (--seeds) uses every device with any algorithm.",
            "devices",
        )
    return driver


def by_env(state: OnPolicyState, change: Callable[[Array], Array]) -> OnPolicyState:
    """`state`, with `change` applied to each array that has a row for each environment."""
    stream = jax.tree.map(lambda array: change(array) if array.ndim else array, state.stream)
    return dataclasses.replace(_by_memory(state, change), stream=stream)


class DataParallel:
    """A data-parallel update. `envs` holds this process's share of the environments."""

    def __init__(self, driver: RolloutDriver, envs: Envs, shards: int, peers: Peers) -> None:
        algorithm, self._envs, self._shards, self._peers = driver.algorithm, envs, shards, peers
        # These two settings count steps over all shards.
        size = algorithm.minibatch_size and math.ceil(algorithm.minibatch_size / shards)
        steps = math.ceil(algorithm.batch_steps / peers.count)
        sizes = {"minibatch_size": size, "batch_steps": steps}
        self._driver = RolloutDriver(applicable(type(algorithm), **values_of(algorithm) | sizes))
        self._mesh = _mesh(shards, peers)
        # A callback to Python must stay on one device.
        self._collecting_mesh = self._mesh.local_mesh if self._mesh is not None and envs.compiled else None
        self._collect, self._learn = jax.jit(self._collected), jax.jit(self._learned)

    def __call__(self, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]:
        mesh = self._collecting_mesh
        placed = state if mesh is None else jax.device_put(state, NamedSharding(mesh, _WHOLE))
        stream, rollout = self._envs.run(lambda: self._collect(placed))
        self._peers.agree()
        if self._mesh is None:
            return self._learn(state, stream, rollout)
        given = map(self._global_arrays, (state, stream, rollout), _SPECS)
        return jax.tree.map(lambda array: array.addressable_data(0), self._learn(*given))

    def _collected(self, state: OnPolicyState) -> tuple[Stream, Rollout]:
        """The stream comes back without its scalars, which only keep a program's callbacks in order."""
        size, index, mesh = self._envs.num_envs, self._peers.index, self._collecting_mesh

        def own(rows: Array) -> Array:
            rows = rows[index * size : (index + 1) * size]
            return rows if mesh is None else jax.lax.with_sharding_constraint(rows, NamedSharding(mesh, _BY_ENV))

        # Folding in 0, 1 or 2 would give one of the three keys that the step splits off.
        key = jax.random.fold_in(state.key, 2 + index) if index else state.key
        stream, rollout = self._driver.collect(self._envs, dataclasses.replace(by_env(state, own), key=key))
        return eqx.filter(stream, lambda array: array.ndim > 0), rollout

    def _learned(self, state: OnPolicyState, stream: Stream, rollout: Rollout) -> tuple[OnPolicyState, Metrics]:
        if self._mesh is not None:
            # `Average` sums gradients itself, so shard_map must not.
            learn = jax.shard_map(self._on_a_shard, mesh=self._mesh, in_specs=_SPECS, out_specs=_WHOLE, check_vma=False)
            return learn(state, stream, rollout)

        def split(tree: PyTree, axis: int) -> PyTree:
            shape = self._shards, self._envs.num_envs // self._shards
            return jax.tree.map(lambda rows: rows.reshape(*rows.shape[:axis], *shape, *rows.shape[axis + 1 :]), tree)

        each = jax.vmap(self._on_a_shard, (None, 0, 1), axis_name=_AXIS)(state, split(stream, 0), split(rollout, 1))
        return jax.tree.map(lambda array: array[0], each)

    def _on_a_shard(self, state: OnPolicyState, stream: Stream, rollout: Rollout) -> tuple[OnPolicyState, Metrics]:
        size = len(stream.env.steps)
        own = _by_memory(state, lambda rows: jax.lax.dynamic_slice_in_dim(rows, jax.lax.axis_index(_AXIS) * size, size))
        after, metrics = self._driver.learn(own, stream, dataclasses.replace(rollout, axis_name=_AXIS))
        after = by_env(after, _gathered)
        after = dataclasses.replace(after, stream=eqx.combine(after.stream, state.stream))
        return after, dataclasses.replace(metrics, tally=jax.lax.psum(metrics.tally, _AXIS))

    def _global_arrays(self, tree: PyTree, spec: PartitionSpec) -> PyTree:
        """Assemble global arrays over every device, of which `tree` is this process's part."""
        assert self._mesh is not None
        here, everywhere = jax.device_put(tree, NamedSharding(self._mesh.local_mesh, spec)), self._mesh

        def joined(array: Any) -> Array:
            shape = [size * (self._peers.count if name else 1) for size, name in zip(array.shape, spec, strict=False)]
            pieces = [shard.data for shard in array.addressable_shards]
            whole = (*shape, *array.shape[len(shape) :])
            return jax.make_array_from_single_device_arrays(whole, NamedSharding(everywhere, spec), pieces)

        return here if self._peers.count == 1 else jax.tree.map(joined, here)


def _gathered(rows: Array) -> Array:
    if jnp.issubdtype(rows.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(_gathered(jax.random.key_data(rows)))
    return jax.lax.collapse(jax.lax.all_gather(rows, _AXIS), 0, 2)


def _by_memory(state: OnPolicyState, change: Callable[[Array], Array]) -> OnPolicyState:
    return trees.replace(state, CriticState, lambda old: CriticState(old.opt_state, jax.tree.map(change, old.memory)))


def _mesh(shards: int, peers: Peers) -> Mesh | None:
    """The device mesh, or None where one CPU device has to stand in for them all."""
    each, here = shards // peers.count, jax.local_devices()
    if len(here) >= each:
        owners = range(peers.count) if peers.count > 1 else [jax.process_index()]
        return Mesh(np.array([device for i in owners for device in jax.local_devices(i)[:each]]), (_AXIS,))
    if peers.count > 1 or jax.default_backend() != "cpu":
        raise SettingError(
            f"devices={shards} needs {each} in each process, and JAX sees {len(here)} here. Ask for fewer.", "devices"
        )
    warn(
        f"JAX has begun with {len(here)} CPU device(s), so the {shards} shards take turns on one: the same steps, "
        f"but no faster. Call jax.config.update('jax_num_cpu_devices', {shards}) before JAX computes."
    )
    return None
