"""Logged steps in a training state. They are part of its checkpoint, so a run resumes without its data."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from surefoot.envs.simulator import EnvSpec
from surefoot.experience.logs.steps import Logs
from surefoot.experience.replay import Minibatch, Step
from surefoot.experience.store import Store
from surefoot.maths.average import Average
from surefoot.networks.actor import flat_action, output_size


class Logged(eqx.Module):
    """A table that is filled once, and never written to. Its actions are flat, as `flat_action` makes them."""

    store: Store

    @staticmethod
    def blank(spec: EnvSpec) -> "Logged":
        def zeros(dtype: type | np.dtype, *shape: int) -> Array:
            return jnp.zeros((1, 1, *shape), dtype)

        seen = tuple(zeros(leaf.narrow_dtype, *leaf.shape) for leaf in spec.observations.leaves)
        action, costs = zeros(np.float32, output_size(spec.actions)), zeros(np.float32, spec.num_costs)
        row = Step(seen, action, zeros(np.float32), costs, seen, zeros(bool), zeros(np.int32))
        return Logged(Store.blank(row, spec.logged_steps))

    def filled(self, logs: Logs, spec: EnvSpec) -> "Logged":
        """With these steps. Rewards and costs that the logs lack are zeros."""
        count = len(logs)
        has_costs = logs.costs is not None and logs.costs.shape[1] == spec.num_costs
        columns = (
            spec.narrowed(logs.observation),
            flat_action(spec.actions, logs.action),
            np.zeros(count) if logs.reward is None else logs.reward,
            logs.costs if has_costs else np.zeros((count, spec.num_costs)),
            spec.narrowed(logs.successor),
            logs.terminated,
            np.cumsum(logs.first) - 1,
        )
        parts, likes = jax.tree.leaves(columns), jax.tree.leaves(self.store.rows)
        rows = [jnp.asarray(part[:, None], like.dtype) for part, like in zip(parts, likes, strict=True)]
        table = jax.tree.unflatten(jax.tree.structure(self.store.rows), rows)
        return Logged(dataclasses.replace(self.store, rows=table, used=jnp.int32(count)))

    @property
    def rows(self) -> Step:
        return jax.tree.map(lambda part: part[:, 0], self.store.rows)

    @property
    def average(self) -> Average:
        return Average(jnp.ones(self.store.slots, bool))

    def normalising(self, learner: Any) -> Any:
        """The learner, with these observations in its model's normaliser."""
        normaliser = learner.model.normaliser.including(self.rows.observation, self.average)
        return eqx.tree_at(lambda old: old.model.normaliser, learner, normaliser)

    def uniform(self, shape: tuple[int, ...], key: PRNGKeyArray) -> Int[Array, "*batch"]:
        return jax.random.randint(key, shape, 0, self.store.slots, jnp.int32)

    def minibatch(self, index: Int[Array, " row"], gamma: float) -> Minibatch:
        """One-step rows: the actions that followed were another policy's."""
        step: Step = self.store.at(index, jnp.zeros_like(index))
        outcome = step.reward, step.costs, step.successor, jnp.where(step.terminated, 0.0, gamma)
        return Minibatch(step.observation, step.action, *outcome, jnp.zeros(len(index)), jnp.zeros(len(index), bool))
