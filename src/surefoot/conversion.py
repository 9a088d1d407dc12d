"""Converting what a user typed, in Python, TOML or a flag, to the type and the range of a setting."""

import dataclasses
import math
import operator
import os
import re
import types
import typing
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}


@dataclasses.dataclass(frozen=True, eq=False)
class About:
    """What a setting means and which values it takes: `Annotated[float, About("...", above=0)]`.

    `parts` names the classes that ship for a setting whose value is a part with settings of its own.
    `code` marks a setting whose value may be the user's own class, function or network.
    """

    help: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    parts: Mapping[str, type] | None = None
    code: bool = False


class MismatchError(Exception):
    """Carries a description of what was wanted."""


def fold(name: str) -> str:
    """A name without the differences that people type by habit: letter case and width, and hyphens for underscores."""
    return re.sub(r"[-_\s]+", "_", unicodedata.normalize("NFKC", name).strip()).lower()


def is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and fold(value) == "none")


def convert(value: Any, hint: Any, about: About) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if getattr(value, "shape", None) == ():
        value = value.item()
    if origin in (typing.Union, types.UnionType):
        return _convert_union(value, arguments, about)
    if about.code and hint is Any and is_none(value):
        return None
    if origin is Callable or (about.code and hint is Any):
        if not callable(value):
            raise MismatchError("a class or a function (on the command line, my_file.py:Name)")
        return value
    if origin is Literal:
        for choice in arguments:
            if fold(value) == fold(str(choice)) if isinstance(value, str) else repr(value) == repr(choice):
                return choice
        raise MismatchError(f"one of {', '.join(map(str, arguments))}")
    if origin in (tuple, list, Sequence) and arguments:
        items = _convert_list(value, arguments, about, fixed=origin is tuple and arguments[-1] is not ...)
        return list(items) if origin is list else items
    if hint is bool:
        return _convert_bool(value)
    if hint in (int, float):
        return _convert_number(value, hint, about)
    if hint is str:
        if not isinstance(value, str | os.PathLike):
            raise MismatchError("text")
        return os.fspath(value)
    if origin in (dict, Mapping):
        if not isinstance(value, Mapping) or (arguments[:1] == (str,) and not all(isinstance(k, str) for k in value)):
            raise MismatchError("a table of names and values")
        return dict(value)
    if about.code and isinstance(hint, type) and not isinstance(value, hint):
        raise MismatchError(f"a {hint.__name__}")
    return value


def _convert_union(value: Any, options: tuple[Any, ...], about: About) -> Any:
    if types.NoneType in options and is_none(value):
        return None
    wanted = []
    for option in options:
        try:
            if option is types.NoneType:
                raise MismatchError("none")
            return convert(value, option, about)
        except MismatchError as mismatch:
            wanted.append(str(mismatch))
    raise MismatchError(", or ".join(wanted))


def _convert_list(value: Any, item_types: tuple[Any, ...], about: About, *, fixed: bool) -> tuple[Any, ...]:
    if isinstance(value, str):
        if item_types[0] is not str and re.search(r"\d,0\d", value):  # 1,024 or 0,05 is hardly two numbers.
            raise MismatchError("a list")
        separator = r"\s*,\s*" if item_types[0] is str else r"[,\s]+"
        value = [item for item in re.split(separator, re.sub(r"^[\[(](.*)[\])]$", r"\1", value.strip())) if item]
    elif not isinstance(value, Sequence) and not hasattr(value, "shape"):
        value = [value]
    if fixed and len(value) != len(item_types):
        raise MismatchError(f"a list of {len(item_types)} entries")
    try:
        return tuple(convert(item, item_types[i if fixed else 0], about) for i, item in enumerate(value))
    except MismatchError as wanted:
        raise MismatchError(f"a list in which each entry is {wanted}") from None


def _convert_bool(value: Any) -> bool:
    word = fold(str(value)) if isinstance(value, str | int) else ""
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise MismatchError("true or false")
    return word in ("true", "yes", "on", "1")


def _convert_number(value: Any, kind: type, about: About) -> float:
    limits = {name: limit for name in _BOUNDS if (limit := getattr(about, name)) is not None}
    bounds = " and ".join(f"{name.replace('_', ' ')} {limit:,}" for name, limit in limits.items())
    mismatch = MismatchError(f"{'a whole number' if kind is int else 'a finite number'} {bounds}".strip())
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise mismatch
    if kind is int and isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", value.strip()):
        raise mismatch  # 100.000 is a hundred to some, and a hundred thousand to others.
    try:
        exact = Decimal(value)
        size = float(exact)
    except (InvalidOperation, ValueError):
        raise mismatch from None
    if not math.isfinite(size) or (kind is int and exact != exact.to_integral_value()):
        raise mismatch
    if not all(_BOUNDS[name](kind(exact), limit) for name, limit in limits.items()):
        raise mismatch
    return kind(exact)
