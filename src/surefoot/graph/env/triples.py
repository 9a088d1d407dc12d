"""Reading one file of triples, in any common delimited format."""

import csv
import itertools
import re
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from surefoot.errors import SettingError, SurefootError
from surefoot.text import read_text

Triple = tuple[str, str, str]
"""Head, relation, tail."""
Order = tuple[int, ...]
"""The column indices of the head, the relation and the tail."""

ROLES = ("head", "relation", "tail")
MOST_BYTES = 256 * 2**20
_TITLES = (
    {"head", "h", "subject", "subj", "s", "source", "src", "from", "entity1", "e1", "node1"},
    {"relation", "r", "rel", "relationship", "predicate", "pred", "p", "property", "edge", "label", "type"},
    {"tail", "t", "object", "obj", "o", "target", "dst", "destination", "to", "entity2", "e2", "node2"},
)
_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
_BLANK = re.compile(r'[\s,;|"]*')
_LINES_LOOKED_AT, _MOST_TITLE_LINES = 1000, 20


class Table(NamedTuple):
    triples: list[Triple]
    has_header: bool
    order: Order
    doubts: list[str]


def read_triples(path: Path, columns: Order | None = None) -> Table:
    """Read a file. Without `columns`, a header gives their order; and without one, it is head, relation, tail."""
    text = read_text(path, "file of triples", MOST_BYTES).replace("\ufeff", "")
    lines = ((number, line) for number, line in enumerate(text.split("\n"), start=1) if not _BLANK.fullmatch(line))
    opening = list(itertools.islice(lines, _LINES_LOOKED_AT))
    separator = _separator(path, [line for _, line in opening])
    rows = [_fields(line, separator) for _, line in opening[:_MOST_TITLE_LINES]]
    first, header = _start(rows)
    named = _order_named(header) if header else None
    if columns and named and _ranks(named) != columns:
        raise SettingError(f"The header of {path} has its columns in another order. Leave columns out.", "columns")
    order, width, triples = named or columns or (0, 1, 2), len(header or ROLES), []
    titles = [
        number
        for (number, line), row in zip(opening[: first - bool(header)], rows, strict=False)
        if not line.startswith("#") and (not header or len(row or ()) == width)
    ]
    for number, line in itertools.chain(opening[first:], lines):
        row = _fields(line, separator)
        if row and max(order) < len(row) <= width and all(row[column] for column in order):
            if line.startswith("# "):  # Without the space, it may be a name such as #1.
                titles.append(number)
            elif row != header:
                triples.append((sys.intern(row[order[0]]), sys.intern(row[order[1]]), sys.intern(row[order[2]])))
        elif not line.startswith("#"):
            raise _malformed(path, number, line, row, separator)
    doubts = [f"{path}, line {number} was taken for a title or a comment." for number in titles[:_MOST_TITLE_LINES]]
    return Table(triples, bool(header), order, doubts)


def column_order(columns: str | Sequence[str]) -> Order:
    """Parse a column order from "head,tail,relation", a list of those words, or "htr"."""
    words = re.findall(r"\w+", columns) if isinstance(columns, str) else list(columns)
    words = list(words[0]) if len(words) == 1 else words
    if len(words) != len(ROLES) or (order := _order_named(words)) is None:
        raise SettingError(
            f"columns must name each of {', '.join(ROLES)} once, in the file's order, but it is {columns!r}.", "columns"
        )
    return order


def tidy(name: str) -> str:
    """One spelling for the ways in which the same name can be stored."""
    return unicodedata.normalize("NFC", name.strip().replace("\xa0", " "))


def _fields(line: str, separator: str) -> list[str] | None:
    """A line's fields, without empty ones at the end; or None if its quotes do not pair up."""
    fields = line.split(None if separator == " " else separator)
    if '"' in line:
        if separator != " ":
            line = re.sub(rf'(?<=[^\s{separator}])"[ \xa0]+(?=[{separator}]|$)', '"', line)
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            if separator != "\t":  # Between tabs, a quote may well be part of a name.
                return None
    fields = [tidy(field) for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _separator(path: Path, lines: list[str]) -> str:
    """The separator that gives most lines three fields or more. Tabs win a tie, and spaces lose it."""
    sizes = {one: [len(_fields(line, one) or ()) for line in lines] for one in _SEPARATORS}
    fits = {one: (sum(size >= len(ROLES) for size in own), own.count(len(ROLES))) for one, own in sizes.items()}
    if 2 * fits["\t"][0] > len(lines):
        return "\t"
    # A column is missing, and spaces inside the names must not make up for it.
    for one in (one for one in _SEPARATORS if one != " " and 2 * sizes[one].count(2) > len(lines)):
        if not any(2 * fits[other][0] > len(lines) for other in _SEPARATORS if other != " "):
            return one
    best, second, *_ = sorted(fits.keys() - {" "}, key=lambda one: (fits[one], one == "\t"), reverse=True)
    if fits[best][0] and fits[best] == fits[second]:
        names = " or ".join(sorted(_SEPARATORS[one] for one in (best, second)))
        raise SurefootError(f"The names in {path} could be separated by {names}. Use tabs, or put names in quotes.")
    return " " if fits[" "][1] > 2 * fits[best][0] and sizes[best].count(1) > len(lines) / 2 else best


def _start(rows: list[list[str] | None]) -> tuple[int, list[str] | None]:
    """The first row of facts, and the header above it. A title stands above a header, or else is one field."""
    for index, row in enumerate(rows):
        if row and _order_named(row):
            facts_above = sum(len(above or ()) == len(row) for above in rows[:index])
            # One-letter titles could be names, so those count only at the top.
            if facts_above <= (min(map(len, filter(None, row))) > 1):
                return index + 1, row
    return next((index for index, row in enumerate(rows) if row is None or len(row) > 1), 0), None


def _order_named(row: Sequence[str]) -> Order | None:
    words = [re.sub(r"[\W_]", "", str(word).lower()) for word in row]
    words = [re.sub(r"(?<=\w{3})(entity|name|id|type)$", "", word) for word in words]
    found = [[column for column, word in enumerate(words) if word in titles] for titles in _TITLES]
    return tuple(own[0] for own in found) if all(len(own) == 1 for own in found) else None


def _ranks(order: Order) -> Order:
    return tuple(sorted(order).index(column) for column in order)


def _malformed(path: Path, number: int, line: str, row: list[str] | None, separator: str) -> SurefootError:
    fault = "its quotes do not pair up"
    if row is not None:
        fault = f"it has {sum(map(bool, row))} name(s) in {len(row)} column(s)"
    if row and len(row) == len(ROLES) - 1:
        untitled = [role for role, titles in zip(ROLES, _TITLES, strict=True) if titles.isdisjoint(map(str.lower, row))]
        fault += f", so the {untitled[0] if len(untitled) == 1 else 'third'} column is missing"
    return SurefootError(
        f"{path}, line {number}: Cannot read {line[:80]!r}: {fault}. A line is a head, a relation and a tail, with "
        f"{_SEPARATORS[separator]} between them. Put a name that holds one in double quotes."
    )
