"""Bringing the files of earlier releases up to today's format, so that they act as they did and resume."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from surefoot import trees
from surefoot.envs.spaces import Space
from surefoot.settings import applicable, describe, settings_of, values_of
from surefoot.updates.multipliers import PIDMultiplier

Settings = TypeVar("Settings")

_LIMITED = {"headroom": 0.2, "verdict_episodes": 32}
_PROXIMAL = {"max_kl": 0.01, "early_stop": False}
_LAGRANGIAN = {"multiplier": PIDMultiplier(p_smoothing=0.95), **_LIMITED}
_REPLAYING = {"schedule": "constant", "warmup_steps": 5000, **_LAGRANGIAN}
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "sac": {"n_step": 5, "tau": 0.005, **_REPLAYING},
    **dict.fromkeys(("ddpg", "td3"), _REPLAYING),
    "trpo-lagrangian": _LAGRANGIAN,
    "ppo-lagrangian": {**_PROXIMAL, **_LAGRANGIAN},
    "ppo": _PROXIMAL,
    "cpo": {"gae_lambda": 0.97, **_LIMITED},
    "htrpo": {"goal_resolution": 0.01, "activation": "relu", "cg_damping": 0.1},
    "walker": {"scorer_size": 128, "scorer_dropout": 0.2},
    "maml": {"normalise_observations": False},
    "merl": {"learning_rate": 1e-3, "critic_learning_rate": 1e-3, "updates_per_step": 0.06, "action_penalty": 0.05},
}
_ON_POLICY = ("vpg", "a2c", "ppo", "npg", "trpo", "cpo", "trpo-lagrangian", "ppo-lagrangian", "piccolo")
_ONE_REPLAY = {"share_frames": False, "prioritised": False}
_GAINED: dict[str, dict[str, Any]] = {
    **{name: {"relative_goals": False, **_ONE_REPLAY} for name in ("ddpg", "td3", "sac")},
    **dict.fromkeys(("maddpg", "matd3"), _ONE_REPLAY),
    "merl": {"prioritised": False},
    "htrpo": {"goal_distances": False, "skip_connection": False},
    **{name: {"share_encoder": False} for name in _ON_POLICY},
}
"""Settings that version 1 lacked, with the values that behave as it did."""
_NEW_IN_VERSION_2 = {
    # Images were not rescaled by their range, and no divisor depended on a range.
    r"extents\.\d+\.lowest|least_spread|range_share": 0,
    r"extents\.\d+\.highest": 255,
    # Small images were divided by 255. So large a count keeps these statistics fixed.
    r"normaliser[\d.]+count": 1e12,
    r"normaliser[\d.]+mean": 0,
    r"normaliser[\d.]+variance": 255**2,
    # Rewards and costs were not normalised, which is a scale of 1.
    r"(rewards|budget\.costs)\.(count|variance)|squared_units": 1,
    r"largest_reward": -1,
    r"(rewards|budget\.costs)\.mean": 0,
    r"spending\.(recent\.\w+|episodes|steps|pending\.\w+|pending_steps|extent\.\w+)": 0,
    r"laps|excess\.\w+|statistics\.counts|evidence\.\w+|(has_)?info": 0,
    r"statistics\.maxima": np.finfo(np.float32).min,
}


def upgraded_header(header: dict[str, Any]) -> dict[str, Any]:
    """The header in the current format. `format_version` is kept, to say how the arrays must be upgraded."""
    if header["format_version"] > 1:
        return header
    if header["kind"] == "checkpoint":
        record = upgraded_record(header["record"]["algorithm"], header["record"])
        measured: dict[str, Any] = {
            "origins": [],
            "episode_room": None,
            "logged_steps": 0,
            "starts_from_controller": False,
        }
        return header | {"measured": measured, "record": record, "data": None}
    header = {"relative_goals": False, "share_encoder": False, "categorical": None, "offline": False} | header
    # This flag says whether there are running statistics, and images had none.
    boxes = [leaf for leaf in Space.from_json(header["spec"]["observations"]).leaves if leaf.kind == "Box"]
    return header | {"normalise_observations": True} if boxes and all(leaf.is_image for leaf in boxes) else header


def upgraded_record(algorithm: str, record: dict[str, Any]) -> dict[str, Any]:
    """Recorded settings, plus the former behaviour of any setting that the algorithm has gained since."""
    return _GAINED.get(algorithm, {}) | record


def upgraded_arrays(arrays: dict[str, np.ndarray], version: int, skeleton: Any) -> dict[str, np.ndarray]:
    """`arrays`, plus defaults for those of `skeleton` that a file of that version lacks."""
    if version > 1:
        return arrays
    arrays, added = dict(arrays), dict[str, np.ndarray]()
    for name, like in trees.named_arrays(skeleton).items():
        if name not in arrays:
            # A team's critics were kept apart, each under its agent's number.
            stack = re.fullmatch(r"((?:target_)?critics|critic_moments\.\w+)\.(.+)", name)
            if stack and f"{stack[1]}.0.{stack[2]}" in arrays:
                added[name] = np.stack([arrays.pop(f"{stack[1]}.{i}.{stack[2]}") for i in range(like.shape[0])])
            for ending, value in _NEW_IN_VERSION_2.items():
                if re.search(rf"(^|\.)({ending})$", name):
                    added[name] = np.full(like.shape, value, like.dtype)
        elif re.search(r"normaliser\.[\d.]+variance$", name):  # Every divisor had 1e-8 added.
            added[name] = np.where(arrays[name] < 1e-6, (np.sqrt(arrays[name]) + 1e-8) ** 2, arrays[name])
    return arrays | added


def with_former_defaults(algorithm: Settings, record: Mapping[str, Any]) -> Settings:
    """Restore the former defaults that a run was recorded with, so that the script that began it also resumes it."""
    cls, values, recorded = type(algorithm), values_of(algorithm), record["algorithm"]
    known, former = settings_of(cls), _FORMER_DEFAULTS.get(recorded, {}) | _GAINED.get(recorded, {})
    kept = {
        name: value
        for name, value in former.items()
        if name in known
        and getattr(algorithm, name) == known[name].default
        and record.get(name) == describe(applicable(cls, **values | {name: value}))[name]
    }
    return applicable(cls, **values | kept) if kept else algorithm
