"""Reading a text file however it was saved."""

import contextlib
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from surefoot.errors import SurefootError

_GZIP, _HEAD_BYTES = b"\x1f\x8b", 2**16
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]


def read_text(path: Path, kind: str, most_bytes: int) -> str:
    """The text of a file, gzipped or not, with plain line ends. `kind` names it in messages."""
    with _opened(path, kind) as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        limit = f"{most_bytes >> 20} MB" if most_bytes >> 20 else f"{most_bytes >> 10} KB"
        raise SurefootError(f"{path} is over {limit}, the most for a {kind}. Check the path, or give a smaller one.")
    text = content.decode(_encoding(content, path, kind))
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").rstrip("\x1a")


@contextlib.contextmanager
def lines_of(path: Path, kind: str) -> Iterator[Iterator[str]]:
    """The lines of a file that is too large to hold. Its first lines decide its encoding."""
    with _opened(path, kind) as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        # Bytes that are not ASCII are cut off the end, where a character may have been split.
        whole = head if len(head) < _HEAD_BYTES or b"\0" in head else head.rstrip(bytes(range(128, 256)))
        text = io.TextIOWrapper(file, _encoding(whole, path, kind), errors="replace")
        yield map(str.strip, text, itertools.repeat("\ufeff\x1a"))


@contextlib.contextmanager
def _opened(path: Path, kind: str) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SurefootError(f"{path} is a damaged or truncated gzip file. Copy it again.") from None
    except OSError as error:
        raise SurefootError(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from None


def _encoding(content: bytes, path: Path, kind: str) -> str:
    # Names are no prose, and the library now and then takes valid UTF-8 for a worse reading than its garbling.
    if not re.search("[\0\udc80-\udcff]", content.decode("utf-8", "surrogateescape")):
        return "utf-8"
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None or "\0" in str(match):
        raise SurefootError(f"{path} is not a text file, or mixes encodings. Save the {kind} as UTF-8 text.")
    return match.encoding
