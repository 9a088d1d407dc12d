"""The `Source` for environments written in JAX, and their goal reward function."""

import copy
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot.envs.compiled import CompiledEnvs, as_declared, first_step, is_scalar, read_spec, scalar
from surefoot.envs.compiled_family import CompiledFamily
from surefoot.envs.compiled_simulator import CompiledSimulator
from surefoot.envs.compiled_team import CompiledJointEnv
from surefoot.envs.env import Env, Outcome
from surefoot.envs.family import is_family
from surefoot.envs.python.goal_rewards import GoalRewardFn, no_reward_function, reads_info
from surefoot.envs.python.modifiers import CostFunction, checked_cost, perturb
from surefoot.envs.simulator import COST_KEY, GOAL_FUNCTIONS, EnvSpec, Simulator
from surefoot.envs.sources import Need, Source
from surefoot.envs.spaces import Space
from surefoot.errors import SettingError, SurefootError


class CompiledSource(Source):
    compiled = True

    def __init__(self, env: Env, log_info: tuple[str, ...]) -> None:
        if env.possible_agents:
            env = CompiledJointEnv(env)
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise SurefootError(f"{type(env).__name__} has no {name}. Set it to a Gymnasium space.")
        if is_family(lambda name: getattr(env, name, None)):
            env = CompiledFamily(env)
        self.env, self.spec = env, read_spec(env, log_info)

    def vectorised(self, size: int) -> CompiledEnvs:
        return CompiledEnvs(self.env, self.spec, size)

    def open(self, need: Need) -> Simulator:
        return CompiledSimulator(self.vectorised(need.size))

    def goal_reward_fn(self) -> GoalRewardFn:
        return CompiledGoalRewardFn(self.env, self.spec)

    def with_cost(self, cost: CostFunction) -> Source:
        if self.spec.agents:
            raise SettingError('A team that is written in JAX gives its own cost. Put it in info["cost"].', "cost")
        wrap = partial(_CostedEnv, observations=self.spec.observations, cost=cost)
        return CompiledSource(self.env.wrapped(wrap) if self.spec.tasks else wrap(self.env), self.spec.log_info)

    def perturbed(self, share: float, seed: int) -> Source:
        # A deep copy, because the real environment may be this very object, and `perturb` may write into its arrays.
        return CompiledSource(perturb(copy.deepcopy(self.env), share, seed), self.spec.log_info)

    def held_to(self, task: Any) -> Source:
        return CompiledSource(self.env.held_to(task), self.spec.log_info)

    def tasks(self, numbers: list[int]) -> list[Any]:
        stacked = jax.device_get(jax.jit(jax.vmap(self.env.task))(np.array(numbers, np.int32)))
        return [jax.tree.map(lambda stack, i=i: stack[i], stacked) for i in range(len(numbers))]


class CompiledGoalRewardFn:
    """The goal reward function of a JAX environment, vectorised over rows. It can be traced."""

    def __init__(self, env: Env, spec: EnvSpec) -> None:
        reward, terminated = (getattr(env, name, None) for name in GOAL_FUNCTIONS)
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


class _CostedEnv(Env):
    """`Costed`, for an environment written in JAX."""

    def __init__(self, env: Env, observations: Space, cost: CostFunction) -> None:
        self._env, self._observations, self._cost = env, observations, cost
        self.max_episode_steps = env.max_episode_steps
        self.observation_space, self.action_space = env.observation_space, env.action_space
        for name in (*GOAL_FUNCTIONS, "outcome_of", "perturb"):
            setattr(self, name, getattr(env, name, None))
        if state_of := getattr(env, "state_of", None):
            self.state_of = lambda seen: {"inner": state_of(seen), "last": self._as_declared(seen)}

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        state, observation = self._env.reset(key)
        return {"inner": state, "last": self._as_declared(observation)}, observation

    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        inner, outcome = self._env.step(state["inner"], action, key)
        observation = self._as_declared(outcome.observation)
        cost = checked_cost(self._cost, state["last"], action, observation, outcome.info)
        return {"inner": inner, "last": observation}, outcome._replace(info={**outcome.info, COST_KEY: cost})

    def action_mask(self, state: PyTree) -> PyTree:
        return self._env.action_mask(state["inner"])

    def _as_declared(self, observation: PyTree) -> PyTree:
        """Cast to the space's dtypes: the state's dtypes must not change, but those of reset and step may differ."""
        return as_declared(self._observations, self._observations.split(observation))
