"""Whatever the user gives as `data`."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot.envs.simulator import COST_KEY, EnvSpec
from surefoot.envs.spaces import is_a
from surefoot.errors import SettingError, SurefootError, import_extra, nearest
from surefoot.experience.logs.steps import Logs, RawLog, checked
from surefoot.experience.logs.table import read_table
from surefoot.paths import located

IN_MEMORY = "data in memory"
"""What a run records as `data`, where that had no path."""
_MINARI = "minari/"
_ROLES = {
    **{name: name for name in ("observation", "action", "reward", "cost", "episode", "next_observation")},
    **dict.fromkeys(("terminated", "termination", "terminal"), "terminated"),
    **dict.fromkeys(("truncated", "truncation", "timeout"), "truncated"),
}
"""The names of arrays, which may also be plural, as in Minari and D4RL."""


def read_data(data: Any, columns: Mapping[str, Any], spec: EnvSpec | None) -> Logs:
    """Logged steps in the spaces of `spec`, or without one in their own."""
    path = located(data) if isinstance(data, str | os.PathLike) else None
    is_id = isinstance(data, str) and data.startswith(_MINARI) and not Path(data).exists()
    if path and not (is_id or path.is_dir() or path.suffix.lower() == ".npz"):
        return checked(read_table(path, columns, spec), spec)
    if columns:
        raise SettingError("columns names those of a CSV file, which this data is not. Leave it out.", "columns")
    if is_id or is_a(data, "MinariDataset") or (path and path.is_dir()):
        return checked(_from_minari(data if path is None else _opened_by_minari(data, is_id=is_id)), spec)
    return checked(_from_arrays(data if path is None else _saved_arrays(path)), spec)


def name_of(data: Any) -> str | None:
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    return None if data is None else IN_MEMORY


def _saved_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise SurefootError(f"Cannot read arrays from {path}: {error} Save plain arrays with numpy.savez.") from None


def _from_arrays(given: Any) -> RawLog:
    if not isinstance(given, Mapping):
        raise SettingError(
            f"data is a {type(given).__name__}. Give a CSV file, a dict of arrays, an .npz file or a Minari data set.",
            "data",
        )
    roles = {name: _ROLES.get(str(name).lower().removesuffix("s")) for name in given}
    for name in (name for name, role in roles.items() if role is None and not str(name).startswith(("info", "meta"))):
        raise SettingError(f"data has an array {name!r}, of no known use. {nearest(str(name), _ROLES)}", "data")
    arrays = {role: given[name] for name, role in roles.items() if role}
    for role in {"observation", "action"} - arrays.keys():
        raise SettingError(
            f"data has no array {role!r}. Give observations and actions, with a row for each step.", "data"
        )
    lengths = {role: len(np.atleast_1d(_first_leaf(part))) for role, part in arrays.items()}
    if len(set(lengths.values())) > 1 or not (count := lengths["action"]):
        raise SettingError(f"data's arrays must have one row for each step, but their lengths are {lengths}.", "data")
    for role in arrays.keys() & {"reward", "episode", "terminated", "truncated"}:
        if np.size(arrays[role]) != count:
            raise SettingError(f"data's {role} must be one value for each step, not {np.shape(arrays[role])}.", "data")
    episode, terminated, truncated = (
        np.ravel(arrays.get(role, np.zeros(count))) for role in ("episode", "terminated", "truncated")
    )
    if not np.isin([terminated, truncated], (0, 1)).all():
        raise SettingError(
            "data's terminated and truncated must be 0 or 1 at every step. Fill any gaps with 0.", "data"
        )
    return RawLog(
        arrays["observation"],
        arrays["action"],
        terminated != 0,
        (truncated != 0) | (episode != np.roll(episode, -1)),
        lambda row: f"row {row} of the data",
        np.ravel(arrays["reward"]) if "reward" in arrays else None,
        np.reshape(arrays["cost"], (count, -1)) if "cost" in arrays else None,
        arrays.get("next_observation"),
    )


def _first_leaf(part: Any) -> Any:
    if isinstance(part, Mapping | tuple):
        return _first_leaf(next(iter(part.values() if isinstance(part, Mapping) else part)))
    return part


def _opened_by_minari(location: Any, *, is_id: bool) -> Any:
    minari = import_extra("minari", extra="minari", needed_by="A Minari data set")
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

    root = get_dataset_path(location.removeprefix(_MINARI)) if is_id else located(location)
    folder = root / "data" if (root / "data").is_dir() else root
    try:
        # Without them, Minari would import and make the environment that the data set names.
        if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
            raise ValueError("It does not state its spaces. If you trust it, pass minari.load_dataset(...) as the data")
        return minari.MinariDataset(folder)
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise SurefootError(f"Cannot read a Minari data set in {root}: {error}. Nothing is downloaded.") from None


def _from_minari(dataset: Any) -> RawLog:
    def arrays_of(episode: Any) -> dict[str, Any]:
        steps, costs = len(episode.rewards), (episode.infos or {}).get(COST_KEY)
        return {
            "observation": jax.tree.map(lambda part: part[:-1], episode.observations),
            "next_observation": jax.tree.map(lambda part: part[1:], episode.observations),
            "action": episode.actions,
            "reward": episode.rewards,
            "terminated": episode.terminations,
            "truncated": np.arange(steps) == steps - 1,
        } | ({} if costs is None else {"cost": costs[-steps:]})

    if not (episodes := list(map(arrays_of, dataset.iterate_episodes()))):
        raise SurefootError("The Minari data set has no episodes. Record some first.")
    raw = _from_arrays(jax.tree.map(lambda *parts: np.concatenate(parts), *episodes))
    return raw._replace(spec=EnvSpec.of(dataset.observation_space, dataset.action_space))
