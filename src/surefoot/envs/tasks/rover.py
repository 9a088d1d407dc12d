"""Rovers that must gather at points of interest (Khadka, Majumdar et al., 2020)."""

import typing
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from surefoot.envs.env import Env, Outcome
from surefoot.errors import SurefootError

Reward = Literal["local", "global", "mixed", "team"]
Sensor = Literal["closest", "density"]
Variant = Literal["tight", "loose", "dwell"]

_STEPS, _RADIUS, _SECTORS, _SPEED, _DWELL, _BONUS = 50, 3.0, 36, 0.5, 3, 10.0


class Field(NamedTuple):
    rovers: Float[Array, "rover 2"]
    heading: Float[Array, " rover"]
    """In half turns from +x, and not wrapped."""
    speed: Float[Array, " rover"]
    points: Float[Array, "point 2"]
    watched: Int[Array, " point"]
    """Steps for which each point has had enough rovers near it."""
    visitors: Bool[Array, "rover point"]
    time: Int[Array, ""]


class Rover(Env):
    """The team reward is the fraction of points that `coupling` rovers were near at once. Each also has its own.

    `reward` selects a rover's own: for being near a point (local), 10 within reach of one (global), both (mixed), or
    the team reward. Without `thrust` the speed is fixed, as in the authors' runs. A sensor counts anything nearer than
    1 as at 1, so no reading exceeds 1.
    """

    max_episode_steps = _STEPS

    def __init__(
        self,
        coupling: int = 4,
        reward: Reward = "local",
        thrust: bool = False,
        sensor: Sensor = "closest",
        variant: Variant = "tight",
    ) -> None:
        _require("coupling", coupling, range(1, 8))
        _require("thrust", thrust, (False, True))
        _require("reward", reward, typing.get_args(Reward))
        _require("sensor", sensor, typing.get_args(Sensor))
        _require("variant", variant, typing.get_args(Variant))
        self.reward, self.thrust, self.sensor, self.variant = reward, thrust, sensor, variant
        rovers, self.num_points, self.side = (3, 3, 30) if coupling == 1 else (2 * int(coupling), 4, 20)
        self.coupling = 1 if variant == "loose" else int(coupling)
        self.possible_agents = agents = tuple(f"rover_{i}" for i in range(rovers))
        self.observation_space = spaces.Dict(dict.fromkeys(agents, spaces.Box(-np.inf, np.inf, (2 * _SECTORS + 3,))))
        self.action_space = spaces.Dict(dict.fromkeys(agents, spaces.Box(-1.0, 1.0, (2,))))

    def reset(self, key: PRNGKeyArray) -> tuple[Field, dict[Any, Array]]:
        count, last = len(self.possible_agents), self.side - 1
        centre, band, far = ((7, 13), 3, 15) if self.side == 20 else ((11, 19), 7, 21)
        # The bounds of (x, y) for points to the left, to the right, below and above.
        places = np.array([[(0, 0), (band, last)], [(far, 0), (last, last)], [(band + 1, 0), (far - 1, band)]])
        places = np.concatenate([places, [[(band + 1, far), (far - 1, last)]]])
        draws, kind = jax.random.uniform(key, (count + self.num_points, 3)), np.arange(self.num_points) % 3
        bounds = jnp.asarray(places)[kind + (kind == 2) * (draws[count:, 2] < 0.5)]
        points = _whole_between(bounds[:, 0], bounds[:, 1], draws[count:, :2])
        field = self.placed(_whole_between(*centre, draws[:count, :2]), points)
        return field, self.observe(field)

    @staticmethod
    def placed(rovers: Any, points: Any) -> Field:
        """The state at an episode's start."""
        still, unseen = jnp.zeros(len(rovers)), jnp.zeros((len(rovers), len(points)), bool)
        rovers, points = jnp.asarray(rovers, float), jnp.asarray(points, float)
        return Field(rovers, still, still, points, jnp.zeros(len(points), int), unseen, jnp.int32(0))

    def step(self, state: Field, action: dict[Any, Array], key: PRNGKeyArray) -> tuple[Field, Outcome]:
        push, turn = jnp.clip(jnp.stack([action[agent] for agent in self.possible_agents], axis=1), -1, 1)
        heading = state.heading + turn / 2
        speed = jnp.clip(state.speed + (push + 1) / 2, 0, 1) if self.thrust else jnp.full_like(push, _SPEED)
        rovers = state.rovers + speed[:, None] * jnp.stack([jnp.cos(jnp.pi * heading), jnp.sin(jnp.pi * heading)], 1)

        distance = jnp.linalg.norm(state.points - rovers[:, None], axis=-1)
        waiting = self._waiting(state)
        near = (distance <= _RADIUS) & waiting
        watched = state.watched + (near.sum(axis=0) >= (1 if self.variant == "dwell" else self.coupling))
        field = Field(rovers, heading, speed, state.points, watched, state.visitors | near, state.time + 1)

        done = ~self._waiting(field).any()
        team_reward = jnp.where(done | (field.time == _STEPS), self._observed_share(field), 0.0)
        nearest = jnp.min(distance, axis=1, where=waiting, initial=2.0 * self.side)
        local, bonus = _RADIUS / jnp.maximum(nearest, _RADIUS), _BONUS * near.any(axis=1)
        paid = {"local": local, "global": bonus, "mixed": local + bonus, "team": jnp.full_like(local, team_reward)}
        rewards = dict(zip(self.possible_agents, paid[self.reward], strict=True))
        return field, Outcome(self.observe(field), rewards, done, info={"team_reward": team_reward, "is_success": done})

    def observe(self, field: Field) -> dict[Any, Array]:
        """A rover's index, its sectors for rovers and then for points, its speed and its heading."""
        count = len(field.rovers)
        others = self._sense(field.rovers - field.rovers[:, None], ~jnp.eye(count, dtype=bool))
        points = self._sense(field.points - field.rovers[:, None], self._waiting(field)[None])
        rows = jnp.column_stack([jnp.arange(count, dtype=float), others, points, field.speed, field.heading])
        return dict(zip(self.possible_agents, rows, strict=False))

    def _sense(self, offset: Float[Array, "rover thing 2"], visible: Array) -> Float[Array, "rover sector"]:
        # Bearings run clockwise from +y. The nudge keeps one on a boundary from rounding to the sector before.
        bearing = jnp.degrees(jnp.arctan2(offset[..., 0], offset[..., 1])) + 1e-4
        sector = jnp.where(visible, jnp.floor(bearing * _SECTORS / 360).astype(int) % _SECTORS, -1)
        inside = sector[..., None] == jnp.arange(_SECTORS)
        strength = 1 / jnp.maximum(jnp.sum(offset**2, axis=-1, keepdims=True), 1.0)
        if self.sensor == "closest":
            return jnp.where(inside, strength, -1.0).max(axis=1)
        count = inside.sum(axis=1)
        return jnp.where(count > 0, (inside * strength).sum(axis=1) / jnp.maximum(count, 1), -1.0)

    def _waiting(self, field: Field) -> Bool[Array, " point"]:
        return field.watched < (_DWELL if self.variant == "dwell" else 1)

    def _observed_share(self, field: Field) -> Array:
        if self.variant == "dwell":
            return jnp.mean(jnp.minimum(field.visitors.sum(axis=0) / self.coupling, 1.0))
        return jnp.mean(~self._waiting(field))


def _whole_between(low: Any, high: Any, uniform: Array) -> Array:
    return low + jnp.floor(uniform * (high + 1 - low))


def _require(name: str, value: Any, allowed: Any) -> None:
    if value not in allowed or (isinstance(value, bool) and name != "thrust"):
        raise SurefootError(f"Rover's {name} must be one of {', '.join(map(str, allowed))}, not {value!r}.")
