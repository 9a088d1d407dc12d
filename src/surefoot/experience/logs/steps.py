"""Logged steps on the host: as they were read, and then checked against an environment's spaces or given their own."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from surefoot.envs.origins import with_origins
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Leaf, Space
from surefoot.errors import SurefootError

_PAST_BOUNDS = 0.01
"""A logged action may pass a bound by this fraction of the range, as a measured one does. It is then clipped."""


class RawLog(NamedTuple):
    """A row for each step. An observation or an action is nested as its space is, or is a table of all its entries."""

    observation: Any
    action: Any
    terminated: np.ndarray
    ends: np.ndarray
    """Whether the next row belongs to another episode."""
    place: Callable[[int], str]
    """Where a row is, in words."""
    reward: np.ndarray | None = None
    costs: np.ndarray | None = None
    successor: Any = None
    spec: EnvSpec | None = None


@dataclasses.dataclass(frozen=True)
class Logs:
    """Steps whose successors are known, in the environment's units, with an array for each leaf of a space."""

    spec: EnvSpec
    observation: list[np.ndarray]
    action: list[np.ndarray]
    reward: np.ndarray | None
    costs: np.ndarray | None
    successor: list[np.ndarray]
    terminated: np.ndarray
    first: np.ndarray
    """Whether a row is the first of its episode."""

    def __len__(self) -> int:
        return len(self.first)

    @functools.cached_property
    def digest(self) -> int:
        """It tells one log from another."""
        parts = *self.observation, *self.action, self.reward, self.costs, self.terminated, self.first
        return zlib.crc32(
            repr([zlib.crc32(np.ascontiguousarray(part).data) for part in parts if part is not None]).encode()
        )

    def require_rewards(self, who: str) -> np.ndarray:
        if self.reward is None:
            raise SurefootError(
                f"{who} needs rewards, and the data has none. Add a column of them, and name it as in "
                "--columns reward=NAME; or learn with BC, which needs none."
            )
        return self.reward


def checked(raw: RawLog, spec: EnvSpec | None) -> Logs:
    """The steps of a log, in the spaces of `spec`; or, without one, in those that the log states or implies."""
    if spec is not None and spec.agents:
        raise SurefootError("Logged data serves one agent, and this is a team. Leave data out.")
    known = spec or raw.spec or _implied(raw)
    observation, action = (
        _leaves(known.observations, raw.observation, "observation", raw),
        _leaves(known.actions, raw.action, "action", raw),
    )
    action = [np.clip(part, leaf.low, leaf.high) for leaf, part in zip(known.actions.leaves, action, strict=True)]
    ends = raw.ends | raw.terminated
    ends[-1] = True
    if raw.successor is None:
        # The last row of a truncated episode shows only where the step before it led.
        rows, following = np.flatnonzero(~ends | raw.terminated), np.arange(len(ends)) + ~ends
        successor = [part[following[rows]] for part in observation]
    else:
        rows, successor = np.arange(len(ends)), _leaves(known.observations, raw.successor, "observation", raw)
        for part, after in zip(observation, successor, strict=True):
            ends[:-1] |= (part[1:] != after[:-1]).reshape(len(ends) - 1, part[0].size).any(axis=1)
    if not len(rows):
        raise SurefootError("No episode of the data has two rows, so no step's outcome is known. Check its episodes.")
    if spec is None:
        samples = [[part[row] for part in observation] for row in np.linspace(0, len(ends) - 1, 100, dtype=int)]
        known = with_origins(known, samples)
    reward, costs = (
        None if part is None else _finite(part, name, raw)[rows]
        for name, part in (("reward", raw.reward), ("cost", raw.costs))
    )
    observation, action = ([part[rows] for part in parts] for parts in (observation, action))
    return Logs(known, observation, action, reward, costs, successor, raw.terminated[rows], np.roll(ends, 1)[rows])


def _implied(raw: RawLog) -> EnvSpec:
    """Observations without bounds; and actions within the logged range, which are discrete if few and whole."""
    if any(isinstance(part, Mapping | tuple) for part in (raw.observation, raw.action)):
        raise SurefootError("The data's observations or actions are nested. Give the environment, for its spaces.")
    seen, action = np.asarray(raw.observation), _finite(raw.action, "action", raw).astype(float)
    observations: Any = spaces.Box(-np.inf, np.inf, seen.shape[1:] or (1,))
    if seen.dtype == np.uint8:
        observations = spaces.Box(0, 255, observations.shape, np.uint8)
    low, high = action.min(axis=0), action.max(axis=0)
    if np.all(low == high):
        raise SurefootError("The logged action never changes, so it says nothing of any other. Check its columns.")
    actions: Any = spaces.Box(np.float32(np.atleast_1d(low)), np.float32(np.atleast_1d(high)))
    if (
        np.all(action % 1 == 0)
        and Space.of(spaces.Box(actions.low, actions.high, dtype=int), "action").leaves[0].is_discrete
    ):
        count, start = (high - low + 1).astype(int), low.astype(int)
        actions = spaces.MultiDiscrete(count, start=start) if action.ndim > 1 else spaces.Discrete(count, start=start)
    return EnvSpec.of(observations, actions, spaces_from_data=True)


def _leaves(space: Space, given: Any, role: str, raw: RawLog) -> list[np.ndarray]:
    count = len(raw.ends)
    if isinstance(given, Mapping | tuple) and space.nesting is None:
        raise SurefootError(f"The data's {role}s are nested, but their space is {space}. Give them as one array.")
    parts = list(map(np.asarray, space.split(given))) if isinstance(given, Mapping | tuple) else [np.asarray(given)]
    sizes = [part.size / count for part in parts]
    if any(len(part) != count for part in parts) or sum(sizes) != space.size:
        raise SurefootError(
            f"The data has {sum(sizes):g} number(s) for each {role}, but its space, {space}, has {space.size}. Name "
            f"the {role}'s columns, in order, or give data from this environment."
        )
    for leaf, part in zip(space.leaves, parts, strict=False):
        if part.ndim > 2 and [size for size in part.shape[1:] if size > 1] != [size for size in leaf.shape if size > 1]:
            raise leaf.wrong_shape(f"data's {role}", part.shape[1:])
    if len(parts) < len(space.leaves):
        parts = np.split(parts[0].reshape(count, -1), np.cumsum([leaf.size for leaf in space.leaves[:-1]]), axis=1)
    parts = [
        _finite(part, role, raw).reshape(count, *leaf.shape) for leaf, part in zip(space.leaves, parts, strict=True)
    ]
    for leaf, part in zip(space.leaves, parts, strict=True):
        if (role == "action" or leaf.kind != "Box") and (wrong := _outside(leaf, part)).any():
            row = int(wrong.argmax())
            raise SurefootError(
                f"In {raw.place(row)}, the {leaf.name(role)} is {part[row].tolist()}, which is outside {leaf}. Give "
                "it in the units and the range of the environment, or of the policy."
            )
    return parts


def _outside(leaf: Leaf, part: np.ndarray) -> np.ndarray:
    margin = 0 if leaf.is_discrete else _PAST_BOUNDS * np.where(leaf.bounded, leaf.high.astype(float) - leaf.low, 0)
    wrong = (part < leaf.low - margin) | (part > leaf.high + margin) | (leaf.is_discrete and part % 1 != 0)
    return wrong.reshape(len(part), -1).any(axis=1)


def _finite(given: Any, role: str, raw: RawLog) -> np.ndarray:
    part = np.asarray(given)
    if part.dtype.kind not in "biuf" or len(part) != len(raw.ends):
        raise SurefootError(
            f"The data's {role}s must be an array of numbers, with a row for each of {len(raw.ends):,} steps."
        )
    if (
        part.dtype.kind == "f"
        and (wrong := ~(np.abs(part) <= np.finfo(np.float32).max).reshape(len(part), -1).all(axis=1)).any()
    ):
        raise SurefootError(
            f"In {raw.place(int(wrong.argmax()))}, the {role} is NaN or infinite. Mend or remove that row."
        )
    return part
