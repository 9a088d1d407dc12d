"""Trying an environment out, to learn what its spaces do not say: masks, costs, origins, speed and more."""

import dataclasses
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from surefoot.envs.masks import allowed_actions, allows_nothing, find_mask, flatten_mask, mask_size
from surefoot.envs.origins import Sample, in_doubt, with_origins
from surefoot.envs.python.contract import check_shapes, five_values, missing_mask, two_values
from surefoot.envs.python.conventions import as_one, text_keys
from surefoot.envs.python.games import Scorekeeper, report_in
from surefoot.envs.python.parallel import JointEnv
from surefoot.envs.python.randomness import EVERY_GENERATOR, Streams, positions, within_reach
from surefoot.envs.python.tasked import Tasked
from surefoot.envs.python.wrappers import attribute, defining_modules, time_limit
from surefoot.envs.simulator import COST_KEY, SUCCESS_KEY, EnvSpec, one_number, reward_info_keys
from surefoot.envs.spaces import Space
from surefoot.envs.team import ALLOWED
from surefoot.errors import SurefootError

_STEPS, _EPISODES, _STARTS, _STARTS_WITH_TEXT = 8, 4, 4, 16


def probe(env: Any, log_info: tuple[str, ...], *, sets_tasks: bool = True) -> tuple[EnvSpec, float]:
    """The environment's spec, and the seconds that one step takes. It runs a few steps, the same ones each time."""
    # Only a worker meets these kinds here: the trainer gives them sources of their own.
    if is_vector(env) or "surefoot.envs.env" in defining_modules(env):
        raise SurefootError(
            f"env_python runs single Gymnasium environments, which {type(env).__name__} is not. Name a single one, or "
            "leave env_python out."
        )
    with Streams(EVERY_GENERATOR, 1) as streams:
        streams.seed(0, 0)
        trial = _Trial(as_one(env, sets_tasks=sets_tasks), log_info)
        before = positions(env)
        trial.play()
        drawn = {kind for kind, position in positions(env).items() if position != before[kind]}
        is_unsure = in_doubt(trial.spec, trial.samples)
        for seed in range(1, _STARTS_WITH_TEXT if text_keys(env) else _STARTS if is_unsure else 0):
            trial.reset(seed)
    spec = dataclasses.replace(trial.spec, generators=tuple(sorted(drawn | within_reach(env))))
    return with_origins(spec, trial.samples), min(trial.durations)


class _Trial:
    """A few steps in one environment, and the spec found so far."""

    def __init__(self, env: Any, log_info: tuple[str, ...]) -> None:
        for name in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, name):
                raise SurefootError(
                    f"{type(env).__name__} is not an environment: it has no {name}. Derive it from gymnasium.Env, or "
                    "from surefoot.Env if it is written in JAX."
                )
        agents = env.agents if isinstance(env, JointEnv) else ()
        self._env, self.samples, self.durations = env, list[Sample](), list[float]()
        self.spec = EnvSpec.of(env.observation_space, env.action_space, log_info=log_info, agents=agents)
        self._note(max_episode_steps=time_limit(env))

    def play(self) -> None:
        """Take a few steps. If an episode terminates, run a few more, which may be the lives of one game."""
        env, scorekeeper = self._env, Scorekeeper(self._env, has_lives=False)
        observation, info = self.reset(0)
        tasks = env.task_spec() if isinstance(env, Tasked) else None
        self._note(masked=find_mask(observation, info) is not None, tasks=tasks)
        self._note(team_state_size=env.state_size() if isinstance(env, JointEnv) else 0)
        for _ in range(_EPISODES):
            for _ in range(_STEPS):
                observation, _, terminated, truncated, info = self._step(observation, info)
                if terminated or truncated:
                    break
                if self.spec.masked != (find_mask(observation, info) is not None):
                    raise missing_mask()
                if self.spec.team_state_size and env.state_size() != self.spec.team_state_size:
                    self._note(team_state_size=0)  # A critic can read only a state of one size.
            if truncated or not terminated:
                break
            report, steps_before = report_in(info), scorekeeper.recorded_steps
            observation, info = self.reset(None)
            scorekeeper.game(report, truncated=False, steps_before=steps_before)
        self._note(has_lives=scorekeeper.has_lives)

    def reset(self, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        try:
            observation, info = two_values(self._env.reset(seed=seed))
        except TypeError as error:
            if not any(f"unexpected keyword argument {name!r}" in str(error) for name in ("seed", "options")):
                raise
            raise SurefootError(
                f"The environment's reset does not take the arguments that Gymnasium's does ({error}). If it follows "
                "the old Gym API, define reset(self, *, seed=None, options=None) to return (observation, info)."
            ) from None
        self._keep(observation)
        return observation, info

    def _step(self, observation: Any, info: Mapping[str, Any]) -> tuple[Any, ...]:
        spec = self.spec
        by_agent = observation.get(ALLOWED) if spec.agents else None  # It has the masks of agents that join later too.
        mask = [one for agent in sorted(by_agent, key=str) for one in by_agent[agent]] if by_agent else None
        action = spec.actions.rows(mild_action(spec.actions, mask or find_mask(observation, info)))[0]
        started = time.perf_counter()
        returned = self._env.step(action)
        self.durations.append(time.perf_counter() - started)
        observation, *_, info = returned = five_values(returned)
        self._keep(observation)
        for name in (SUCCESS_KEY, *spec.log_info):
            if info.get(name) is not None:
                one_number(info[name], f"info[{name!r}]")
        if len(self.durations) == 1:
            self._note(num_costs=np.size(info.get(COST_KEY, ())))
        read = reward_info_keys(partial(attribute, self._env), observation, info)
        self._note(reward_info=tuple(sorted({*spec.reward_info, *read})))
        return returned

    def _keep(self, observation: Any) -> None:
        check_shapes(self.spec, observation)
        self.samples.append([np.array(part) for part in self.spec.observations.split(observation)])

    def _note(self, **found: Any) -> None:
        self.spec = dataclasses.replace(self.spec, **found)


def is_vector(env: Any) -> bool:
    return hasattr(env, "single_action_space") or "gymnasium.vector.vector_env" in defining_modules(env)


def mild_action(actions: Space, mask: Any) -> list[np.ndarray]:
    """A batch of one valid action: the first allowed value if discrete, and the value nearest zero if continuous."""
    allowed = np.ones(mask_size(actions), bool) if mask is None else flatten_mask(mask, actions)
    if mask is not None and allows_nothing(allowed, actions):
        raise SurefootError(
            "The action mask allows nothing, although the episode has not ended. Allow at least one action, or end "
            "the episode there."
        )
    return allowed_actions(actions, allowed[None])
