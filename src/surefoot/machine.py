"""What this process may use of the machine."""

import contextlib
import math
import multiprocessing
import os
from pathlib import Path

import jax
import loky
import psutil
from jax._src import xla_bridge

from surefoot.errors import SurefootError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_forks_after_jax: list[bool] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks_after_jax.append(bool(xla_bridge._backends)))


def core_numbers() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Within the process's affinity and its container's quota."""
    return loky.cpu_count()


def memory_bytes() -> float:
    """The memory of the device that JAX computes on, within the process's limits."""
    limits = [(jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)]
    if jax.default_backend() == "cpu":
        limits.append(psutil.virtual_memory().total)
        for path in _CONTAINER_LIMITS:
            with contextlib.suppress(OSError, ValueError):  # With no limit, the file is missing or says "max".
                limits.append(int(Path(path).read_text()))
        process = psutil.Process()
        if hasattr(process, "rlimit") and (most := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(most - process.memory_info().vms)
    return min(limits)


def require_working_jax() -> None:
    """A fork has none of JAX's threads, and would wait for them for ever."""
    lost_threads = multiprocessing.parent_process() and xla_bridge._backends and psutil.Process().num_threads() == 1
    if any(_forks_after_jax) or lost_threads:
        raise SurefootError(
            "This process was forked after JAX had started, and JAX would hang in it. Start it with spawn, as in "
            "multiprocessing.get_context('spawn').Pool(); or for several seeds, use surefoot.train_many."
        )
