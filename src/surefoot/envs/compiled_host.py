"""Stepping a JAX environment from the host, and computing its goal rewards."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot import trees
from surefoot.envs.batch import Leaves, Result
from surefoot.envs.compiled import CompiledEnvs, first_step, is_scalar, scalar
from surefoot.envs.env import Env
from surefoot.envs.family import seed_and_task
from surefoot.envs.python.goal_rewards import no_reward_function, reads_info
from surefoot.envs.simulator import EnvSpec, Records


class CompiledSimulator:
    """JAX environments stepped from the host, for evaluation. Each one's randomness comes from its own seed."""

    def __init__(self, envs: CompiledEnvs) -> None:
        self.records = Records(envs.spec, envs.size, exact=True)
        self._spec, self._leaves = envs.spec, envs.spec.actions.leaves
        self._start, self._advance = jax.jit(partial(_start, envs)), jax.jit(partial(_advance, envs))
        self._carry: PyTree = None

    def reset(self, seeds: Sequence[int | None]) -> None:
        chosen = np.array([seed is not None for seed in seeds])
        own, tasks = zip(*(seed_and_task(int(seed or 0)) for seed in seeds), strict=True)
        fresh = self._start(np.array(own, np.uint32), np.array(tasks, np.int32))
        self._show(fresh if chosen.all() else trees.select(chosen, fresh, self._carry))

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        action = tuple(part.astype(leaf.narrow_dtype) for leaf, part in zip(self._leaves, actions, strict=True))
        carry, result = self._advance(self._carry, action, active)
        self._show(carry)
        for column, part in zip(self.records.successor, self._widened(result.successor), strict=True):
            column[...] = part
        for name in Result._fields[1:-1]:
            self.records.table[name] = getattr(result, name)

    def close(self) -> None:
        self._carry = None

    def _widened(self, observation: Leaves) -> list[np.ndarray]:
        return self._spec.widened([np.asarray(part) for part in observation])

    def _show(self, carry: PyTree) -> None:
        self._carry = _, view, _ = carry
        for column, part in zip(self.records.observation, self._widened(view.observation), strict=True):
            column[...] = part
        if view.mask is not None:
            self.records.mask[...] = view.mask
        if view.hints is not None:
            self.records.hints[...] = view.hints


class CompiledGoalRewardFn:
    """The goal reward function of a JAX environment, vectorised over rows. It can be traced."""

    def __init__(self, env: Env, spec: EnvSpec) -> None:
        reward, terminated = (getattr(env, name, None) for name in ("compute_reward", "compute_terminated"))
        if reward is None:
            raise no_reward_function(type(env).__name__)
        like = {}
        if spec.reward_info:
            like = jax.eval_shape(lambda key: dict(first_step(env, spec.actions, key)[2].info), jax.random.key(0))

        def one(achieved: Array, desired: Array, numbers: Array) -> Array:
            info = jax.tree.map(jnp.zeros_like, like)  # Only scalar entries were stored.
            for key, number in zip(spec.reward_info, numbers, strict=True):
                if is_scalar(info.get(key)):
                    info[key] = jnp.full_like(info[key], jnp.nan_to_num(number))
            ends = scalar(terminated(achieved, desired, info), "compute_terminated", bool) if terminated else np.nan
            paid = (scalar(reward(goal, desired, info), "compute_reward") for goal in (achieved, desired))
            return jnp.array([*paid, ends], jnp.float32)

        self._over_rows = jax.jit(jax.vmap(one, out_axes=1))

    def __call__(self, achieved: Any, desired: Any, info: Any) -> Array:
        try:
            return self._over_rows(achieved, desired, info)
        except KeyError as error:
            raise reads_info("compute_reward or compute_terminated", error) from error

    def close(self) -> None:
        """Nothing needs releasing."""


def _start(envs: CompiledEnvs, seeds: Array, tasks: Array) -> PyTree:
    keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed)), out_axes=1)(seeds)
    return *envs.start(keys[0], tasks), keys[1]


def _advance(envs: CompiledEnvs, carry: PyTree, action: Leaves, active: Array) -> tuple[PyTree, Result]:
    inner, _, keys = carry
    keys, step_keys, reset_keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(keys)
    inner, view, result = envs.advance(inner, action, step_keys)
    ended = result.terminated | result.truncated
    inner, view = trees.select(ended, envs.following(inner, reset_keys), (inner, view))
    return trees.select(active, (inner, view, keys), carry), result._replace(valid=active)
