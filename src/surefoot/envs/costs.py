"""Giving an environment a cost from outside it."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from surefoot import own_code
from surefoot.envs.compiled_family import CompiledFamily
from surefoot.envs.env import Env, Outcome
from surefoot.envs.python.costed import Costed, CostFunction, answer, make_costed
from surefoot.envs.simulator import COST_KEY
from surefoot.envs.sources import CompiledSource, FactorySource, InstanceSource, Source
from surefoot.envs.spaces import Space
from surefoot.errors import SettingError


def with_cost(source: Source, cost: CostFunction | None) -> Source:
    """`source`, with each step's cost given by `cost`, if there is one."""
    if cost is None:
        return source
    if source.spec.agents:
        raise SettingError("A cost function serves one agent, and this is a team. Leave cost out.", "cost")
    if not own_code.takes(cost, None, None, None, None):
        raise SettingError("cost must be a function of (observation, action, next_observation, info).", "cost")
    log_info = source.spec.log_info
    if isinstance(source, CompiledSource):
        env, dress = source.env, partial(_CostedEnv, observations=source.spec.observations, cost=cost)
        return CompiledSource(env.dressed(dress) if isinstance(env, CompiledFamily) else dress(env), log_info)
    if isinstance(source, InstanceSource):
        return InstanceSource(Costed(source.env, cost), log_info)
    if isinstance(source, FactorySource) and source.python is None:
        return FactorySource.probed(partial(make_costed, source.factory, cost), log_info)
    raise SettingError(
        "A cost function cannot reach inside a vector environment or another interpreter. Give single environments, "
        'or wrap them so that each step has info["cost"].',
        "cost",
    )


class _CostedEnv(Env):
    """`Costed`, for an environment written in JAX."""

    def __init__(self, env: Env, observations: Space, cost: CostFunction) -> None:
        self._env, self._observations, self._cost = env, observations, cost
        self.max_episode_steps = env.max_episode_steps
        self.observation_space, self.action_space = env.observation_space, env.action_space
        for name in ("compute_reward", "compute_terminated", "outcome_of", "perturb"):
            setattr(self, name, getattr(env, name, None))
        if state_of := getattr(env, "state_of", None):
            self.state_of = lambda seen: {"inner": state_of(seen), "last": self._as_declared(seen)}

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        state, observation = self._env.reset(key)
        return {"inner": state, "last": self._as_declared(observation)}, observation

    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        inner, outcome = self._env.step(state["inner"], action, key)
        observation = self._as_declared(outcome.observation)
        cost = answer(self._cost, state["last"], action, observation, outcome.info)
        return {"inner": inner, "last": observation}, outcome._replace(info={**outcome.info, COST_KEY: cost})

    def action_mask(self, state: PyTree) -> PyTree:
        return self._env.action_mask(state["inner"])

    def _as_declared(self, observation: PyTree) -> PyTree:
        """In its space's dtypes. A state must keep one form, but reset and step need not agree on an observation's."""
        space = self._observations
        pairs = zip(space.leaves, space.split(observation), strict=True)
        return space.join([jnp.asarray(part).astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf, part in pairs])
