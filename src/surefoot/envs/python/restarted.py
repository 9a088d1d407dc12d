"""A Python environment that traced code can step from any saved state, as it can a compiled one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot.envs.batch import Leaves, Result, View
from surefoot.envs.python.bridge import seeds_from
from surefoot.envs.python.host_calls import Server
from surefoot.envs.python.states import Restarter, Saving
from surefoot.envs.python.traced_records import RecordBytes
from surefoot.envs.spaces import Leaf


class RestartedEnvs:
    """Has the `start`, `advance` and `imagine` of `CompiledEnvs`. One environment takes every row's step in turn."""

    def __init__(self, restarter: Restarter, server: Server) -> None:
        self._restarter, self._server, self.spec = restarter, server, restarter.records.spec
        self._bytes, self.reads_observations = RecordBytes(self.spec), restarter.state_of is not None

    def start(self, keys: PRNGKeyArray) -> tuple[PyTree, View]:
        view, _ = self._call(self._restarter.start, seeds_from(keys))
        return (view, jnp.zeros(len(keys), jnp.int32)), view

    def advance(self, inner: PyTree, action: Leaves, keys: PRNGKeyArray, wanted: Array) -> tuple[PyTree, View, Result]:
        (view, result), elapsed = self.imagine(inner[0], action, keys, wanted), inner[1] + 1
        truncated = result.truncated | (elapsed == (self.spec.max_episode_steps or 0))
        return (view, elapsed), view, result._replace(truncated=truncated)

    def imagine(self, view: View, action: Leaves, keys: PRNGKeyArray, wanted: Array) -> tuple[View, Result]:
        """Step once from the state in each view's hints; or, with none, from the `state_of` its observation."""
        spec, restarter, count, is_saved = self.spec, self._restarter, len(action), view.hints is not None

        def work(seeds: np.ndarray, wanted: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
            if is_saved:
                states: Any = Saving.states_in(arrays[count])
            else:
                seen = spec.observations.rows(spec.widened(arrays[count:]))
                states = {row: restarter.state_of(seen[row]) for row in np.flatnonzero(wanted).tolist()}
            return restarter.step_from(states, list(map(Leaf.accepted, spec.actions.leaves, arrays)), seeds, wanted)

        known = view.observation if view.hints is None else (view.hints,)
        after, result = self._call(work, seeds_from(keys), wanted, *action, *known)
        return View(result.successor, after.mask, after.hints), result

    def _call(self, work: Any, seeds: Array, *arguments: Array) -> tuple[View, Result]:
        like = self._bytes.like(len(seeds))
        return self._bytes.read(
            self._server.call(lambda *arrays: self._bytes.split(work(*arrays)), like, seeds, *arguments)
        )
