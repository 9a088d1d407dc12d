"""The changes that a user can ask for in an environment: a cost function, and perturbed physical parameters."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from surefoot.envs.python.contract import close_env, five_values, two_values
from surefoot.envs.python.parallel import as_parallel
from surefoot.envs.python.wrappers import Layer, attribute
from surefoot.envs.simulator import COST_KEY
from surefoot.errors import SettingError, SurefootError

CostFunction = Callable[[Any, Any, Any, Mapping[str, Any]], Any]
"""(observation, action, next observation, info) → a cost, or a vector of them."""
_HINGE = 3  # In MuJoCo's mjtJoint.


class Costed(Layer):
    """Puts the cost function's result in `info["cost"]`, in place of any cost of the environment's own."""

    def __init__(self, env: Any, cost: CostFunction) -> None:
        self.env, self._cost = as_parallel(env), cost
        self.unwrapped = getattr(env, "unwrapped", env)  # Used to detect a factory that reuses an environment.

    def reset(self, *, seed: int | None = None) -> tuple[Any, Mapping[str, Any]]:
        observation, info = two_values(self.env.reset(seed=seed))
        self._last = copy.deepcopy(observation)  # The environment may overwrite this array in place.
        return observation, info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, *outcome, info = five_values(self.env.step(action))
        cost = checked_cost(self._cost, self._last, action, observation, info)
        self._last = copy.deepcopy(observation)
        return observation, *outcome, {**info, COST_KEY: cost}


def checked_cost(cost: CostFunction, *step: Any) -> Any:
    if (value := cost(*step)) is None:
        raise SurefootError("The cost function returned None. Return a number at every step, zeros included.")
    return value


def perturb(env: Any, share: float, seed: int) -> Any:
    """`env`, with each mass and hinge damping multiplied by 1 + `share` or 1 − `share`. The seed fixes the signs."""
    random = np.random.default_rng(seed)

    def scale(values: Any) -> Any:
        return np.asarray(values) * (1 + share * random.choice([-1, 1], np.shape(values)))

    own, model = attribute(env, "perturb"), attribute(env, "model")
    if own is not None:
        own(scale)
    elif hasattr(model, "body_mass"):
        hinged = model.jnt_type[model.dof_jntid] == _HINGE
        model.body_mass[:], model.dof_damping[hinged] = scale(model.body_mass), scale(model.dof_damping[hinged])
    else:
        close_env(env)
        raise SettingError(
            "perturbation needs a MuJoCo environment, or one with a method such as\n\n"
            "    def perturb(self, scale):\n        self.masses = scale(self.masses)",
            "perturbation",
        )
    return env
