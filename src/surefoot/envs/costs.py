"""Giving an environment a cost from outside it."""

import contextlib
import inspect
from functools import partial

from jaxtyping import PRNGKeyArray, PyTree

from surefoot.envs.env import Env, Outcome
from surefoot.envs.python.costed import Costed, CostFunction, answer, make_costed
from surefoot.envs.python.probe import probe
from surefoot.envs.simulator import COST_KEY
from surefoot.envs.sources import CompiledSource, FactorySource, InstanceSource, Source
from surefoot.errors import SettingError


def with_cost(source: Source, cost: CostFunction | None) -> Source:
    """`source`, with each step's cost given by `cost`, if there is one."""
    if cost is None:
        return source
    _check_signature(cost)
    log_info = source.spec.log_info
    if isinstance(source, CompiledSource):
        return CompiledSource(_CostedEnv(source.env, cost), log_info)
    if isinstance(source, InstanceSource):
        return InstanceSource(Costed(source.env, cost), log_info)
    if isinstance(source, FactorySource) and source.python is None:
        factory = partial(make_costed, source.factory, cost)
        with contextlib.closing(factory()) as sample:
            return FactorySource(factory, *probe(sample, log_info), None)
    raise SettingError(
        "A cost function cannot reach inside a vector environment or another interpreter. Give single environments, "
        'or wrap them so that each step has info["cost"].',
        "cost",
    )


class _CostedEnv(Env):
    """`Costed`, for an environment written in JAX."""

    def __init__(self, env: Env, cost: CostFunction) -> None:
        self._env, self._cost, self.max_episode_steps = env, cost, env.max_episode_steps
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        state, observation = self._env.reset(key)
        return {"inner": state, "last": observation}, observation

    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        inner, outcome = self._env.step(state["inner"], action, key)
        cost = answer(self._cost, state["last"], action, outcome.observation, outcome.info)
        return {"inner": inner, "last": outcome.observation}, outcome._replace(info={**outcome.info, COST_KEY: cost})

    def action_mask(self, state: PyTree) -> PyTree:
        return self._env.action_mask(state["inner"])


def _check_signature(cost: CostFunction) -> None:
    try:
        inspect.signature(cost).bind(None, None, None, None)
    except TypeError:
        raise SettingError(
            "cost must be a function of (observation, action, next_observation, info).", "cost"
        ) from None
