"""Reading a text file however it was saved."""

import gzip
import re
import zlib
from pathlib import Path

import charset_normalizer

from surefoot.errors import SurefootError

_GZIP = b"\x1f\x8b"
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]


def read_text(path: Path, kind: str, most_bytes: int) -> str:
    """The text of a file, gzipped or not, with plain line ends. `kind` names it in messages."""
    try:
        with path.open("rb") as file:
            content = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file).read(most_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SurefootError(f"{path} is a damaged or truncated gzip file. Copy it again.") from None
    except OSError as error:
        raise SurefootError(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from None
    if len(content) > most_bytes:
        limit = f"{most_bytes >> 20} MB" if most_bytes >> 20 else f"{most_bytes >> 10} KB"
        raise SurefootError(f"{path} is over {limit}, the most for a {kind}. Check the path, or give a smaller one.")
    # Names are no prose, and the library now and then takes valid UTF-8 for a worse reading than its garbling.
    if re.search("[\0\udc80-\udcff]", text := content.decode("utf-8", "surrogateescape")):
        match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
        if match is None or "\0" in (text := str(match)):
            raise SurefootError(f"{path} is not a text file, or mixes encodings. Save the {kind} as UTF-8 text.")
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").rstrip("\x1a")
