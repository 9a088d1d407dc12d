"""Action masks. Internally a mask is one flat boolean vector, with an entry for each value of each discrete action."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot.envs.spaces import Leaf, Space
from surefoot.errors import SurefootError

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"
_INFO_KEYS = (MASK_KEY, "action_masks", "legal_action_mask")


def mask_size(actions: Space) -> int:
    return sum(int(leaf.nvec.sum()) for leaf in actions.leaves if leaf.is_discrete)


def mask_key(info: Mapping[str, Any]) -> str | None:
    """The key of the mask in `info`, which differs between libraries; or None."""
    return MASK_KEY if MASK_KEY in info else next((key for key in _INFO_KEYS if key in info), None)


def find_mask(observation: Any, info: Mapping[str, Any]) -> Any:
    """The mask that came with an observation, in its info or inside a Dict observation; or None."""
    if key := mask_key(info):
        return info[key]
    return observation.get(MASK_KEY) if isinstance(observation, Mapping) else None


def flatten_mask(mask: Any, actions: Space, batch: tuple[int, ...] = (), xp: Any = np) -> Any:
    """Flatten a user's action mask. `xp` is NumPy or `jax.numpy`.

    It may be flat already, or nested like the action. There a part that is left out or None allows everything, and
    the mask of a MultiDiscrete may be a tuple with an array for each entry, as Gymnasium's `sample` takes it.
    """
    size = mask_size(actions)
    if size == 0:
        raise SurefootError(
            f"There is an action mask, but the actions ({actions}) are all continuous. Remove the mask."
        )
    if actions.nesting is not None and isinstance(mask, Mapping | tuple):
        parts = [_leaf_mask(mask, leaf, batch, xp) for leaf in actions.leaves if leaf.is_discrete]
        return xp.concatenate(parts, axis=-1)
    return _flat(mask, size, actions, batch, xp)


def _leaf_mask(mask: Any, leaf: Leaf, batch: tuple[int, ...], xp: Any) -> Any:
    size = int(leaf.nvec.sum())
    for key in leaf.path:
        mask = mask.get(key) if isinstance(mask, Mapping) else mask[key]
        if mask is None:
            return xp.ones((*batch, size), bool)
    return _flat(mask, size, leaf, batch, xp)


def _flat(mask: Any, size: int, owner: Space | Leaf, batch: tuple[int, ...], xp: Any) -> Any:
    def pieces(part: Any) -> list[Any]:
        nested = isinstance(part, tuple) or (isinstance(part, list) and not batch)
        if nested and len(part) > 0 and not np.isscalar(part[0]):
            return [piece for child in part for piece in pieces(child)]
        return [xp.asarray(part)]

    arrays = pieces(mask)
    if all(array.shape[: len(batch)] == batch and array.dtype.kind in "biuf" for array in arrays):
        flat = xp.concatenate([array.reshape(*batch, -1) for array in arrays], axis=-1)
        if flat.shape[-1] == size:
            return flat != 0
    raise SurefootError(
        f"An action mask for {owner} needs {size} flags, one for each value of each entry (1 allows it)"
        f"{f', for each of {batch[0]} observations' if batch else ''}, but it has shape "
        f"{', '.join(str(array.shape) for array in arrays)}."
    )


def allows_nothing(mask: Any, actions: Space, xp: Any = np) -> Any:
    """For each flat mask, whether some discrete entry of the action has no allowed value."""
    counts = np.concatenate([leaf.nvec for leaf in actions.leaves if leaf.is_discrete])
    if len(counts) == 1:
        return ~mask.any(axis=-1)
    allowed_so_far = xp.cumsum(mask, axis=-1)[..., np.cumsum(counts) - 1]
    return (xp.diff(allowed_so_far, axis=-1, prepend=0) == 0).any(axis=-1)


def allowed_actions(actions: Space, masks: np.ndarray, random: np.random.Generator | None = None) -> list[np.ndarray]:
    """An action for each flat mask: a random one, or without `random` the first allowed or the one nearest zero."""
    rows, parts, start = len(masks), [], 0
    for leaf in actions.leaves:
        shape = (rows, *leaf.shape)
        if not leaf.is_discrete:
            low, high = np.where(leaf.bounded, leaf.low, -1.0), np.where(leaf.bounded, leaf.high, 1.0)
            parts.append(np.clip(random.uniform(low, high, shape) if random else np.zeros(shape), leaf.low, leaf.high))
            continue
        picks = []
        for count in leaf.nvec:
            noise = random.random((rows, count)) if random else 0
            picks.append((masks[:, start : start + count] + noise).argmax(axis=1))
            start += count
        parts.append(leaf.low + np.stack(picks, axis=1).reshape(shape))
    return parts
