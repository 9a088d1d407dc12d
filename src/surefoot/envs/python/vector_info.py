"""Reading the batched `info` of a vector environment, where `_key` marks the rows that set `key`."""

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from surefoot.envs.masks import find_mask, flatten_mask, mask_key
from surefoot.envs.python.contract import missing_mask
from surefoot.envs.spaces import Space
from surefoot.errors import SurefootError

Info = Mapping[str, Any]


def rows_with(info: Info, key: str, size: int) -> np.ndarray:
    """Which rows set `key`. Some libraries give no marks, and set a key in every row or in none."""
    if info.get(key) is None:
        return np.zeros(size, bool)
    return np.asarray(info[f"_{key}"], bool) if f"_{key}" in info else np.ones(size, bool)


def read_numbers(info: Info, key: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `rows` set `key`, and their values, with a row of numbers for each."""
    found = rows & rows_with(info, key, len(rows))
    if not found.any():
        return found, np.zeros((0, 0))
    try:
        values = np.asarray(info[key])[found]
        return found, np.array(values.tolist() if values.dtype == object else values, float).reshape(len(values), -1)
    except (TypeError, ValueError, IndexError):
        raise SurefootError(
            f"A vector environment's info[{key!r}] must hold numbers for each of its {len(rows)} environments, but "
            f"it is {info[key]!r}."
        ) from None


def read_entries(info: Info, key: str, rows: np.ndarray) -> dict[np.integer, Any]:
    """The value of `key`, of any type, for each of `rows` that set it."""
    found = np.flatnonzero(rows & rows_with(info, key, len(rows)))
    return {row: row_of(info[key], row, len(rows)) for row in found}


def read_masks(observation: Any, info: Info, actions: Space, rows: np.ndarray) -> np.ndarray:
    """The flat masks of `rows`, of which there is at least one."""
    masks, key = find_mask(observation, info), mask_key(info)
    if masks is None or (key and not rows_with(info, key, len(rows))[rows].all()):
        raise missing_mask()
    if key and (isinstance(masks, Mapping) or getattr(masks, "dtype", None) == np.dtype(object)):
        return np.stack([flatten_mask(row_of(masks, row, len(rows)), actions) for row in np.flatnonzero(rows)])
    return flatten_mask(masks, actions, rows.shape)[rows]


def row_of(batched: Any, row: np.integer, size: int) -> Any:
    if not isinstance(batched, Mapping):
        return batched[row] if np.ndim(batched) else batched
    return {key: row_of(value, row, size) for key, value in batched.items() if rows_with(batched, key, size)[row]}


def final_info(info: Info) -> Info:
    """In same-step mode, the info of the steps that ended an episode. The rest of `info` there is the reset's."""
    final = info.get("final_info", info)
    if isinstance(final, Mapping):
        return final
    # Before Gymnasium 1.0 it was a dict for each row.
    batched: dict[str, Any] = {}
    for row, own in enumerate(final):
        for key, value in (own or {}).items():
            batched.setdefault(key, np.empty(len(final), object))[row] = value
            batched.setdefault(f"_{key}", np.zeros(len(final), bool))[row] = True
    return batched


@contextlib.contextmanager
def lossless_infos(base: Any, numeric_keys: Collection[str]) -> Iterator[None]:
    """For one call, fix two ways in which Gymnasium's own vector environments lose data as they batch infos.

    A column takes the dtype of the first row, so a cost of 0.7 after an integer 0 becomes 0. And `final_obs` is not
    copied, so the reset overwrites it where an environment reuses its array. Both happen in `_add_info`, which even
    an asynchronous environment calls in this process.
    """
    add_info = base._add_info

    def add_safely(batched: dict[str, Any], own: Info, row: int) -> dict[str, Any]:
        mended = dict(own)
        for key in own.keys() & numeric_keys:
            if own[key] is None:
                del mended[key]
                continue
            with contextlib.suppress(TypeError, ValueError):  # Reading it raises an error that names the key.
                mended[key] = np.asarray(own[key], float)
        if "final_obs" in own:
            mended["final_obs"] = copy.deepcopy(own["final_obs"])
        return add_info(batched, mended, row)

    base._add_info = add_safely
    try:
        yield
    finally:
        del base._add_info
