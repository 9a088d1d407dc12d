"""Paths as users give them, checked before any work is done."""

import os
import tempfile
from pathlib import Path

from surefoot.errors import SurefootError

Location = str | os.PathLike[str]

_LONGEST_NAME = 240
"""In bytes. File systems take 255, and a file is first written under a slightly longer name."""


def located(location: Location) -> Path:
    """A path that can be looked at, whether or not anything is there."""
    try:
        path = Path(location).expanduser()
        if any(len(os.fsencode(part)) > _LONGEST_NAME for part in path.parts):
            raise SurefootError(f"{str(path)[:80]}... has a name of over {_LONGEST_NAME} bytes. Choose a shorter one.")
        if path.resolve().is_dir():
            os.scandir(path).close()
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SurefootError(
            f"Cannot use {os.fspath(location)!r}: {reason}. Check the path and its permissions."
        ) from None
    return path


def require_writable(folder: Path) -> None:
    """Refuse a folder in which no file could be made. It need not exist yet, and is not made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise SurefootError(f"{nearest} is a file, where a folder is needed. Choose another path.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise SurefootError(
            f"Cannot write in {nearest}: {error.strerror}. Check the path and its permissions."
        ) from None
