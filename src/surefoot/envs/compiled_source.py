"""The `Source` for environments written in JAX."""

import copy
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from surefoot.envs.compiled import CompiledEnvs, read_spec
from surefoot.envs.compiled_family import CompiledFamily
from surefoot.envs.compiled_host import CompiledGoalRewardFn, CompiledSimulator
from surefoot.envs.compiled_team import CompiledJointEnv
from surefoot.envs.env import Env, Outcome
from surefoot.envs.family import is_family
from surefoot.envs.python.costed import CostFunction, answer
from surefoot.envs.python.goal_rewards import GoalRewardFn
from surefoot.envs.python.perturbed import perturb
from surefoot.envs.simulator import COST_KEY, Simulator
from surefoot.envs.sources import Need, Source
from surefoot.envs.spaces import Space


class CompiledSource(Source):
    compiled = True

    def __init__(self, env: Env, log_info: tuple[str, ...]) -> None:
        if env.possible_agents:
            env = CompiledJointEnv(env)
        elif is_family(lambda name: getattr(env, name, None)):
            env = CompiledFamily(env)
        self.env, self.spec = env, read_spec(env, log_info)

    def vectorised(self, size: int) -> CompiledEnvs:
        return CompiledEnvs(self.env, self.spec, size)

    def open(self, need: Need) -> Simulator:
        return CompiledSimulator(self.vectorised(need.size))

    def goal_reward_fn(self) -> GoalRewardFn:
        return CompiledGoalRewardFn(self.env, self.spec)

    def with_cost(self, cost: CostFunction) -> Source:
        dress = partial(_CostedEnv, observations=self.spec.observations, cost=cost)
        return CompiledSource(self.env.dressed(dress) if self.spec.tasks else dress(self.env), self.spec.log_info)

    def perturbed(self, share: float, seed: int) -> Source:
        # A deep copy, because the real environment may be this very object, and `perturb` may write into its arrays.
        return CompiledSource(perturb(copy.deepcopy(self.env), share, seed), self.spec.log_info)

    def held_to(self, task: Any) -> Source:
        return CompiledSource(self.env.held_to(task), self.spec.log_info)

    def tasks(self, numbers: list[int]) -> list[Any]:
        stacked = jax.device_get(jax.jit(jax.vmap(self.env.task))(np.array(numbers, np.int32)))
        return [jax.tree.map(lambda stack, i=i: stack[i], stacked) for i in range(len(numbers))]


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
        """Cast to the space's dtypes: the state's dtypes must not change, but those of reset and step may differ."""
        space = self._observations
        pairs = zip(space.leaves, space.split(observation), strict=True)
        return space.join([jnp.asarray(part).astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf, part in pairs])
