"""Perturbing a simulator's physical parameters by a known fraction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from surefoot.envs.python.contract import close_env
from surefoot.envs.python.wrappers import attribute
from surefoot.errors import SettingError

_HINGE = 3  # In MuJoCo's mjtJoint.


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


def make_perturbed(factory: Callable[[], Any], share: float, seed: int) -> Any:
    return perturb(factory(), share, seed)
