"""Keeping compiled programs from one run to the next, in JAX's persistent cache."""

import contextlib
import os
import warnings
from pathlib import Path

import filelock
import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 256 * 2**20
_LEAST_COMPILE_SECONDS = 0.02


def use_cache() -> None:
    """Turn the cache on, in the user's own cache folder, unless they have chosen another or turned it off."""
    # A program that cannot be read or written is only compiled again, which is nothing to warn of.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None or not settings["jax_enable_compilation_cache"]:
        return
    with contextlib.suppress(OSError):  # There may be no home folder to write in.
        folder = platformdirs.user_cache_path("surefoot", appauthor=False) / "programs"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            return
        _drop_unfinished(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_COMPILE_SECONDS)
        if settings["jax_compilation_cache_max_size"] < 0:  # With a limit, JAX also locks the folder for each access.
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        compilation_cache.reset_cache()


def _is_private(folder: Path) -> bool:
    """Whoever can write a program there can have it run."""
    found = folder.stat()
    return os.name != "posix" or (found.st_uid == os.getuid() and not found.st_mode & 0o022)


def _drop_unfinished(folder: Path) -> None:
    """JAX writes a program and then its time of use. One that a killed run left without would block all later ones."""
    with filelock.FileLock(folder / ".lockfile", timeout=2):
        timed = {path.name.removesuffix("-atime") for path in folder.glob("*-atime")}
        for path in folder.glob("*-cache"):
            if path.name.removesuffix("-cache") not in timed:
                path.unlink()
