"""The adapter for environments written in JAX."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.batch import Adapter, Leaves, Result, View
from surefoot.envs.compiled_family import CompiledFamily
from surefoot.envs.compiled_team import CompiledJointEnv
from surefoot.envs.env import Env, Outcome, checked_step
from surefoot.envs.masks import find_mask, flatten_mask, mask_key
from surefoot.envs.origins import with_origins
from surefoot.envs.simulator import COST_KEY, EnvSpec, reward_info_keys
from surefoot.envs.spaces import Space
from surefoot.envs.team import OUTCOMES_KEY
from surefoot.errors import SurefootError


def read_spec(env: Env, log_info: tuple[str, ...]) -> EnvSpec:
    """Learn an environment's masks and costs by tracing it, without running it."""
    agents = env.agents if isinstance(env, CompiledJointEnv) else ()
    spec = EnvSpec.of(env.observation_space, env.action_space, max_episode_steps=env.max_episode_steps, agents=agents)
    reward_info: set[str] = set()

    def trace(key: PRNGKeyArray) -> tuple[PyTree, dict[str, Any]]:
        state, observation, outcome = first_step(env, spec.actions, key)
        reward_info.update(reward_info_keys(lambda name: getattr(env, name, None), outcome.observation, outcome.info))
        return _mask_of(env, state, observation), dict(outcome.info)

    mask, info = jax.eval_shape(trace, jax.random.key(0))
    if mask is None and mask_key(info):
        raise SurefootError(
            f"{type(env).__name__} gives its mask in `info`, which leaves the first step of an episode without one. "
            "Give it a method action_mask(state) instead."
        )
    num_costs = sum(part.size for part in jax.tree.leaves(info.get(COST_KEY)))
    tasks = env.tasks if isinstance(env, CompiledFamily) else None
    spec = dataclasses.replace(spec, masked=mask is not None, num_costs=num_costs, tasks=tasks)
    if isinstance(env, CompiledJointEnv):
        team_state = jax.eval_shape(lambda key: env.hints(env.reset(key)[0]), jax.random.key(0))
        spec = dataclasses.replace(spec, team_state_size=team_state.size)
    spec = dataclasses.replace(spec, log_info=log_info, reward_info=tuple(sorted(reward_info)))
    if not (jax.enable_x64.value and any(leaf.dtype == "float64" for leaf in spec.observations.leaves)):
        return spec
    with jax.ensure_compile_time_eval():
        keys = jax.random.split(jax.random.key(0), 8)
        starts = jax.jit(jax.vmap(lambda key: spec.observations.split(env.reset(key)[1])))(keys)
    return with_origins(spec, list(zip(*jax.device_get(starts), strict=True)))


def first_step(env: Env, actions: Space, key: PRNGKeyArray) -> tuple[PyTree, PyTree, Outcome]:
    """For tracing: an episode's first state and observation, and the outcome of one step from there."""
    state, observation = env.reset(key)
    action = tuple(jnp.zeros(leaf.shape, leaf.narrow_dtype) for leaf in actions.leaves)
    return state, observation, _step(env, actions, state, action, key)[1]


@dataclasses.dataclass(frozen=True, eq=False)
class CompiledEnvs(Adapter):
    """`vmap` over one environment, with the time limit and the reset in the same step as an episode's end."""

    env: Env
    spec: EnvSpec
    size: int

    def reset(
        self, inner: PyTree | None, chosen: Array, key: PRNGKeyArray, tasks: Array | None = None
    ) -> tuple[PyTree, View]:
        fresh, view = self.start(key if key.ndim else jax.random.split(key, self.size), tasks)
        return fresh if inner is None else trees.select(chosen, fresh, inner), view

    def step(
        self, inner: PyTree, action: Leaves, active: Array | None, healthy: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, View, Result]:
        moved, view, result = self.advance(inner, action, jax.random.split(jax.random.fold_in(key, 0), self.size))
        if active is not None:
            moved, result = trees.select(active, moved, inner), result._replace(valid=active)
        ended = result.valid & (result.terminated | result.truncated)

        def restart() -> tuple[PyTree, View]:
            fresh = self.following(moved, jax.random.split(jax.random.fold_in(key, 1), self.size))
            return trees.select(ended, fresh, (moved, view))

        inner, shown = jax.lax.cond(ended.any(), restart, lambda: (moved, view))
        return inner, shown, result

    def start(self, keys: PRNGKeyArray, tasks: Array | None = None) -> tuple[PyTree, View]:
        """Start an episode from each key. In a task family, `tasks` may give each one's task number."""
        if tasks is not None and isinstance(self.env, CompiledFamily):
            return self._started(self.env.begin, tasks, keys)
        return self._started(self.env.reset, keys)

    def following(self, inner: PyTree, keys: PRNGKeyArray) -> tuple[PyTree, View]:
        """Start the episode that follows each environment's current one."""
        if isinstance(self.env, CompiledFamily):
            return self._started(self.env.next_episode, inner["state"], keys)
        return self.start(keys)

    @property
    def reads_observations(self) -> bool:
        """Whether it can `imagine` from an observation."""
        return hasattr(self.env, "state_of")

    def advance(
        self, inner: PyTree, action: Leaves, keys: PRNGKeyArray, wanted: Array | None = None
    ) -> tuple[PyTree, View, Result]:
        """Step each environment once, with no reset. The results of those that are not `wanted` mean nothing."""
        return jax.vmap(self._advance_one)(inner, action, keys)

    def imagine(self, view: View, action: Leaves, keys: PRNGKeyArray, wanted: Array) -> tuple[View, Result]:
        """Step once from each state that the environment's `state_of` gives for an observation."""

        def inner_of(observation: Leaves) -> PyTree:
            seen = self.spec.observations.join(self.spec.widened(observation))
            return {"state": self.env.state_of(seen), "elapsed": jnp.int32(0)}  # type: ignore[attr-defined]

        return self.advance(jax.vmap(inner_of)(view.observation), action, keys)[1:]

    def _advance_one(self, inner: PyTree, action: Leaves, key: PRNGKeyArray) -> tuple[PyTree, View, Result]:
        state, outcome = _step(self.env, self.spec.actions, inner["state"], action, key)
        elapsed, view = inner["elapsed"] + 1, self._view(state, outcome.observation)
        truncated = scalar(outcome.truncated, "truncated", bool)
        if self.spec.max_episode_steps is not None:
            truncated |= elapsed >= self.spec.max_episode_steps
        extras = [jnp.float32(np.nan)] * len(self.spec.extras)
        for column, name, must_be_a_number in self.spec.info_columns:
            if name in outcome.info and (must_be_a_number or is_scalar(outcome.info[name])):
                extras[column] = scalar(outcome.info[name], f"info[{name!r}]")
        result = Result(
            successor=view.observation,
            reward=scalar(outcome.reward, "reward"),
            costs=jnp.ravel(jnp.asarray(outcome.info.get(COST_KEY, ()), jnp.float32)),
            extras=jnp.stack(extras),
            terminated=scalar(outcome.terminated, "terminated", bool),
            truncated=truncated,
            valid=jnp.array(True),
            agents=outcome.info.get(OUTCOMES_KEY, jnp.zeros((2, 0), jnp.float32)),
            final_mask=view.mask,
            final_hints=view.hints,
        )
        if changed := trees.changed_form(inner["state"], state):
            raise SurefootError(
                f"The environment's step must keep the shapes and dtypes that reset gave its state, but {changed}. "
                "Start a float at 0.0, for instance, rather than at 0."
            )
        return {"state": state, "elapsed": elapsed}, view, result

    def _started(self, reset: Callable[..., tuple[PyTree, PyTree]], *columns: PyTree) -> tuple[PyTree, View]:
        def one(*arguments: PyTree) -> tuple[PyTree, View]:
            state, observation = reset(*arguments)
            return {"state": state, "elapsed": jnp.int32(0)}, self._view(state, observation)

        return jax.vmap(one)(*columns)

    def _view(self, state: PyTree, observation: PyTree) -> View:
        space = self.spec.observations
        leaves = [jnp.asarray(part) for part in space.split(observation)]
        for leaf, part in zip(space.leaves, leaves, strict=True):
            if part.shape != leaf.shape:
                raise leaf.wrong_shape("observation", part.shape)
        mask = _mask_of(self.env, state, observation)
        hints = self.env.hints(state) if self.spec.hint_size else None  # type: ignore[attr-defined]
        flat = None if mask is None else flatten_mask(mask, self.spec.actions, xp=jnp)
        return View(self.spec.narrowed(leaves), flat, hints)


def _step(env: Env, actions: Space, state: PyTree, action: Leaves, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
    pairs = zip(actions.leaves, action, strict=True)
    rounded = [part if leaf.is_float or leaf.is_discrete else jnp.rint(part) for leaf, part in pairs]
    return checked_step(env, state, as_declared(actions, rounded), key)


def as_declared(space: Space, parts: Sequence[Any]) -> PyTree:
    """Join leaves into a value of `space`, in its own dtypes as far as JAX has them."""
    pairs = zip(space.leaves, parts, strict=True)
    return space.join([jnp.asarray(part).astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf, part in pairs])


def _mask_of(env: Env, state: PyTree, observation: PyTree) -> PyTree:
    mask = env.action_mask(state)
    return find_mask(observation, {}) if mask is None and isinstance(observation, Mapping) else mask


def is_scalar(value: Any) -> bool:
    return isinstance(value, bool | int | float) or getattr(value, "size", None) == 1


def scalar(value: Any, name: str, dtype: Any = jnp.float32) -> Array:
    array = jnp.asarray(value)
    if array.size != 1:
        raise SurefootError(f"A step's {name} must be one number, but it has shape {array.shape}.")
    return array.reshape(()).astype(dtype)
