"""Tests spend most of their time compiling programs that run for a moment, so they ask JAX and XLA to do less."""

import gc
import importlib.metadata
import os

_FLAGS = (
    "--xla_backend_optimization_level=0",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_disable_hlo_passes=cpu-parallel-task-assigner",
)
if importlib.metadata.version("jaxlib").startswith("0.10."):  # A flag that a release lacks is fatal.
    _FLAGS += ("--xla_cpu_use_fusion_emitters=false",)
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")  # Leave the user's own cache alone.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
gc.set_threshold(200_000, 20, 20)  # Tracing makes many objects, and JAX's caches keep them.


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no core waits at the end."""
    longest = {"test_conformance.py", "test_isolated.py", "test_docs.py"}
    items.sort(key=lambda item: item.path.name not in longest)
