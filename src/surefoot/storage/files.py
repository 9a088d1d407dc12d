"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surefoot.errors import SurefootError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError from writing `path` into an error that tells the user what to do."""
    try:
        yield
    except OSError as error:
        raise SurefootError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or check the path and its permissions. "
            "What was saved before is intact."
        ) from None


def make_parent(path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)


def replace_file(path: Path, *content: Any) -> None:
    """Write the bytes of `content` to `path` atomically."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                for piece in content:
                    file.write(piece)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def append(path: Path, content: bytes) -> None:
    """Add to a log. A crash can leave part of `content`, which whoever reads the log must expect."""
    with writing(path), path.open("ab") as file:
        file.write(content)
