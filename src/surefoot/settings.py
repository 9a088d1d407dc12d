"""Frozen, typed settings. Arguments, flags and settings files all pass through the one conversion here."""

import dataclasses
import functools
import math
import os
import re
import types
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Annotated, Any, Literal

import equinox as eqx
import numpy as np

from surefoot import own_code
from surefoot.errors import SettingError, nearest


@dataclasses.dataclass(frozen=True, eq=False)
class About:
    """What a setting means and which values it takes: `Annotated[float, About("...", above=0)]`.

    `parts` names the classes that ship for a setting whose value is a part with settings of its own.
    `code` marks a setting whose value is the user's own class, function or network.
    """

    help: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    parts: Mapping[str, type] | None = None
    code: bool = False


@dataclasses.dataclass(frozen=True)
class Setting:
    """One field of a settings class."""

    name: str
    type: Any
    default: Any
    about: About

    def convert(self, value: Any) -> Any:
        """`value` as this setting's type, whether it came as Python, as TOML or as the text of a flag."""
        if self.about.parts is not None:
            return _convert_part(self, value)
        try:
            return _convert_code(value) if self.about.code else _convert(value, self.type, self.about)
        except _MismatchError as wanted:
            raise SettingError(f"{self.name} must be {wanted}, but it is {value!r}.", self.name) from None


class _ConvertingMeta(type(eqx.Module)):  # type: ignore[misc]
    if not TYPE_CHECKING:  # Type checkers should go on reading the fields as the signature.

        def __call__(cls, *args, **given):  # noqa: ANN002, ANN003, ANN204
            if args:
                example = next(iter(settings_of(cls)), "setting")
                raise SettingError(f"{cls.__name__} takes its settings by name, as in {cls.__name__}({example}=...).")
            return super().__call__(**convert_all(cls, given))


class Settings(eqx.Module, metaclass=_ConvertingMeta):
    """A frozen object whose fields are checked and converted when it is made."""


def fold(name: str) -> str:
    """A name without the differences that people type by habit: letter case, and hyphens for underscores."""
    return re.sub(r"[-_\s]+", "_", name.strip()).lower()


@functools.cache
def settings_of(cls: type) -> dict[str, Setting]:
    """The settings of a dataclass, by name. Any other class has none."""
    if not dataclasses.is_dataclass(cls):
        return {}
    hints = typing.get_type_hints(cls, include_extras=True)
    found = {}
    for field in dataclasses.fields(cls):
        if field.init:
            hint, about = hints[field.name], About()
            if typing.get_origin(hint) is Annotated:
                hint, *notes = typing.get_args(hint)
                about = next((note for note in reversed(notes) if isinstance(note, About)), about)
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            found[field.name] = Setting(field.name, hint, default, about)
    return found


def convert_all(cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for `cls`, checked and converted."""
    known = settings_of(cls)
    for name in given:
        if name not in known:
            advice = nearest(name, known) if known else "It takes none."
            raise SettingError(f"{cls.__name__} has no setting {name!r}. {advice}", name)
    for name, setting in known.items():
        if name not in given and setting.default is dataclasses.MISSING:
            raise SettingError(f"{cls.__name__} needs the setting {name}. {setting.about.help}".strip(), name)
    return {name: known[name].convert(value) for name, value in given.items()}


def describe(settings: Any) -> dict[str, Any]:
    """Every setting as plain data. A part becomes a table with a `name`; the user's code becomes a reference."""
    described = {}
    for name, setting in settings_of(type(settings)).items():
        value = getattr(settings, name)
        if setting.about.parts is not None:
            shipped = {cls: label for label, cls in setting.about.parts.items()}
            label = shipped.get(type(value)) or own_code.reference_to(value)
            described[name] = {"name": label, **describe(value)}
        else:
            described[name] = plain(value)
    return described


def plain(value: Any) -> Any:
    """`value` as data that JSON and TOML can hold. Anything else becomes a reference to the code behind it."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, bool | int | float | str | None) else own_code.reference_to(value)


class _MismatchError(Exception):
    """Carries a description of what was wanted."""


def _convert_part(setting: Setting, value: Any) -> Any:
    assert setting.about.parts is not None
    if isinstance(value, str | type):
        value = {"name": value}
    if isinstance(value, Mapping):
        given = dict(value)
        cls = given.pop("name", type(setting.default))
        if not isinstance(cls, type):
            if fold(str(cls)) not in setting.about.parts:
                advice = nearest(str(cls), setting.about.parts)
                raise SettingError(f"There is no {setting.name} named {cls!r}. {advice}", setting.name)
            cls = setting.about.parts[fold(cls)]
        try:
            value = cls(**convert_all(cls, given))
        except SettingError as error:
            raise SettingError(f"In {setting.name}: {error}", f"{setting.name}.{error.setting}") from None
    if not isinstance(value, setting.type):
        raise SettingError(
            f"{setting.name} must be one of {', '.join(setting.about.parts)}, or an object with the methods of "
            f"{setting.type.__name__}, but it is {value!r}.",
            setting.name,
        )
    return value


def _convert_code(value: Any) -> Any:
    if _is_none(value):
        return None
    if not callable(value):
        raise _MismatchError("a class or a function (on the command line, my_file.py:Name)")
    return value


def _is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and fold(value) == "none")


def _convert(value: Any, hint: Any, about: About) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if getattr(value, "shape", None) == ():
        value = value.item()
    if origin in (typing.Union, types.UnionType):
        return _convert_union(value, arguments, about)
    if origin is Literal:
        for choice in arguments:
            if value == choice or (isinstance(value, str) and fold(value) == fold(str(choice))):
                return choice
        raise _MismatchError(f"one of {', '.join(map(str, arguments))}")
    if origin is tuple and arguments[-1] is ...:
        return _convert_list(value, arguments[0], about)
    if hint is bool:
        return _convert_bool(value)
    if hint in (int, float):
        return _convert_number(value, hint, about)
    if hint is str:
        if not isinstance(value, str | os.PathLike):
            raise _MismatchError("text")
        return os.fspath(value)
    if origin in (dict, Mapping):
        if not isinstance(value, Mapping):
            raise _MismatchError("a table of names and values")
        return dict(value)
    return value


def _convert_union(value: Any, options: tuple[Any, ...], about: About) -> Any:
    if types.NoneType in options and _is_none(value):
        return None
    wanted = []
    for option in options:
        try:
            if option is types.NoneType:
                raise _MismatchError("none")
            return _convert(value, option, about)
        except _MismatchError as mismatch:
            wanted.append(str(mismatch))
    raise _MismatchError(", or ".join(wanted))


def _convert_list(value: Any, item_type: Any, about: About) -> tuple[Any, ...]:
    if isinstance(value, str):
        separator = r"\s*,\s*" if item_type is str else r"[,\s]+"
        value = [item for item in re.split(separator, value.strip().strip("[]()")) if item]
    elif not isinstance(value, tuple | list) and not hasattr(value, "shape"):
        value = [value]
    try:
        return tuple(_convert(item, item_type, about) for item in value)
    except _MismatchError as wanted:
        raise _MismatchError(f"a list in which each entry is {wanted}") from None


def _convert_bool(value: Any) -> bool:
    word = fold(str(value)) if isinstance(value, str | int) else ""
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise _MismatchError("true or false")
    return word in ("true", "yes", "on", "1")


def _convert_number(value: Any, kind: type, about: About) -> float:
    limits = {"at least": about.at_least, "above": about.above, "at most": about.at_most, "below": about.below}
    bounds = " and ".join(f"{words} {limit:,}" for words, limit in limits.items() if limit is not None)
    mismatch = _MismatchError(f"{'a whole number' if kind is int else 'a finite number'} {bounds}".strip())
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise mismatch
    try:
        exact = Decimal(value)
        size = float(exact)
    except (InvalidOperation, ValueError):
        raise mismatch from None
    if not math.isfinite(size) or (kind is int and exact != exact.to_integral_value()):
        raise mismatch
    number = kind(exact)
    if (
        (about.at_least is not None and number < about.at_least)
        or (about.above is not None and number <= about.above)
        or (about.at_most is not None and number > about.at_most)
        or (about.below is not None and number >= about.below)
    ):
        raise mismatch
    return number
