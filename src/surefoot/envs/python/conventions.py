"""Adapting other libraries' environment conventions to the one interface that a simulator steps."""

import contextlib
from collections.abc import Mapping
from typing import Any

from surefoot.envs.masks import MASK_KEY, MASK_METHOD, find_mask, mask_size
from surefoot.envs.python.contract import five_values, two_values
from surefoot.envs.python.parallel import JointEnv
from surefoot.envs.python.tasked import Tasked
from surefoot.envs.python.wrappers import Layer, attribute
from surefoot.envs.spaces import Space, is_a
from surefoot.errors import SurefootError


def as_one(env: Any, *, sets_tasks: bool = True) -> Any:
    """Wrap a multi-agent environment as `JointEnv` and a family as `Tasked`, with masks in `info` and text dropped."""
    if callable(getattr(env, "observation_space", None)):
        return JointEnv(env)
    if text_keys(env):
        env = FixedText(env)
    if callable(attribute(env, MASK_METHOD)) and mask_size(Space.of(env.action_space, "action")):
        env = MaskMethod(env)
    return Tasked.around(env) if sets_tasks else env


def text_keys(env: Any) -> list[str]:
    space = getattr(env, "observation_space", None)
    parts = space.spaces if is_a(space, "Dict") else {}  # type: ignore[union-attr]
    return [key for key, part in parts.items() if is_a(part, "Text", "MissionSpace")]


class MaskMethod(Layer):
    """Puts the result of `action_masks()`, as sb3-contrib's MaskablePPO uses it, in `info`."""

    def __init__(self, env: Any) -> None:
        self.env, self._mask = env, attribute(env, MASK_METHOD)

    def reset(self, *, seed: int | None = None) -> tuple[Any, Mapping[str, Any]]:
        observation, info = two_values(self.env.reset(seed=seed))
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = five_values(self.env.step(action))
        with contextlib.suppress(*[Exception] if terminated or truncated else []):  # It owes no mask by then.
            info = self._with_mask(observation, info)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**info, MASK_KEY: self._mask()} if find_mask(observation, info) is None else info


class FixedText(Layer):
    """Drops the text entries of a Dict observation, such as Minigrid's mission, and checks that they never change."""

    def __init__(self, env: Any) -> None:
        self.env, self._keys, self._texts = env, text_keys(env), dict[str, str]()
        space = env.observation_space
        self.observation_space = type(space)({key: part for key, part in space.items() if key not in self._keys})

    def reset(self, *, seed: int | None = None) -> Any:
        return self._checked(two_values(self.env.reset(seed=seed)))

    def step(self, action: Any) -> Any:
        return self._checked(five_values(self.env.step(action)))

    def _checked(self, returned: tuple[Any, ...]) -> tuple[Any, ...]:
        for key in self._keys:
            if (first := self._texts.setdefault(key, returned[0][key])) != returned[0][key]:
                raise SurefootError(
                    f"The observation's {key!r} is a text that varies ({first!r}, then {returned[0][key]!r}), and "
                    "networks read numbers. Encode it with a wrapper: for Minigrid, "
                    "minigrid.wrappers.DictObservationSpaceWrapper; otherwise gymnasium.wrappers.TransformObservation. "
                    "To ignore it, use gymnasium.wrappers.FilterObservation."
                )
        return returned
