"""Single Gymnasium environments, stepped one after another in this process."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.envs.masks import find_mask, flatten_mask
from surefoot.envs.python.parallel import as_one
from surefoot.envs.simulator import COST_KEY, EnvSpec, Records, one_number
from surefoot.envs.team import OUTCOMES_KEY
from surefoot.errors import SurefootError


class SerialCopies:
    """Resets each copy itself when its episode ends, so the final observation and info are never lost."""

    def __init__(self, envs: Sequence[Any], spec: EnvSpec, *, exact: bool = False, owned: bool = True) -> None:
        self.records = Records(spec, len(envs), exact=exact)
        self._envs, self._spec, self._to_close = list(map(as_one, envs)), spec, list(envs) if owned else []

    def reset(self, seeds: Sequence[int | None]) -> None:
        for row, seed in enumerate(seeds):
            if seed is not None:
                self._start(row, int(seed))

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        # This loop is most of the cost of a fast environment, so it writes columns once and looks little up.
        records, spec, envs = self.records, self._spec, self._envs
        each_action, count = spec.actions.rows(actions), len(envs)
        lone = records.successor[0] if spec.observations.nesting is None else None
        plain = not (spec.masked or spec.num_costs)
        rewards, terminations, truncations, ended = [0.0] * count, [False] * count, [False] * count, []
        records.extras.fill(np.nan)
        rows = active.nonzero()[0].tolist()
        for row in rows:
            returned = envs[row].step(each_action[row])
            try:
                observation, rewards[row], terminated, truncated, info = (
                    returned if len(returned) == 5 else five_values(returned)
                )
                if lone is None:
                    self._write(records.successor, row, observation)
                else:
                    lone[row] = observation
                if terminated or truncated:
                    terminations[row], truncations[row] = bool(terminated), bool(truncated)
                    ended.append(row)
                elif spec.masked:
                    self._write_mask(row, observation, info)
                if info or not plain:
                    self._write_info(row, info)
            except (TypeError, ValueError, OverflowError) as error:
                raise SurefootError(
                    f"A step returned something that does not fit the environment's spaces ({error}). It must return "
                    f"an observation in {spec.observations}, a number, two flags and a dict."
                ) from None
        try:
            records.reward[:] = rewards
        except (TypeError, ValueError):
            records.reward[:] = [one_number(reward, "reward") for reward in rewards]
        records.terminated[:], records.truncated[:], records.valid[:] = terminations, truncations, active
        for shown, successor in zip(records.observation, records.successor, strict=True):
            if len(rows) == count:
                shown[...] = successor
            else:
                shown[rows] = successor[rows]
        for row in ended:
            self._start(row, None)
        if spec.tasks and spec.tasks.belief_size:
            for row in rows:
                self._write_hints(row)

    def close(self) -> None:
        while self._to_close:
            close_env(self._to_close.pop())

    def _start(self, row: int, seed: int | None) -> None:
        observation, info = two_values(self._envs[row].reset(seed=seed))
        check_shapes(self._spec, observation)
        self._write(self.records.observation, row, observation)
        if self._spec.masked:
            self._write_mask(row, observation, info)
        if self._spec.hint_size:
            self._write_hints(row)

    def _write_hints(self, row: int) -> None:
        hints = self._envs[row].hints()
        if hints.size != self._spec.hint_size:
            raise SurefootError("describe_task and update_belief must each give the same number of numbers every time.")
        self.records.hints[row] = hints

    def _write(self, columns: list[np.ndarray], row: int, observation: Any) -> None:
        for column, part in zip(columns, self._spec.observations.split(observation), strict=True):
            column[row] = part

    def _write_mask(self, row: int, observation: Any, info: Mapping[str, Any]) -> None:
        mask = find_mask(observation, info)
        if mask is None:
            raise missing_mask()
        self.records.mask[row] = flatten_mask(mask, self._spec.actions)

    def _write_info(self, row: int, info: Mapping[str, Any]) -> None:
        for column, name in enumerate(self._spec.extras):
            if info.get(name) is not None:
                self.records.extras[row, column] = one_number(info[name], f"info[{name!r}]")
        if self._spec.agents:
            self.records.agents[row] = info[OUTCOMES_KEY]
        if self._spec.num_costs:
            self.records.costs[row] = read_costs(info.get(COST_KEY), self._spec)


def make_copies(factory: Callable[[], Any], size: int) -> list[Any]:
    """Distinct environments. If one cannot be made, the others are closed."""
    envs: list[Any] = []
    try:
        envs.extend(factory() for _ in range(size))
        if len({id(getattr(env, "unwrapped", env)) for env in envs}) < size:
            raise same_environment()
    except BaseException:
        for env in envs:
            close_env(env)
        raise
    return envs


def close_env(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()


def same_environment() -> SurefootError:
    return SurefootError("The factory returns the same environment each time. Have it make a new one.")


def two_values(returned: Any) -> tuple[Any, Mapping[str, Any]]:
    """What `reset` returned, once it is known to be (observation, info)."""
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping)):
        raise SurefootError("The environment's reset must return (observation, info), as Gymnasium's do.")
    return returned


def five_values(returned: Any) -> tuple[Any, Any, Any, Any, Mapping[str, Any]]:
    """What `step` returned, with the cost of a six-value step moved into its info."""
    if not isinstance(returned, tuple | list) or len(returned) not in (5, 6) or not isinstance(returned[-1], Mapping):
        raise SurefootError(
            "The environment's step must return (observation, reward, terminated, truncated, info), with a cost "
            "after the reward if it has one. For the old Gym's single `done`, say whether a time limit caused it."
        )
    observation, reward, *cost, terminated, truncated, info = returned
    return observation, reward, terminated, truncated, {**info, COST_KEY: cost[0]} if cost else info


def check_shapes(spec: EnvSpec, observation: Any) -> None:
    for leaf, part in zip(spec.observations.leaves, spec.observations.split(observation), strict=True):
        if np.shape(part) != leaf.shape and not np.size(part) == leaf.size == 1:
            raise leaf.wrong_shape("observation", np.shape(part))


def read_costs(cost: Any, spec: EnvSpec) -> Any:
    """A step's costs. One that is absent is an error: read as zero, it would quietly lift the limit."""
    if isinstance(cost, float) and spec.num_costs == 1:
        return cost
    if cost is None or np.size(cost) != spec.num_costs:
        raise wrong_costs(spec, None if cost is None else np.size(cost))
    return np.ravel(cost)


def wrong_costs(spec: EnvSpec, count: int | None) -> SurefootError:
    return SurefootError(
        f"The environment's first step gave {spec.num_costs} cost(s), but a later one gave {count or 'none'}. Give "
        "the same number at every step, zeros included."
    )


def missing_mask() -> SurefootError:
    return SurefootError(
        "The environment gives an action mask with some observations and not with others. Put it in the info of "
        "both reset and step, every time."
    )
