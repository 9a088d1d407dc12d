"""Copies of an environment as the host sees them: NumPy in, NumPy records out."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from surefoot.envs.family import TaskSpec
from surefoot.envs.masks import mask_size
from surefoot.envs.spaces import Space
from surefoot.errors import SurefootError

COST_KEY = "cost"
SUCCESS_KEY = "is_success"

Agent = str | int


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What an algorithm may know of an environment before it acts."""

    observations: Space
    actions: Space
    masked: bool = False
    num_costs: int = 0
    max_episode_steps: int | None = None
    log_info: tuple[str, ...] = ()
    agents: tuple[Agent, ...] = ()
    """A team's agents. Its spaces are then joint ones, as `envs/team.py` lays them out."""
    tasks: TaskSpec | None = None
    """Where the environment is a family of tasks."""

    @property
    def hint_size(self) -> int:
        return self.tasks.hint_size if self.tasks else 0

    @property
    def extras(self) -> tuple[str, ...]:
        """The keys of `info` that each step reports, as NaN where they are absent."""
        return (SUCCESS_KEY, *self.log_info)

    def shows_like(self, other: EnvSpec) -> bool:
        """Whether one network can read both observations. A Box may have other bounds."""

        def seen(spec: EnvSpec) -> list[Any]:
            leaves = spec.observations.leaves
            return [(leaf.path, leaf.shape, leaf.is_image) if leaf.kind == "Box" else leaf for leaf in leaves]

        return seen(self) == seen(other)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_json(data: dict[str, Any]) -> EnvSpec:
        spaces = {role: Space.from_json(data[role]) for role in ("observations", "actions")}
        lists = {name: tuple(data.get(name, ())) for name in ("log_info", "agents")}
        tasks = data.get("tasks") and TaskSpec(**data["tasks"])
        return EnvSpec(**{**data, **spaces, **lists, "tasks": tasks})


class Records:
    """The latest step of each copy, as named views of one block of memory that is overwritten in place.

    `observation` (a list of leaves), `mask` and `hints` are for the next action.
    `successor` is the true next observation,
    which differs at an episode's end. A row that is not `valid` is no transition. `agents` has each agent's reward, and
    then whether it terminated. With `exact`, numbers keep the environment's own precision;
    otherwise they are narrowed for compiled code.
    """

    def __init__(self, spec: EnvSpec, size: int, *, exact: bool = False) -> None:
        number = np.float64 if exact else np.float32
        leaves = [(leaf.dtype if exact else leaf.narrow_dtype, leaf.shape) for leaf in spec.observations.leaves]
        fields: list[tuple[Any, ...]] = [
            *((f"{role}{i}", *leaf) for role in ("observation", "successor") for i, leaf in enumerate(leaves)),
            ("reward", number),
            ("costs", number, (spec.num_costs,)),
            ("extras", number, (len(spec.extras),)),
            ("agents", number, (2, len(spec.agents))),
            ("hints", number, (spec.hint_size,)),
            ("mask", bool, (mask_size(spec.actions) if spec.masked else 0,)),
            *((flag, bool) for flag in ("terminated", "truncated", "valid")),
        ]
        self.table = np.zeros(size, np.dtype(fields, align=True))
        self.bytes = self.table.view(np.uint8).reshape(size, -1)
        self.observation = [self.table[f"observation{i}"] for i in range(len(leaves))]
        self.successor = [self.table[f"successor{i}"] for i in range(len(leaves))]
        self.reward, self.costs, self.extras, self.mask = (self.table[n] for n in ("reward", "costs", "extras", "mask"))
        self.agents, self.hints = self.table["agents"], self.table["hints"]
        self.terminated, self.truncated, self.valid = (self.table[n] for n in ("terminated", "truncated", "valid"))


class Simulator(Protocol):
    """Copies that start a new episode by themselves when one ends. Each call rewrites `records`."""

    records: Records

    def reset(self, seeds: Sequence[int | None]) -> None:
        """Start an episode from its seed in each copy. A copy whose seed is None carries on.

        In a task family, a seed may come from `seed_with_task`.
        """

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        """Step the active copies with a batch of each action leaf. The others keep their observation, and are not
        valid. A simulator that cannot pause one copy steps them all, unless none is active.

        An active copy that is truncated but not valid has abandoned its episode, and shows the start of another.
        """

    def close(self) -> None:
        """Release what the simulator made. Closing twice is harmless."""


def one_number(value: Any, name: str) -> float:
    try:
        return float(value if isinstance(value, (float, int)) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise SurefootError(f"A step's {name} must be one number, but it is {value!r}.") from None
