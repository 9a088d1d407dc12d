"""How programs are compiled: with which of XLA's options, on which threads, and within how much memory."""

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from surefoot.errors import SurefootError
from surefoot.machine import memory_bytes, usable_cores

RUN_FAST = {
    # By default XLA's matrix library absorbs the elementwise work around each product, and does it more slowly.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,  # Where the processor has such vectors.
}
# For a program that runs once.
COMPILE_FAST = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}

_COMPILERS = ThreadPoolExecutor(usable_cores(), thread_name_prefix="surefoot-compile")


def compiling(lowered: jax.stages.Lowered, cpu_options: Mapping[str, Any] = RUN_FAST) -> Future[jax.stages.Compiled]:
    """Start to compile in the background."""
    return _COMPILERS.submit(lowered.compile, compiler_options(cpu_options))


def compiler_options(cpu_options: Mapping[str, Any]) -> dict[str, Any] | None:
    """The `cpu_options` that this release of XLA supports. They only tune speed, so any may be dropped."""
    return dict(_supported(tuple(cpu_options.items()))) if jax.default_backend() == "cpu" else None


@functools.cache
def _supported(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except (jax.errors.JaxRuntimeError, ValueError):
        return tuple(option for option in options if len(options) > 1 and _supported((option,)))
    return options


def check_memory(programs: Sequence[Any], remedy: str = "Lower batch_steps, num_envs or hidden_sizes.") -> None:
    there = memory_bytes()
    sizes = [program.memory_analysis() for program in programs]
    needed = sum(size.temp_size_in_bytes + size.output_size_in_bytes + size.argument_size_in_bytes for size in sizes)
    if needed > there:
        raise SurefootError(
            f"One update would need {needed / 1e9:,.1f} GB of memory, and this process may use {there / 1e9:,.1f} GB. "
            f"{remedy}"
        )
