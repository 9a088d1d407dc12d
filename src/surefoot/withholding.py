"""The one rule for what is never written or printed: secrets, and values too bulky for a record.

A placeholder stands for each, and the user gives the value again. Environment workers import this.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

SECRET, MOST_BYTES = "<secret>", 32 * 1024
_PLACEHOLDER = re.compile(rf"{SECRET}|<bulky, digest \w+>")

_KEYS = (
    "api|access|account|app|auth|client|encryption|licen[cs]e|master|private|secret|session|signing|ssh|subscription"
)
_ALWAYS = re.compile(
    rf"(pass(word|wd|phrase|code)|pwd|({_KEYS}|refresh|bearer)_?(key|token|secret))s?\d*$|(db|user)_?pass$"
)
"""Secret even if it is a number."""
_AS_TEXT = re.compile(
    r"(^|_)(pass(word|wd|phrase)|secrets?|token|cred(ential)?s?|auth|authori[sz]ation|bearer|cookies?|jwt|signature"
    rf"|({_KEYS})_?keys?)\d*(_|$)|[a-z](token|secret)$|^pass$"
)
_IF_LONG, _LONG = re.compile(r"(^|_)(key|pass|sig|token)s?$"), re.compile(r"(?=.*\d)\S{8,}|\S{24,}")
"""Secret if the value looks like one: `key="yellow"` does not."""
_HARMLESS = re.compile(
    r"_(type|kind|mode|method|scheme|name|file|path|dir|env|var|url|format|embedding|encoding|vocab\w*)s?$"
    r"|^(max|min|num|n)_|(^|_)(bos|eos|pad|unk|sep|cls|mask|start|end|stop|special|base|quote)_tokens?$"
)
_IN_URL = re.compile(r"(?<=://)([^/\s]+|[^/\s:]+:(?!\d+/)[^\s@]+)(?=@)|^[\w.-]+:[^\s/@]+(?=@)")
_QUOTED = re.compile(r"""(?<=["'])([\w.-]{1,80})(["'][ \t]*:[ \t]*)("[^"]*"|'[^']*')""")
_ASSIGNED = re.compile(
    r"""(?<![\w.-])([\w.-]{1,80})(["']?[ \t]*[=:](?!/)[ \t]*)("[^"]*"|'[^']*'|(?:Bearer |Basic )?[^\s&;'"]+)"""
    r"""|(?<!\S)(--[\w-]{1,80})([ \t]+)([^\s=-][^\s=]*)(?!\S)"""
)


def is_secret(name: str, value: Any) -> bool:
    """By its name. `api_token="..."` and `password=1234` are, and `max_tokens=5` and `pad_token="<pad>"` are not."""
    words = re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if isinstance(value, bool | None) or (isinstance(value, str) and value.lower() in ("", "none")):
        return False
    leaves = [leaf for leaf in itertools.islice(_leaves(value), 100) if isinstance(leaf, str | bytes | int)]
    is_text = _AS_TEXT.search(words) and not all(isinstance(leaf, int) for leaf in leaves)
    is_long = _IF_LONG.search(words) and any(_LONG.fullmatch(str(leaf)) for leaf in leaves)
    return bool((_ALWAYS.search(words) or is_text or is_long) and not _HARMLESS.search(words))


def scrubbed(text: str) -> str:
    """Without the credentials of any URL, or the value in any `name=value` that is secret."""

    def assignment(match: re.Match[str]) -> str:
        name, sign, value = filter(None, match.groups())
        is_text = not re.fullmatch(r"[-+.\deE,]+|true|false", value, re.IGNORECASE)
        meant = value.strip("\"'") if is_text else int(value) if value.isdecimal() else 0
        if value.strip(",)}") in ("...", SECRET) or not is_secret(name, meant):
            return f"{name}{sign}{scrubbed(value)}"
        return f"{name}{sign}{SECRET}"

    return _ASSIGNED.sub(assignment, _QUOTED.sub(assignment, _IN_URL.sub(SECRET, text)))


def scrubbed_word(word: str) -> str:
    """The same for one word of a command, in which a value may have spaces."""
    name, _, value = word.partition("=")
    return f"{name}={SECRET}" if scrubbed(word).startswith(f"{name}={SECRET}") and value != SECRET else scrubbed(word)


def withheld(table: Mapping[str, Any]) -> dict[str, Any]:
    """A table of settings as it may be written or printed."""

    def entry(name: str, value: Any) -> Any:
        if name.endswith("_kwargs") and isinstance(value, Mapping):
            return withheld(value)
        if is_secret(name, value):
            return SECRET
        if _size(value) > MOST_BYTES:
            return f"<bulky, digest {_digest(value)}>"
        return _without_secrets(value)

    return {name: entry(str(name), value) for name, value in table.items()}


def holds_placeholder(value: Any) -> bool:
    return any(isinstance(leaf, str) and _PLACEHOLDER.search(leaf) for leaf in _leaves(value))


def _without_secrets(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: SECRET if is_secret(str(key), item) else _without_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_without_secrets(item) for item in value]
        for i, name in enumerate(value[:-1]):  # As in a header's pair, or a command's words.
            if isinstance(name, str) and (len(value) == 2 or name.startswith("--")) and is_secret(name, value[i + 1]):
                items[i + 1] = SECRET
        return tuple(items) if isinstance(value, tuple) else items
    return scrubbed(value) if isinstance(value, str) else value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _size(value: Any) -> int:
    """About how many bytes it would take to write, counted no further than `MOST_BYTES`."""
    size = 0
    for leaf in _leaves(value):
        size += 4 + len(leaf) if isinstance(leaf, str) else 8 * (leaf.size if _is_array(leaf) else 1)
        if size > MOST_BYTES:
            break
    return size


def _is_array(value: Any) -> bool:
    return hasattr(value, "tolist") and hasattr(value, "dtype")


def _digest(value: Any) -> str:
    """The same for an array as for its list, which is how earlier records hold it."""
    import numpy as np

    if not isinstance(value, str):
        with contextlib.suppress(TypeError, ValueError):
            return hashlib.sha256(np.ascontiguousarray(value, float).data).hexdigest()[:16]
    return hashlib.sha256(json.dumps(_as_data(_without_secrets(value))).encode()).hexdigest()[:16]


def _as_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_data, value))
    if _is_array(value):
        return _digest(value) if value.size > 1 and value.dtype.kind in "biuf" else str(value.tolist())
    return value if isinstance(value, int | float | str | None) else type(value).__name__
