"""A log in a CSV file, as spreadsheets and historians write it."""

import array
import csv
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError, SurefootError, nearest
from surefoot.experience.logs.steps import RawLog
from surefoot.text import lines_of

_NUMBERS, _WORDS = ("observation", "action", "reward", "cost"), ("episode", "terminated", "truncated")
_USUAL = {"observation": r"observation(\..+)?", "action": r"action(\..+)?", "cost": r"cost(_\d+)?"}
"""How a trace names the columns of a role, if that is not by the role alone."""
_FLAGS = dict.fromkeys(("0", "0.0", "0,0", "false", "no"), False) | dict.fromkeys(
    ("1", "1.0", "1,0", "true", "yes"), True
)
_DELIMITERS, _MOST_TITLE_LINES, _ROWS_AT_ONCE = ",;\t|", 100, 2**9


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    places: dict[str, list[int]]
    missing: list[str]


def read_table(path: Path, columns: Mapping[str, Any], spec: EnvSpec | None) -> RawLog:
    """`columns` names the columns of some roles. The others are looked for under the names that a trace has."""
    with lines_of(path, "log") as lines:
        top = list(itertools.islice(lines, _MOST_TITLE_LINES))
        header = _header(path, top, _named(columns), spec)
        body = _Body(path, header)
        try:
            body.read(
                csv.reader(
                    itertools.chain(top[header.line :], lines), delimiter=header.delimiter, skipinitialspace=True
                )
            )
        except csv.Error as error:
            raise SurefootError(f"{path} is not a CSV table: {error}. Check its quotation marks.") from None
    if not body.lines:
        raise SurefootError(f"{path} has no rows under its header. Give a log with a row for each step.")
    if _ends_with_totals(numbers := np.concatenate(body.numbers)):
        raise SurefootError(f"In {path}, line {body.lines[-1]}, every number is its column's total. Remove that row.")
    edges = np.cumsum([len(header.places[role]) for role in _NUMBERS[:-1]])
    observation, action, reward, costs = np.split(numbers, edges, axis=1)
    episode, terminated, truncated = np.concatenate(body.words, axis=1)
    is_scalar = action.shape[1] == 1 and not re.fullmatch(
        r"action\..+", _folded(header.cells[header.places["action"][0]])
    )
    return RawLog(
        observation,
        action[:, 0] if is_scalar else action,
        terminated != 0,
        (truncated != 0) | (episode != np.roll(episode, -1)),
        lambda row, lines=body.lines: f"{path}, line {lines[row]}",  # type: ignore[misc]
        reward[:, 0] if reward.size else None,
        costs if costs.size else None,
    )


def _ends_with_totals(numbers: np.ndarray) -> bool:
    """Whether the last row is the sum of the others, of which several count: fewer could add up by chance."""
    steps = numbers[:-1]
    return np.allclose(steps.sum(axis=0), numbers[-1], rtol=1e-4, atol=0) and steps.any(axis=1).sum() > 2


def _folded(name: object) -> str:
    return " ".join(str(name).casefold().split())


def _named(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    named = {}
    for key, names in columns.items():
        if (role := _folded(key).removesuffix("s")) not in (*_NUMBERS, *_WORDS):
            raise SettingError(f"columns has no role {key!r}. {nearest(key, (*_NUMBERS, *_WORDS))}", "columns")
        named[role] = list(names) if isinstance(names, list | tuple) else str(names).split(",")
        if len(named[role]) != 1 and role not in _USUAL:
            raise SettingError(f"The {role} is one column, but columns names {len(named[role])} for it.", "columns")
    return named


def _header(path: Path, top: Sequence[str], named: Mapping[str, list[Any]], spec: EnvSpec | None) -> _Header:
    """The line and the delimiter that give the most of the columns. What is above that line is a title."""

    def read_as(line: int, delimiter: str) -> _Header:
        cells = next(
            csv.reader([top[line - 1][: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), []
        )
        folded, places, missing = list(map(_folded, cells)), {}, []
        for role in (*_NUMBERS, *_WORDS):
            wanted = named.get(role) or _usual_names(role, folded, spec)
            places[role] = [folded.index(_folded(name)) for name in wanted if _folded(name) in folded]
            missing += [
                str(name).strip() for name in wanted or [role] * (role in _NUMBERS[:2]) if _folded(name) not in folded
            ]
        return _Header(line, delimiter, cells, places, missing)

    if not any(map(str.strip, top)):
        raise SurefootError(f"{path} is empty. Give a log with a header, and a row for each step.")
    tried = itertools.starmap(read_as, itertools.product(range(1, len(top) + 1), _DELIMITERS))
    best = min(
        tried, key=lambda header: (len(header.missing), -sum(map(len, header.places.values())), -len(header.cells))
    )
    where, folded = f"{path}, line {best.line}", list(map(_folded, best.cells))
    if best.missing:
        advice = nearest(best.missing[0], best.cells, otherwise=f"It has {', '.join(map(repr, best.cells[:20]))}.")
        raise SurefootError(
            f"The header in {where} has no column {best.missing[0]!r}. {advice} Name the columns as in "
            "--columns observation=level,flow action=valve reward=gain."
        )
    for place in (place for own in best.places.values() for place in own if folded.count(folded[place]) > 1):
        raise SurefootError(f"The header in {where} has {best.cells[place]!r} twice. Rename one of them.")
    return best


def _usual_names(role: str, header: list[str], spec: EnvSpec | None) -> list[str]:
    """The columns that a trace would have for a role, in the order of its entries."""
    if spec and role in ("observation", "action"):
        names = [_folded(name) for leaf in getattr(spec, f"{role}s").leaves for name in leaf.columns(role)]
        if set(names) <= set(header):
            return names
    found = [name for name in header if re.fullmatch(_USUAL.get(role, role), name)]
    return sorted(found, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))


class _Body:
    """The rows under a header, which are turned into numbers some hundreds at a time."""

    def __init__(self, path: Path, header: _Header) -> None:
        self._path, self._header = path, header
        self._places = [place for role in _NUMBERS for place in header.places[role]]
        self._episodes, self._first_with = dict[str, int](), dict[str, int]()
        self._commas_may_group = header.delimiter != ";"
        self.numbers, self.words, self.lines = list[np.ndarray](), list[np.ndarray](), array.array("q")

    def read(self, reader: Any) -> None:
        rows = self._rows(reader)
        while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            lines = self.lines[-len(chunk) :]
            self.numbers.append(self._numbers(chunk, lines))
            self.words.append(np.array([self._words(role, chunk, lines) for role in _WORDS]))
        if self._commas_may_group and "," in self._first_with:
            raise self._fault(
                self._first_with[","],
                "a comma may mark decimals or thousands",
                "Write decimals with a point, and no thousands separators.",
            )

    def _rows(self, reader: Any) -> Iterator[list[str]]:
        cells, above, first = self._header.cells, self._header.line, self._places[0]
        line = above
        for row in reader:
            start, line = line + 1, above + reader.line_num
            if line > start and any(map(self._holds_rows, row)):
                raise self._fault(
                    start, "a quotation mark opens a cell that swallows other rows", "Remove it, or double it."
                )
            if len(row) != len(cells) or not row[first] or row[first] == cells[first]:
                if row == cells or not "".join(row).strip():  # Files that were joined repeat their header.
                    continue
                if "".join(row[len(cells) :]).strip():
                    problem = f"there are {len(row)} cells, under a header of {len(cells)}"
                    raise self._fault(line, problem, "Put quotation marks around a cell that holds the delimiter.")
                row += [""] * (len(cells) - len(row))
            self.lines.append(line)
            yield row

    def _holds_rows(self, cell: str) -> bool:
        delimiters = len(self._header.cells) - 1
        return cell.partition("\n")[2].count(self._header.delimiter) >= delimiters

    def _numbers(self, rows: list[list[str]], lines: Sequence[int]) -> np.ndarray:
        text, width = "\0".join(map("\0".join, map(itemgetter(*self._places), rows))), len(self._places)
        for mark in {".", ","} - self._first_with.keys():
            if mark in text:
                self._first_with[mark] = lines[text.count("\0", 0, text.index(mark)) // width]
        if self._commas_may_group and "," in text:
            self._commas_may_group = not re.search(r",(?!\d{3}(\D|$))|(^|[^\d,])(0|\d{4,}),", text)
        if len(self._first_with) > 1:
            problem = "numbers have come to be written with both points and commas"
            raise self._fault(max(self._first_with.values()), problem, "Use one decimal mark, and none for thousands.")
        try:
            numbers = np.loadtxt([_plain(text)], delimiter="\0", comments=None).reshape(len(rows), width)
        except ValueError:
            numbers = np.array([[_number_or_nan(row[place]) for place in self._places] for row in rows])
        for row, column in np.argwhere(~np.isfinite(numbers))[:1]:
            raise self._bad_cell(lines[row], place := self._places[column], rows[row][place], "a number")
        return numbers

    def _words(self, role: str, rows: list[list[str]], lines: Sequence[int]) -> list[int]:
        """A number for each row's episode, whose name may be any text; or its flag. It is 0 without such a column."""
        if not self._header.places[role]:
            return [0] * len(rows)
        cells, meanings = list(map(itemgetter(place := self._header.places[role][0]), rows)), {}
        for cell in dict.fromkeys(cells):
            if not (word := _folded(cell)) or (role != "episode" and word not in _FLAGS):
                raise self._bad_cell(
                    lines[cells.index(cell)], place, cell, "its name" if role == "episode" else "0 or 1"
                )
            meanings[cell] = self._episodes.setdefault(word, len(self._episodes)) if role == "episode" else _FLAGS[word]
        return list(map(meanings.__getitem__, cells))

    def _bad_cell(self, line: int, place: int, cell: str, wanted: str) -> SurefootError:
        problem = f"{self._header.cells[place]!r} " + (f"is {cell[:40]!r}" if cell.strip() else "has no value")
        return self._fault(line, problem, f"Give it {wanted}; or remove the row, and begin a new episode there.")

    def _fault(self, line: int, problem: str, remedy: str) -> SurefootError:
        return SurefootError(f"In {self._path}, line {line}, {problem}. {remedy}")


def _plain(text: str) -> str:
    return text.replace(",", ".").replace("−", "-")


def _number_or_nan(cell: str) -> float:
    try:
        return float(_plain(cell))
    except ValueError:
        return np.nan
