"""A Gymnasium environment whose cost comes from the user's function."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from surefoot.envs.python.contract import five_values, two_values
from surefoot.envs.python.wrappers import Layer
from surefoot.envs.simulator import COST_KEY
from surefoot.errors import SurefootError

CostFunction = Callable[[Any, Any, Any, Mapping[str, Any]], Any]
"""(observation, action, next observation, info) → a cost, or a vector of them."""


class Costed(Layer):
    """Puts the cost function's result in `info["cost"]`, in place of any cost of the environment's own."""

    def __init__(self, env: Any, cost: CostFunction) -> None:
        self.env, self._cost = env, cost
        self.unwrapped = getattr(env, "unwrapped", env)  # Used to detect a factory that reuses an environment.

    def reset(self, *, seed: int | None = None) -> tuple[Any, Mapping[str, Any]]:
        observation, info = two_values(self.env.reset(seed=seed))
        self._last = copy.deepcopy(observation)  # The environment may overwrite this array in place.
        return observation, info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, *outcome, info = five_values(self.env.step(action))
        cost = answer(self._cost, self._last, action, observation, info)
        self._last = copy.deepcopy(observation)
        return observation, *outcome, {**info, COST_KEY: cost}


def make_costed(factory: Callable[[], Any], cost: CostFunction) -> Costed:
    return Costed(factory(), cost)


def answer(cost: CostFunction, *step: Any) -> Any:
    if (value := cost(*step)) is None:
        raise SurefootError("The cost function returned None. Return a number at every step, zeros included.")
    return value
