"""JAX environments stepped from the host, for evaluation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot import trees
from surefoot.envs.batch import Leaves, Result, View
from surefoot.envs.compiled import CompiledEnvs
from surefoot.envs.family import seed_and_task
from surefoot.envs.faults import fault_codes
from surefoot.envs.simulator import Records, Simulator

_COAST_STEPS = 1024
TracedChoose = Callable[[PyTree, View, Result], tuple[Leaves, PyTree]]
"""A pytree that maps (its state, what is seen now, the last step's result) to an action and its next state."""


class Paid(NamedTuple):
    """What some steps earned and cost, shaped (time, environment, ...)."""

    reward: Any
    costs: Any
    agent_rewards: Any


class CompiledSimulator(Simulator):
    """Each environment's randomness comes from its own seed."""

    def __init__(self, envs: CompiledEnvs) -> None:
        self.records = Records(envs.spec, envs.size, exact=True)
        self._envs, self._spec = envs, envs.spec
        self._start, self._advance = jax.jit(self._traced_start), jax.jit(self._traced_advance)
        self._coast = jax.jit(self._traced_coast)
        self._carry: PyTree = None

    def reset(self, seeds: Sequence[int | None]) -> None:
        chosen = np.array([seed is not None for seed in seeds])
        own, tasks = zip(*(seed_and_task(int(seed or 0)) for seed in seeds), strict=True)
        fresh = self._start(np.array(own, np.uint32), np.array(tasks, np.int32))
        self._show(fresh if chosen.all() else trees.select(chosen, fresh, self._carry))

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        pairs = zip(self._spec.actions.leaves, actions, strict=True)
        action = tuple(part.astype(leaf.narrow_dtype) for leaf, part in pairs)
        self._report(*self._advance(self._carry, action, active))

    def coast(self, choose: TracedChoose, state: PyTree, active: np.ndarray, most: int) -> tuple[PyTree, Paid]:
        """After a step, take up to `most` more in one call, stopping before any that ends an episode or has a fault."""
        start = self._carry, self._result, state
        (carry, result, state), paid, count = self._coast(choose, start, active, min(most, _COAST_STEPS))
        self._report(carry, result)
        return state, Paid(*(np.asarray(part, float)[: int(count)] for part in paid))

    def close(self) -> None:
        self._carry = None

    def _traced_start(self, seeds: Array, tasks: Array) -> PyTree:
        keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed)), out_axes=1)(seeds)
        return *self._envs.start(keys[0], tasks), keys[1]

    def _traced_advance(self, carry: PyTree, action: Leaves, active: Array) -> tuple[PyTree, Result]:
        inner, _, keys = carry
        keys, step_keys, reset_keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(keys)
        inner, view, result = self._envs.advance(inner, action, step_keys)
        ended = result.terminated | result.truncated
        inner, view = trees.select(ended, self._envs.following(inner, reset_keys), (inner, view))
        return trees.select(active, (inner, view, keys), carry), result._replace(valid=active)

    def _traced_coast(self, choose: TracedChoose, start: PyTree, active: Array, most: Array) -> PyTree:
        def paid_by(result: Result) -> Paid:
            return Paid(result.reward, result.costs, result.agents[:, 0])

        def step(loop: PyTree) -> PyTree:
            (carry, last, state), paid, count, most = loop
            view = carry[1]
            # Fused with the environment, the policy could round otherwise than it does for `step`.
            action, state = jax.lax.optimization_barrier(choose(state, view, last))
            carry, result = self._traced_advance(carry, action, active)
            seen = {"observation": view.observation, "mask": view.mask, "action": action, "costs": result.costs}
            faults = fault_codes(self._spec, jnp, reward=result.reward + result.agents[:, 0].sum(axis=1), **seen)
            is_plain = ~jnp.any(active & (result.terminated | result.truncated | (faults != 0)))
            paid = jax.tree.map(lambda rows, row: rows.at[count].set(row), paid, paid_by(result))
            after = jax.lax.cond(is_plain, lambda: (carry, result, state), lambda: loop[0])
            return after, paid, count + is_plain, most * is_plain

        blank = jax.tree.map(lambda part: jnp.zeros((_COAST_STEPS, *part.shape), part.dtype), paid_by(start[1]))
        return jax.lax.while_loop(lambda loop: loop[2] < loop[3], step, (start, blank, 0, most))[:3]

    def _report(self, carry: PyTree, result: Result) -> None:
        self._result = result
        self._show(carry)
        self._write(self.records.successor, result.successor)
        for name in Result._fields[1:-1]:
            self.records.table[name] = getattr(result, name)

    def _write(self, columns: list[np.ndarray], observation: Leaves) -> None:
        for column, part in zip(columns, self._spec.widened([np.asarray(part) for part in observation]), strict=True):
            column[...] = part

    def _show(self, carry: PyTree) -> None:
        self._carry = _, view, _ = carry
        self._write(self.records.observation, view.observation)
        if view.mask is not None:
            self.records.mask[...] = view.mask
        if view.hints is not None:
            self.records.hints[...] = view.hints
