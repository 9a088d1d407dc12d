"""Tests spend most of their time compiling programs that run for a moment, so they ask JAX and XLA to do less."""

import gc
import importlib.metadata
import os
import tempfile
from pathlib import Path

_FLAGS = (
    "--xla_backend_optimization_level=0",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_disable_hlo_passes=cpu-parallel-task-assigner",
)
if importlib.metadata.version("jaxlib").startswith("0.10."):  # A flag that a release lacks is fatal.
    _FLAGS += ("--xla_cpu_use_fusion_emitters=false",)
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))
# Many tests compile the same program. Each process keeps its own, and leaves the user's cache alone.
_SCRATCH = tempfile.TemporaryDirectory(prefix="surefoot-tests-", ignore_cleanup_errors=True)
_CACHE = Path(os.environ.get("JAX_COMPILATION_CACHE_DIR", _SCRATCH.name), os.environ.get("PYTEST_XDIST_WORKER", ""))
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_CACHE)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
gc.set_threshold(200_000, 20, 20)  # Tracing makes many objects, and JAX's caches keep them.


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no core waits at the end."""
    longest = {"test_conformance.py", "test_isolated.py", "test_docs.py"}
    items.sort(key=lambda item: item.path.name not in longest)
