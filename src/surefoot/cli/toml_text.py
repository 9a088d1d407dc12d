"""Reading TOML however it was saved, and remembering the line of each key."""

import dataclasses
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surefoot.errors import SurefootError
from surefoot.text import read_text

Keys = tuple[str, ...]

_MOST_BYTES = 256 * 1024
_TOKEN = re.compile(
    r"""
      "{3}(?:\\.|[^\\])*?(?:"{3,5}|\Z) | '{3}.*?(?:'{3,5}|\Z)
    | "(?:\\[^\n]|[^\\"\n])*"? | '[^'\n]*'?
    | (?:\#|`{3})[^\n]* | [\w.+-]+ | .
    """,
    re.VERBOSE | re.DOTALL,
)
_EQUALS = re.compile(r"[ \t]*=")
_WORDS = {"true": "true", "false": "false", "none": '"none"'}
_ADVICE = {
    r"[“”‘’]": 'Use straight quotes, as in "text".',
    r"^[^=]*=\s*[-+]?[\d.]+[, ']\d": "Write a number with a decimal point and no thousands separators, as in 0.5 or "
    "100000, and a list as [64, 64].",
    r'^[^=]*=\s*".*\\': "Put text that has backslashes in single quotes.",
    r"^[^=]*=\s*[^\W\d]": 'Put text in quotes, as in name = "text".',
    r"": 'Write one `name = value` to a line, with text in quotes and lists as [64, 64]. A comment starts with "#".',
}


@dataclasses.dataclass(frozen=True)
class Document:
    """A TOML file's table, and where each key is written."""

    table: dict[str, Any] = dataclasses.field(default_factory=dict)
    statements: dict[Keys, tuple[int, str]] = dataclasses.field(default_factory=dict)
    """The number and the text of the first line that mentions each key."""


def read(path: Path) -> Document:
    """Parse a file, or name the line that is wrong. Beyond TOML, true, false and none may be bare and in any case."""
    statements = list(_statements(read_text(path, "settings file", _MOST_BYTES)))
    text = "\n".join(statement for _, statement in statements)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise _syntax_error(path, statements, str(error)) from None
    places: dict[Keys, tuple[int, str]] = {}
    header: Keys = ()
    for number, statement in statements:
        found = list(_keys_in(tomllib.loads(statement)))
        if statement.lstrip().startswith("["):
            header = found[-1]
        else:
            found = [header + keys for keys in found]
        for keys in found:
            places.setdefault(keys, (number, statement))
    return Document(table, places)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each table header or `key = value` with its line number, in strict TOML without comments or code fences."""
    number, depth, in_value, tokens = 1, 0, False, list[str]()
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n" and depth <= 0:
            yield number, (statement := "".join(tokens))
            number, depth, in_value, tokens = number + statement.count("\n") + 1, 0, False, []
        elif token.lower() in _WORDS and in_value and not _EQUALS.match(text, match.end()):
            tokens.append(_WORDS[token.lower()])
        elif not token.startswith(("#", "```")) and token not in "\ufeff\u200b":
            in_value |= token == "="
            depth += (token in "[{") - (token in "]}")
            tokens.append(" " if token.isspace() and token != "\n" else token)
    yield number, "".join(tokens)


def _keys_in(table: dict[str, Any]) -> Iterator[Keys]:
    for key, value in table.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *keys) for keys in _keys_in(value))


def _syntax_error(path: Path, statements: list[tuple[int, str]], complaint: str) -> SurefootError:
    for number, statement in statements:
        try:
            tomllib.loads(statement)
        except (ValueError, RecursionError):
            line = statement.strip().partition("\n")[0][:80]
            advice = next(advice for pattern, advice in _ADVICE.items() if re.search(pattern, line))
            return SurefootError(f"{path}, line {number}: Cannot read {line!r}. {advice}")
    # Every statement is sound alone, so one repeats another.
    place = re.search(r"at line (\d+)", complaint)
    number, statement = [found for found in statements if not place or found[0] <= int(place[1])][-1]
    return SurefootError(
        f"{path}, line {number}: {statement.strip()[:80]!r} sets something that an earlier line has set. Keep one of "
        'them. (A part that has settings is chosen with `name = "..."` in its table.)'
    )
