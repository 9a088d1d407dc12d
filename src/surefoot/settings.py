"""Frozen, typed settings. Arguments, flags and settings files all pass through the one conversion here."""

import dataclasses
import functools
import inspect
import math
import os
import re
import types
import typing
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import equinox as eqx
import numpy as np

from surefoot import own_code
from surefoot.errors import SettingError, nearest

Part = TypeVar("Part")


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
            message = f"{self.name} must be {wanted}, but it is {_shown(value)}. {_advice(self.name, value)}"
            raise SettingError(message.strip(), self.name) from None

    @property
    def options(self) -> tuple[Any, ...]:
        """The types that the setting takes: the members of a union, or its one type."""
        is_union = typing.get_origin(self.type) in (typing.Union, types.UnionType)
        return typing.get_args(self.type) if is_union else (self.type,)

    def part_class(self, name: Any) -> type:
        """The class of a part that ships, by its name. A class stands for itself."""
        parts = self.about.parts or {}
        if isinstance(name, type):
            return name
        for label, cls in parts.items():
            if fold(str(name)).replace("_", "") == fold(label).replace("_", ""):
                return cls
        raise SettingError(f"There is no {self.name} named {name!r}. {nearest(str(name), parts)}", self.name)


@typing.dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field, eqx.field))
class _ConvertingMeta(type(eqx.Module)):  # type: ignore[misc]
    if not TYPE_CHECKING:  # Type checkers should go on reading the fields as the signature.

        def __call__(cls, *args, **given):  # noqa: ANN002, ANN003, ANN204
            if args:
                example = next(iter(settings_of(cls)), "setting")
                raise SettingError(f"{cls.__name__} takes its settings by name, as in {cls.__name__}({example}=...).")
            return super().__call__(**convert_all(cls, given))


class Settings(eqx.Module, metaclass=_ConvertingMeta):
    """A frozen object whose fields are checked and converted when it is made."""

    def __init_subclass__(cls, **options: Any) -> None:
        # Settings are given by name, so one that is required may follow those that have defaults.
        super().__init_subclass__(**options)
        cls.__annotations__ = {"_": dataclasses.KW_ONLY, **inspect.get_annotations(cls)}

    def __hash__(self) -> int:
        values = (getattr(self, name) for name in settings_of(type(self)))
        return hash(tuple(frozenset(value) if isinstance(value, dict) else value for value in values))


def fold(name: str) -> str:
    """A name without the differences that people type by habit: letter case and width, and hyphens for underscores."""
    return re.sub(r"[-_\s]+", "_", unicodedata.normalize("NFKC", name).strip()).lower()


def settings_of(cls: type) -> dict[str, Setting]:
    """The settings of a dataclass, by name. Any other class has none."""
    return dict(_settings_of(cls))


@functools.cache
def _settings_of(cls: type) -> dict[str, Setting]:
    if not dataclasses.is_dataclass(cls):
        return {}
    hints = typing.get_type_hints(cls, include_extras=True)
    found = {}
    for field in dataclasses.fields(cls):
        if field.init:
            hint, about = _unwrapped(hints[field.name])
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            found[field.name] = Setting(field.name, hint, default, about or About())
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
        if setting.about.parts is not None and value is not None:
            shipped = {part: label for label, part in setting.about.parts.items()}
            label = shipped.get(type(value)) or own_code.reference_to(value)
            described[name] = {"name": label, **describe(value)}
        else:
            described[name] = plain(value)
    return described


def changed(settings: Part, **changes: Any) -> Part:
    """A copy with other values, which are checked."""
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]


def part_from(settings: Any, cls: type[Part], **given: Any) -> Part:
    """An object whose fields, but for those `given`, are settings of the same names."""
    names = (field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
    return cls(**{name: given[name] if name in given else getattr(settings, name) for name in names})


def plain(value: Any) -> Any:
    """`value` as data that JSON and TOML can hold. Anything else becomes a reference to the code behind it."""
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist())
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, bool | int | float | str | None) else own_code.reference_to(value)


def is_data(value: Any) -> bool:
    """Whether a record can hold it."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_data(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return isinstance(value, bool | int | float | str | None)


class _MismatchError(Exception):
    """Carries a description of what was wanted."""


def _unwrapped(hint: Any) -> tuple[Any, About | None]:
    """A type without its annotations, and the `About` among them, which may be inside a union."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        bare, inner = _unwrapped(arguments[0])
        return bare, next((note for note in reversed(arguments) if isinstance(note, About)), inner)
    if origin in (typing.Union, types.UnionType):
        options, abouts = zip(*map(_unwrapped, arguments), strict=True)
        return typing.Union[options], next(filter(None, abouts), None)  # noqa: UP007 (built at run time)
    return hint, None


def _shown(value: Any) -> str:
    text = f"the function {value.__name__}" if isinstance(value, types.FunctionType) else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _advice(name: str, value: Any) -> str:
    if callable(value) and name.endswith("learning_rate"):
        return (
            'No file can hold a function. To make the rate fall, give a number and set schedule="linear" or "cosine".'
        )
    if isinstance(value, str) and re.fullmatch(r"[-+\d.]*\d,\d[\d,.]*|\d+\.\d{3}(\.\d{3})*", value.strip()):
        return "Write a number with a decimal point and no thousands separators, as in 0.5 or 100000."
    return ""


def _convert_part(setting: Setting, value: Any) -> Any:
    assert setting.about.parts is not None
    if types.NoneType in setting.options and _is_none(value):
        return None
    if isinstance(value, str | type):
        value = {"name": value}
    if isinstance(value, Mapping):
        given, default = dict(value), setting.default
        if "name" in given:
            cls = setting.part_class(given.pop("name"))
        elif default is None or default is dataclasses.MISSING:
            raise SettingError(f"{setting.name} needs a name: one of {', '.join(setting.about.parts)}.", setting.name)
        else:
            cls = type(default)
            given = {name: getattr(default, name) for name in settings_of(cls)} | given
        try:
            value = cls(**convert_all(cls, given))
        except SettingError as error:
            raise SettingError(f"In {setting.name}: {error}", f"{setting.name}.{error.setting}") from None
    if setting.type is not Any and not isinstance(value, setting.options):
        raise SettingError(
            f"{setting.name} must be one of {', '.join(setting.about.parts)}, or an object with the methods of "
            f"{setting.options[0].__name__}, but it is {_shown(value)}.",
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
            if fold(value) == fold(str(choice)) if isinstance(value, str) else repr(value) == repr(choice):
                return choice
        raise _MismatchError(f"one of {', '.join(map(str, arguments))}")
    if origin in (tuple, list, Sequence) and arguments:
        items = _convert_list(value, arguments, about, fixed=origin is tuple and arguments[-1] is not ...)
        return list(items) if origin is list else items
    if hint is bool:
        return _convert_bool(value)
    if hint in (int, float):
        return _convert_number(value, hint, about)
    if hint is str:
        if not isinstance(value, str | os.PathLike):
            raise _MismatchError("text")
        return os.fspath(value)
    if origin in (dict, Mapping):
        if not isinstance(value, Mapping) or (arguments[:1] == (str,) and not all(isinstance(k, str) for k in value)):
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


def _convert_list(value: Any, item_types: tuple[Any, ...], about: About, *, fixed: bool) -> tuple[Any, ...]:
    if isinstance(value, str):
        if item_types[0] is not str and re.search(r"\d,0\d", value):  # 1,024 or 0,05 is hardly two numbers.
            raise _MismatchError("a list")
        separator = r"\s*,\s*" if item_types[0] is str else r"[,\s]+"
        value = [item for item in re.split(separator, re.sub(r"^[\[(](.*)[\])]$", r"\1", value.strip())) if item]
    elif not isinstance(value, Sequence) and not hasattr(value, "shape"):
        value = [value]
    if fixed and len(value) != len(item_types):
        raise _MismatchError(f"a list of {len(item_types)} entries")
    try:
        return tuple(_convert(item, item_types[i if fixed else 0], about) for i, item in enumerate(value))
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
    if kind is int and isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", value.strip()):
        raise mismatch  # 100.000 is a hundred to some, and a hundred thousand to others.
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


def from_arguments(cls: type[Part], given: Mapping[str, Any]) -> Part:
    """Settings from a function's arguments. None stands for the default."""
    return cls(**{name: given[name] for name in settings_of(cls) if given[name] is not None})
