"""What this process may use of the machine."""

import contextlib
import math
import os
from pathlib import Path

import jax

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def core_numbers() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(core_numbers())


def memory_bytes() -> float:
    """The memory of the device that JAX computes on, or infinity where that cannot be told."""
    limits = [(jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)]
    if jax.default_backend() == "cpu" and hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        for path in _CONTAINER_LIMITS:
            with contextlib.suppress(OSError, ValueError):  # With no limit, the file is missing or says "max".
                limits.append(int(Path(path).read_text()))
    return min(limits)
