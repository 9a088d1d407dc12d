"""Reading a text file however it was saved."""

import codecs
import gzip
import re
import zlib
from pathlib import Path

from surefoot.errors import SurefootError

_GZIP = b"\x1f\x8b"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
    encodings = [encoding for mark, encoding in _MARKS.items() if content.startswith(mark)][:1]
    if not encodings and b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            if encoding == "utf-8" and _is_mostly_utf8(content):
                line = len(content[: error.start + 1].splitlines())
                raise SurefootError(
                    f"{path}, line {line}: This line is not UTF-8, though others are. Type its letters again."
                ) from None
            continue
        if "\0" not in text:
            return re.sub(r"\r+\n|\r", "\n", text).rstrip("\x1a")
    raise SurefootError(f"{path} is not a text file. Save the {kind} as UTF-8 text.")


def _is_mostly_utf8(content: bytes) -> bool:
    """Read as Windows-1252, such a file would have its sound letters garbled."""
    sound = content.decode("utf-8", "ignore")
    letters, strays = len(sound) - len(sound.encode("ascii", "ignore")), len(content) - len(sound.encode())
    return letters >= strays and b"\0" not in content
