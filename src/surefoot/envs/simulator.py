"""A batch of environments on the host: NumPy actions in, NumPy records out."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from surefoot.envs.family import Lookup, TaskSpec
from surefoot.envs.masks import mask_size
from surefoot.envs.spaces import Space, with_tuples
from surefoot.errors import SurefootError

if TYPE_CHECKING:
    from surefoot.envs.python.rollout_plan import RolloutPlan

COST_KEY = "cost"
SUCCESS_KEY, OTHER_SUCCESS_KEY = "is_success", "success"
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GOAL_FUNCTIONS = ("compute_reward", "compute_terminated")
NOT_REPORTED, GAME_GOES_ON = (math.nan, math.nan), (0.0, 0.0)
"""Placeholders for a game's return and length: nothing was reported, or the episode was one life of a game."""
ENDLESS_STEPS = 10_000
"""An episode with no time limit is cut off after this many steps, wherever whole episodes are played."""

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
    """The agents of a multi-agent environment. Its spaces are then joint ones, as `envs/team.py` lays them out."""
    tasks: TaskSpec | None = None
    """None unless the environment is a task family."""
    origins: tuple[tuple[float, ...], ...] = ()
    """Each observation leaf's flat offsets, or () if none has any. Compiled code sees observations minus these."""
    reward_info: tuple[str, ...] = ()
    """The keys of `info` that a goal environment's functions read."""
    has_lives: bool = False
    """Whether a game is known to go on after an episode terminates."""
    generators: tuple[str, ...] = ()
    """The random generators that the environment may draw from, but that its seed does not control."""
    episode_room: int | None = None
    """Without a time limit, the steps to set aside for an episode, if that has been measured."""
    state_size: int = 0
    """The size of the state that comes with each observation, as its hints, where that was asked for."""
    team_state_size: int = 0
    """The size of a team's global state, if it has one that a critic can read."""
    logged_steps: int = 0
    """How many steps of logged data the run has."""
    starts_from_controller: bool = False
    spaces_from_data: bool = False
    """Whether the spaces are only what logged data implied, so that an environment's actions may have wider bounds."""

    @staticmethod
    def of(observation_space: Any, action_space: Any, **fields: Any) -> EnvSpec:
        """The spec with these Gymnasium spaces."""
        return EnvSpec(Space.of(observation_space, "observation"), Space.of(action_space, "action"), **fields)

    @property
    def assumed_episode_steps(self) -> int:
        """The time limit; or, where there is none, the length that is usual in benchmarks."""
        return self.max_episode_steps or 1000

    @property
    def hint_size(self) -> int:
        return self.tasks.hint_size if self.tasks else self.state_size

    @property
    def extras(self) -> tuple[str, ...]:
        """The keys of `info` that each step reports, as NaN where they are absent."""
        return (SUCCESS_KEY, *self.log_info, *self.reward_info)

    @property
    def info_columns(self) -> list[tuple[int, str, bool]]:
        """Each key's column in `extras`, and whether its value must be a scalar. A later key overrides an earlier."""
        columns = [(i, name, i <= len(self.log_info)) for i, name in enumerate(self.extras)]
        return [(0, OTHER_SUCCESS_KEY, False), *columns]

    def for_policy(self) -> EnvSpec:
        """What a policy must know to act."""
        kept: dict[str, Any] = {name: getattr(self, name) for name in ("agents", "origins", "spaces_from_data")}
        return EnvSpec(self.observations, self.actions, self.masked, **kept)

    def origin(self, leaf: int) -> np.ndarray | None:
        origin = self.origins[leaf] if self.origins else ()
        return np.reshape(origin, self.observations.leaves[leaf].shape) if origin else None

    def narrowed(self, parts: Sequence[Any]) -> tuple[Any, ...]:
        """Subtract the origins from observation leaves (NumPy or JAX), and cast them to compiled code's dtypes."""
        centred = (part if (origin := self.origin(i)) is None else part - origin for i, part in enumerate(parts))
        return tuple(
            part.astype(leaf.narrow_dtype) for leaf, part in zip(self.observations.leaves, centred, strict=True)
        )

    def widened(self, parts: Sequence[Any]) -> list[Any]:
        """The inverse of `narrowed`."""
        return [part if (origin := self.origin(i)) is None else part + origin for i, part in enumerate(parts)]

    def shows_like(self, other: EnvSpec) -> bool:
        """Whether one network can read both specs' observations. A Box may have other bounds."""

        def seen(spec: EnvSpec) -> list[Any]:
            leaves = spec.observations.leaves
            return [(leaf.path, leaf.shape, leaf.is_image) if leaf.kind == "Box" else leaf for leaf in leaves]

        return seen(self) == seen(other)

    def acts_like(self, other: EnvSpec) -> bool:
        """Whether an environment of the other spec takes a policy's actions of this one."""
        if self.actions == other.actions or not self.spaces_from_data or other.masked or other.actions.nesting:
            return self.actions == other.actions
        (own,), (theirs,) = self.actions.leaves, other.actions.leaves
        alike = (own.shape, own.is_discrete) == (theirs.shape, theirs.is_discrete)
        return alike and bool(np.all((np.float32(theirs.low) <= own.low) & (own.high <= np.float32(theirs.high))))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_json(data: dict[str, Any]) -> EnvSpec:
        spaces = {role: Space.from_json(data[role]) for role in ("observations", "actions")}
        tasks = data.get("tasks") and TaskSpec(**data["tasks"])
        return EnvSpec(**with_tuples(data) | spaces | {"tasks": tasks})


class Records:
    """The latest step of each environment, as named views of one block of memory that is overwritten in place.

    `observation` (a list of leaves), `mask` and `hints` are for the next action. `successor` is the true next
    observation, which differs at an episode's end. A row that is not `valid` is no transition. `agents` has each
    agent's reward, and then whether it terminated. Where an episode ended, `game` has the return and length that the
    environment reported. There `final_mask` and a team's `final_hints` go with the successor, and a mask
    that allows nothing is unknown. With `exact`, values keep their precision, and are not cast to 32 bits.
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
            ("game", number, (2,)),
            ("hints", number, (spec.hint_size,)),
            ("final_hints", number, (spec.hint_size if spec.agents else 0,)),
            *((name, bool, (mask_size(spec.actions) if spec.masked else 0,)) for name in ("mask", "final_mask")),
            *((flag, bool) for flag in ("terminated", "truncated", "valid")),
        ]
        self.spec, self.table = spec, np.zeros(size, np.dtype(fields, align=True))
        self.bytes = self.table.view(np.uint8).reshape(size, -1)
        self.observation = [self.table[f"observation{i}"] for i in range(len(leaves))]
        self.successor = [self.table[f"successor{i}"] for i in range(len(leaves))]
        self.reward, self.costs, self.extras, self.mask = (self.table[n] for n in ("reward", "costs", "extras", "mask"))
        self.agents, self.game, self.hints = (self.table[name] for name in ("agents", "game", "hints"))
        self.final_mask, self.final_hints = self.table["final_mask"], self.table["final_hints"]
        self.game[...] = NOT_REPORTED
        self.terminated, self.truncated, self.valid = (self.table[n] for n in ("terminated", "truncated", "valid"))


class Simulator(Protocol):
    """A batch of environments on the host that reset automatically. Each call rewrites `records`."""

    records: Records

    def reset(self, seeds: Sequence[int | None]) -> None:
        """Reset each environment with its seed. One whose seed is None carries on.

        In a task family, a seed may come from `seed_with_task`.
        """

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        """Step the active environments with a batch of each action leaf. The others keep their observation, and are not
        valid. A simulator that cannot pause one environment steps them all, unless none is active.

        An active one that is truncated but not valid has abandoned its episode, and shows the start of another.
        """

    def play(self, plan: RolloutPlan) -> Iterator[int]:
        """Take all the steps of a rollout, as `RolloutPlan.play` does."""
        return plan.play(self)

    def close(self) -> None:
        """Release what the simulator made. Closing twice is harmless."""


def one_number(value: Any, name: str) -> float:
    try:
        return float(value if isinstance(value, (float, int)) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise SurefootError(f"A step's {name} must be one number, but it is {value!r}.") from None


def number_or_nan(value: Any) -> float:
    """An entry of `info` as a float, or NaN if it is not a numeric scalar."""
    if getattr(value, "size", None) == 1 and value.dtype.kind in "biuf":
        return float(value.item())
    return float(value) if isinstance(value, numbers.Real) else math.nan


class KeysRead(dict[str, Any]):
    """An `info` that notes which keys are looked up in it, whether or not it has them."""

    def __init__(self, info: Mapping[str, Any]) -> None:
        super().__init__(info)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.read.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


def reward_info_keys(lookup: Lookup, observation: Any, info: Mapping[str, Any]) -> set[str]:
    """The `info` keys that a goal environment's functions read, given the desired goal or the achieved one."""
    spy = KeysRead(info)
    if isinstance(observation, Mapping) and {ACHIEVED, DESIRED} <= observation.keys():
        for function, goal in itertools.product(filter(None, map(lookup, GOAL_FUNCTIONS)), (DESIRED, ACHIEVED)):
            with contextlib.suppress(Exception):  # It is checked later, if hindsight needs it.
                function(observation[ACHIEVED], observation[goal], spy)
    return {key for key in spy.read if isinstance(key, str)}
