"""Frozen, typed settings. Arguments, flags and settings files are all checked by them."""

import copy
import dataclasses
import functools
import inspect
import os
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

import equinox as eqx
import numpy as np

from surefoot import own_code
from surefoot.conversion import About, MismatchError, convert, fold, is_none
from surefoot.errors import SettingError, nearest

Part = TypeVar("Part")


@dataclasses.dataclass(frozen=True, eq=False)
class Only:
    """When a setting applies: `Annotated[int, About("..."), Only("with recurrent=True", lambda ppo: ppo.recurrent)]`.

    A setting that is changed from its default where it does not apply is refused.
    """

    when: str
    holds: Callable[[Any], object]


@dataclasses.dataclass(frozen=True)
class Setting:
    """One field of a settings class."""

    name: str
    type: Any
    default: Any
    about: About
    only: tuple[Only, ...] = ()

    def convert(self, value: Any, *, recorded: bool = False) -> Any:
        """`value` as this setting's type, whether it came as Python, as TOML or as the text of a flag.

        A part that was `recorded` is made as `applicable` makes it.
        """
        if self.about.parts is not None:
            return _convert_part(self, value, recorded=recorded)
        try:
            return convert(value, self.type, self.about)
        except MismatchError as wanted:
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
            settings = super().__call__(**convert_all(cls, given))
            for name, only in _changed_in_vain(settings).items():
                raise SettingError(
                    f"{name} does nothing here: in {cls.__name__} it applies only {only.when}. Leave it out.", name
                )
            return settings


class Settings(eqx.Module, metaclass=_ConvertingMeta):
    """A frozen object whose fields are checked and converted when it is made."""

    lacks: ClassVar[Mapping[str, str]] = {}
    """Settings that one might expect of it, each with why there is none and what to do instead."""

    def __init_subclass__(cls, including: type | None = None, **options: Any) -> None:
        """`including` is a dataclass whose annotated fields become settings here, to hand on with `part_from`."""
        super().__init_subclass__(**options)
        # Settings are given by name, so one that is required may follow those that have defaults.
        cls.__annotations__ = {"_": dataclasses.KW_ONLY, **inspect.get_annotations(cls)}
        for field in dataclasses.fields(including) if including else ():
            if typing.get_origin(field.type) is Annotated and field.name not in cls.__annotations__:
                cls.__annotations__[field.name] = field.type
                setattr(cls, field.name, copy.copy(field))

    def __hash__(self) -> int:
        values = values_of(self).values()
        return hash(tuple(frozenset(value) if isinstance(value, dict) else value for value in values))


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
            hint, notes = _unwrapped(hints[field.name])
            about = next((note for note in reversed(notes) if isinstance(note, About)), About())
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            only = tuple(note for note in notes if isinstance(note, Only))
            found[field.name] = Setting(field.name, hint, default, about, only)
    return found


def convert_all(cls: type, given: Mapping[str, Any], *, recorded: bool = False) -> dict[str, Any]:
    """The arguments for `cls`, checked and converted."""
    known = settings_of(cls)
    for name in given:
        if name not in known:
            advice = getattr(cls, "lacks", {}).get(name) or (nearest(name, known) if known else "It takes none.")
            raise SettingError(f"{cls.__name__} has no setting {name!r}. {advice}", name)
    for name, setting in known.items():
        if name not in given and setting.default is dataclasses.MISSING:
            raise SettingError(f"{cls.__name__} needs the setting {name}. {setting.about.help}".strip(), name)
    return {name: known[name].convert(value, recorded=recorded) for name, value in given.items()}


def describe(settings: Any) -> dict[str, Any]:
    """Every setting as plain data. A part becomes a table with a `name`; the user's code becomes a reference."""
    described: dict[str, Any] = {}
    for name, setting in settings_of(type(settings)).items():
        value = getattr(settings, name)
        if setting.about.parts is not None and value is not None:
            shipped = {part: label for label, part in setting.about.parts.items()}
            label = shipped.get(type(value)) or own_code.reference_to(value)
            described[name] = {"name": label, **describe(value)}
        else:
            described[name] = own_code.name_of(value) if setting.about.code and _is_code(value) else plain(value)
    return described


def changed(settings: Part, **changes: Any) -> Part:
    """A copy with other values, which are checked."""
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]


def idle(settings: Any) -> dict[str, Only]:
    """The settings that do not apply, given the others; and for each, the first condition that fails."""
    known = reversed(settings_of(type(settings)).items())
    return {name: only for name, each in known for only in reversed(each.only) if not only.holds(settings)}


def applicable(cls: type[Part], /, **given: Any) -> Part:
    """Settings from those of the `given` values that apply. This suits a run's record, which lists every setting."""
    settings = super(_ConvertingMeta, cls).__call__(**convert_all(cls, given, recorded=True))  # type: ignore[misc]
    vain = _changed_in_vain(settings)
    return applicable(cls, **{name: given[name] for name in given if name not in vain}) if vain else settings


def values_of(settings: Any) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in settings_of(type(settings))}


def part_from(settings: Any, cls: type[Part], **given: Any) -> Part:
    """An object whose fields, but for those `given`, are any settings of the same names."""
    names = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    values = {name: value for name, value in values_of(settings).items() if name in names} | given
    return applicable(cls, **values) if issubclass(cls, Settings) else cls(**values)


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


def _unwrapped(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """A type without its annotations; and those, which may be inside a union, from the innermost outwards."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        bare, inner = _unwrapped(arguments[0])
        return bare, inner + arguments[1:]
    if origin in (typing.Union, types.UnionType):
        options, notes = zip(*map(_unwrapped, arguments), strict=True)
        return typing.Union[options], sum(notes, ())  # noqa: UP007 (built at run time)
    return hint, ()


def _changed_in_vain(settings: Any) -> dict[str, Only]:
    known, values = settings_of(type(settings)), values_of(settings)
    return {name: only for name, only in idle(settings).items() if not _is_default(values[name], known[name])}


def _is_code(value: Any) -> bool:
    return callable(value) or hasattr(value, "update")  # An Optax optimiser is a tuple of functions.


def _is_default(value: Any, setting: Setting) -> bool:
    return value is setting.default or (setting.default is not None and bool(value == setting.default))


def _shown(value: Any) -> str:
    text = f"the function {value.__name__}" if isinstance(value, types.FunctionType) else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _advice(name: str, value: Any) -> str:
    if callable(value) and name.endswith("learning_rate"):
        return 'To make this rate fall, give a number and set schedule="linear" or "cosine".'
    if isinstance(value, str) and re.fullmatch(r"[-+\d.]*\d,\d[\d,.]*|\d+\.\d{3}(\.\d{3})*", value.strip()):
        return "Write a number with a decimal point and no thousands separators, as in 0.5 or 100000."
    return ""


def _convert_part(setting: Setting, value: Any, *, recorded: bool) -> Any:
    assert setting.about.parts is not None
    if types.NoneType in setting.options and is_none(value):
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
            is_lenient = recorded and issubclass(cls, Settings)
            value = applicable(cls, **given) if is_lenient else cls(**convert_all(cls, given))
        except SettingError as error:
            raise SettingError(f"In {setting.name}: {error}", f"{setting.name}.{error.setting}") from None
    if setting.type is not Any and not isinstance(value, setting.options):
        raise SettingError(
            f"{setting.name} must be one of {', '.join(setting.about.parts)}, or an object with the methods of "
            f"{setting.options[0].__name__}, but it is {_shown(value)}.",
            setting.name,
        )
    return value


def from_arguments(cls: type[Part], given: Mapping[str, Any]) -> Part:
    """Settings from a function's arguments. None stands for the default."""
    return cls(**{name: given[name] for name in settings_of(cls) if given[name] is not None})
