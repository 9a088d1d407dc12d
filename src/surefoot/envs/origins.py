"""Observations whose variation is too small for float32 to resolve, such as a clock or a pressure in pascals.

Each such entry has an origin: an offset that is subtracted in float64 before the policy sees it.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.envs.simulator import ACHIEVED, DESIRED, EnvSpec
from surefoot.envs.spaces import Leaf
from surefoot.envs.team import AGENTS, PRESENT

LEAST_VARIATION = 1e-4
"""As a fraction of an entry's magnitude. float32 resolves that into about a thousand levels."""

Sample = Sequence[Any]
"""The leaves of one observation, as the environment gave them."""


def in_doubt(spec: EnvSpec, samples: Sequence[Sample]) -> bool:
    """Whether an entry has varied so little that more episodes should be sampled."""
    pools = _pools(spec, samples).values()
    return any(np.any(np.ptp(values, axis=0) < LEAST_VARIATION * np.abs(values[0])) for values in pools)


def with_origins(spec: EnvSpec, samples: Sequence[Sample]) -> EnvSpec:
    """`spec`, with the origins that these observations call for."""
    origins = {}
    for kin, values in _pools(spec, samples).items():
        size, variation = np.abs(values[0]), np.ptp(values, axis=0)
        # An entry that has not varied yet is taken to vary by about 1.
        far = np.where(variation > 0, variation, 1) < LEAST_VARIATION * size
        if far.any():
            origins[kin] = tuple(np.where(far, values[0], 0.0).ravel().tolist())
    if not origins:
        return spec
    found = tuple(origins.get(_kin(spec, leaf), ()) for leaf in spec.observations.leaves)
    # An environment may declare float32, as a Box does by default, and return float64.
    leaves = (
        dataclasses.replace(leaf, dtype="float64") if origin and leaf.is_float else leaf
        for leaf, origin in zip(spec.observations.leaves, found, strict=True)
    )
    return dataclasses.replace(
        spec, observations=dataclasses.replace(spec.observations, leaves=tuple(leaves)), origins=found
    )


def _pools(spec: EnvSpec, samples: Sequence[Sample]) -> dict[Any, np.ndarray]:
    """The sampled values that are more precise than float32, for each set of leaves that must share an origin."""
    pools: dict[Any, list[np.ndarray]] = {}
    leaves = spec.observations.leaves
    for sample in samples:
        parts = dict(zip((leaf.path for leaf in leaves), map(np.asarray, sample), strict=True))
        absent = [
            (AGENTS, agent) for agent, there in zip(spec.agents, parts.get((PRESENT,), ()), strict=False) if not there
        ]
        for leaf, part in zip(leaves, parts.values(), strict=True):
            is_wide = leaf.narrow_dtype == np.float32 and np.dtype(leaf.dtype).itemsize >= 4
            is_exact = part.dtype.kind in "iuf" and not np.can_cast(part.dtype, np.float32) and np.isfinite(part).all()
            if is_wide and is_exact and leaf.path[:2] not in absent:
                pools.setdefault(_kin(spec, leaf), []).append(part.astype(float).reshape(leaf.shape))
    return {kin: np.stack(values) for kin, values in pools.items()}


def _kin(spec: EnvSpec, leaf: Leaf) -> Any:
    """The key of leaves that share an origin: agents with equal spaces share a network, and goals are swapped."""
    if spec.agents and leaf.path[0] == AGENTS:
        agent = leaf.path[1]
        return spec.observations.part(AGENTS, agent), spec.actions.part(agent), leaf.path[2:]
    return (ACHIEVED,) if leaf.path == (DESIRED,) else leaf.path, leaf.shape
