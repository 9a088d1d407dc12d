"""Reading TOML, and finding the line of a key."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from surefoot.errors import SurefootError
from surefoot.text import read_text
from surefoot.withholding import scrubbed

Keys = tuple[str, ...]

_MOST_BYTES, _MARK = 256 * 1024, "surefoot-looks-for-this"
_ADVICE = {
    r"^(Cannot (overwrite|declare|redefine|mutate)|Duplicate)": "It sets something that an earlier line has set. Keep "
    'one of them. (A part that has settings is chosen with `name = "..."` in its table.)',
    r"^Unclosed": "Close each [ and {, here or above, and put commas between the items.",
    r"[“”‘’]": 'Use straight quotes, as in "text".',
    r"[\xa0\u200b\ufeff]": "It has an invisible character. Type its spaces again.",
    r"```": "Remove the code fences.",
    r"(?i)[=\[,]\s*(true|false|none)\b": 'Write true and false in lower case, and "none" in quotes.',
    r"=\s*[-+]?[\d.]+[, ']\d": "Write a number with a decimal point and no thousands separators, as in 0.5 or 100000, "
    "and a list as [64, 64].",
    r'=\s*".*\\': "Put text that has backslashes in single quotes.",
    r"=\s*[^\W\d]": 'Put text in quotes, as in name = "text".',
    r"": 'Write one `name = value` to a line, with text in quotes and lists as [64, 64]. A comment starts with "#".',
}


def line_of(text: str, keys: Keys) -> int:
    """The line number of a key. No TOML library gives it, so the document is written out with a mark there."""
    document = tomlkit.parse(text)
    parent = functools.reduce(lambda table, key: table[key], keys[:-1], document)
    item: Any = parent[keys[-1]]
    if isinstance(item, tomlkit.items.Table) and not item.is_super_table():
        item.comment(_MARK)
    elif isinstance(item, dict) and item:
        return line_of(text, (*keys, next(iter(item))))
    else:
        parent[keys[-1]] = _MARK
    return document.as_string().partition(_MARK)[0].count("\n") + 1


def as_typed(text: str, keys: Keys) -> str:
    item: Any = functools.reduce(lambda table, key: table[key], keys, tomlkit.parse(text))
    return item.as_string()


def read(path: Path) -> tuple[str, dict[str, Any]]:
    """A file's text and its table, or an error that names the line that is wrong."""
    text = read_text(path, "settings file", _MOST_BYTES)
    try:
        return text, tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        complaint = str(error) if isinstance(error, ValueError) else "Its lists or tables are nested too deeply"
    lines, place = text.rstrip().split("\n"), re.search(r"at (?:line (\d+)|end)", complaint)
    if place is None:
        raise SurefootError(f"Cannot read {path}: {complaint}. Write one `name = value` to a line.")
    number = min(int(place[1] or len(lines)), len(lines))
    line = lines[number - 1].strip(" \t")
    advice = next(advice for pattern, advice in _ADVICE.items() if re.search(pattern, f"{complaint}\n{line}"))
    raise SurefootError(f"{path}, line {number}: Cannot read {scrubbed(line)[:80]!r}. {advice}")
