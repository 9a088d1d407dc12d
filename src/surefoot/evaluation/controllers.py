"""Whatever the user gives to act in place of a policy."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from surefoot import own_code
from surefoot.errors import SurefootError
from surefoot.networks.policy import Policy
from surefoot.storage.policy_file import load

Controller = Policy | Callable[..., Any]


def as_controller(given: Any, role: str) -> Controller:
    """A policy or a function; from one of those, a policy's path, `file.py:name`, or an object with `predict`."""
    if own_code.names_code(given):
        given = own_code.load(given)
    elif isinstance(given, str | os.PathLike):
        return load(given)
    if isinstance(given, type):
        raise SurefootError(f"{role} is the class {given.__name__}. Give an instance of it, with its gains or weights.")
    if callable(getattr(given, "predict", None)):
        return _Predicting(given)
    if not (isinstance(given, Policy) or callable(given)):
        raise SurefootError(
            f"{role} takes a policy, such as run.policy, or a function, not {type(given).__name__}. An object with "
            "Stable-Baselines3's predict will do too."
        )
    return given


class _Predicting:
    """A model with Stable-Baselines3's `predict`, acting greedily. It may have a hidden state, or take masks."""

    def __init__(self, model: Any) -> None:
        self._predict, self._takes = model.predict, inspect.signature(model.predict).parameters
        self.reset()

    def reset(self) -> None:
        self._state, self._is_first = None, True

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        offered = {"deterministic": True, "state": self._state, "action_masks": action_mask}
        offered["episode_start"] = np.array([self._is_first])
        returned = self._predict(observation, **{name: offered[name] for name in offered.keys() & self._takes})
        if not (isinstance(returned, tuple) and len(returned) == 2):
            raise SurefootError("predict must return (action, state), as in Stable-Baselines3. Wrap it in a function.")
        (action, self._state), self._is_first = returned, False
        return action
