"""Settings as flags. They are read here, to take every spelling that people type; argparse only formats the help."""

import argparse
import dataclasses
import json
import re
import tomllib
import types
import typing
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from surefoot import own_code
from surefoot.conversion import fold
from surefoot.errors import SurefootError, nearest
from surefoot.settings import About, Setting, plain, settings_of

_JSON = Setting("json", bool, False, About("Print one JSON object on standard output, and nothing else there."))
_TRUTH_WORDS = ("true", "false", "yes", "no", "on", "off", "1", "0", "none")

Table = Mapping[str, Setting]


class HelpWanted(Exception):
    """Carries a command's help."""


class Flags:
    """The flags of a command, beginning with its `own` and --json.

    Words that belong to no flag fill `positionals`, which are flags too, in order. With `others`, any further words are
    a list under that name.
    """

    def __init__(
        self, command: str, usage: str, about: str, own: Table, positionals: Sequence[str] = (), others: str = ""
    ) -> None:
        self.settings: dict[str, Setting] = {}
        self.lacks: Mapping[str, str] = {}
        """The advice for flags that one might expect, as in `Settings.lacks`."""
        self._command, self._positionals, self._others = f"surefoot {command}", positionals, others
        self._parser = argparse.ArgumentParser(
            self._command,
            usage=f"{self._command} {usage}",
            description=about,
            epilog="Hyphens and underscores are the same in a flag. --no-NAME turns a switch off.",
            add_help=False,
        )
        self.add("the command", {**own, "json": _JSON}, defaults=False)

    def add(self, title: str, settings: Table, *, prefix: str = "", defaults: bool = True) -> None:
        """Add a group of flags. Without `defaults`, the help leaves them out."""
        group = self._parser.add_argument_group(title)
        for setting in settings.values():
            name = prefix + setting.name
            if fold(name) in map(fold, [*self.settings, "help"]):
                raise SurefootError(f"The setting {name!r} has the name of a flag of {self._command}. Rename it.")
            self.settings[name] = dataclasses.replace(setting, name=name)
            text, count = _help(name, setting, default=defaults), "?" if _kind(setting) == "switch" else None
            group.add_argument(flag(name), nargs=count, metavar=_placeholder(setting), help=text.replace("%", "%%"))

    def peek(self, words: Sequence[str]) -> dict[str, Any]:
        """The unparsed values that `words` give to the flags added so far."""
        return self._read(deque(words), strict=False)

    def parse(self, words: Sequence[str], *, missing: str = "") -> dict[str, Any]:
        """The value of each flag but --json, checked. Own code is loaded, since the user typed its name.

        With a `missing` message, the positionals are required.
        """
        if wants_help(words):
            raise HelpWanted(self._parser.format_help().rstrip())
        found = self._read(deque(words), strict=True)
        if missing and not found.keys() >= set(self._positionals):
            raise SurefootError(missing)
        found.pop("json", None)
        others = {self._others: found.pop(self._others)} if self._others else {}
        return {name: _value(self.settings[name], text) for name, text in found.items()} | others

    def _read(self, words: deque[str], *, strict: bool) -> dict[str, Any]:
        """The last text that each flag was given; or for a table, all of them."""
        known = {fold(name): setting for name, setting in self.settings.items()}
        switches = {f"no_{key}": setting.name for key, setting in known.items() if _kind(setting) == "switch"}
        found, loose = dict[str, Any](), deque[str]()
        while words:
            word = words.popleft()
            spelled, equals, attached = word.partition("=")
            key = fold(spelled.lstrip("-")) if spelled.startswith("--") else ""
            if not _is_flag(word):
                loose.append(word)
            elif setting := known.get(key):
                if values := [attached] if equals else _take_values(setting, words):
                    is_table = _kind(setting) == "table"
                    found[setting.name] = found.get(setting.name, []) + values if is_table else values[0]
                elif strict:
                    raise SurefootError(f"{spelled} needs a value: {spelled} {_placeholder(setting)}.")
            elif key in switches and not equals:
                found[switches[key]] = "false"
            elif strict:
                raise self._unknown(spelled)
            elif not equals and word not in ("-h", "--help"):
                _take_while(words, lambda _: True)
        for name in self._positionals:
            if loose and name not in found:
                found[name] = loose.popleft()
        if self._others:
            found[self._others] = list(loose)
        elif loose and strict:
            raise SurefootError(f"No flag takes the word {loose[0]!r}. See `{self._command} --help`.")
        return found

    def _unknown(self, spelled: str) -> SurefootError:
        name = fold(spelled.lstrip("-"))
        part = name.partition(".")[0]
        if "." in name and part in self.settings and self.settings[part].about.parts:
            own = [flag(known) for known in self.settings if known.startswith(f"{part}.")]
            advice = nearest(flag(name), own, otherwise="") if own else ""
            advice += f" The chosen {flag(part)} takes: {', '.join(own) or 'no settings'}."
        elif name in self.lacks:
            advice = self.lacks[name]
        else:
            every = map(flag, [*self.settings, "help"])
            advice = nearest(flag(name), every, otherwise=f"See `{self._command} --help`.")
        return SurefootError(f"There is no flag {spelled}. {advice.strip()}")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def plain_flags(kind: Any, /, **helps: str) -> dict[str, Setting]:
    """Flags of one type that have only a help text, by name."""
    return {name: Setting(name, kind, None, About(text)) for name, text in helps.items()}


def settings_in(typed: Mapping[str, Any], cls: type) -> dict[str, Any]:
    """Those of the typed values that are settings of `cls`."""
    return {name: value for name, value in typed.items() if name in settings_of(cls)}


def wants_help(words: Sequence[str]) -> bool:
    return "-h" in words or "--help" in words


def wants_json(words: Sequence[str]) -> bool:
    return not wants_help(words) and _JSON.convert(Flags("", "", "", {}).peek(words).get("json", False))


def typed_value(text: str) -> Any:
    """`text` as TOML reads it, with true, false and none in any case. What is not TOML is text."""
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    if re.fullmatch(r"[-+]?(\.\d+|\d+\.)([eE][-+]?\d+)?", text):
        return float(text)
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        return text
    # A date is more likely meant as text, no record can hold one, and `1#2` is not 1 with a comment.
    is_data = isinstance(value, str | list | dict) or (isinstance(value, int | float) and "#" not in text)
    return value if is_data else text


def as_typed(value: Any) -> str:
    """The inverse of `typed_value`."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(key)} = {json.dumps(item)}' for key, item in value.items())}}}"
    if value is None or isinstance(value, float):
        return str(value).lower()
    return json.dumps(value, ensure_ascii=False)


def _kind(setting: Setting) -> Literal["switch", "list", "table", "one"]:
    options = {typing.get_origin(option) or option for option in setting.options} - {types.NoneType}
    if options == {bool}:
        return "switch"
    if options & {dict, Mapping}:
        return "table"
    return "list" if options & {tuple, list, Sequence} else "one"


def _is_flag(word: str) -> bool:
    return word.startswith("--") or re.match(r"-(?!inf)[A-Za-z]", word) is not None


def _take_while(words: deque[str], wanted: Callable[[str], bool], most: int | None = None) -> list[str]:
    taken: list[str] = []
    while words and len(taken) != most and not _is_flag(words[0]) and wanted(words[0]):
        taken.append(words.popleft())
    return taken


def _take_values(setting: Setting, words: deque[str]) -> list[str]:
    match _kind(setting):
        case "switch":
            return _take_while(words, lambda word: word.lower() in _TRUTH_WORDS, 1) or ["true"]
        case "table":
            return _take_while(words, lambda word: "=" in word)
        case "list":
            # A list of numbers ends at a name, so that ENV may follow it.
            items, is_text = _take_while(words, lambda _: True, 1), _item_type(setting) not in (int, float)
            items += _take_while(words, lambda word: is_text or re.match(r"[-+,\[\]\d]|\.\d|inf$", word) is not None)
            return [", ".join(items)] if items else []
    return _take_while(words, lambda _: True, 1)


def _value(setting: Setting, text: Any) -> Any:
    if setting.about.code or setting.about.parts is not None:
        named = own_code.load(text) if own_code.is_reference(text) else text
        return setting.convert(named) if setting.about.code else named  # A part is built later, with its settings.
    if _kind(setting) == "table":
        return setting.convert(dict(_entry(setting, pair) for pair in text))
    return setting.convert(typed_value(text) if setting.type is Any else text)


def _entry(setting: Setting, pair: str) -> tuple[str, Any]:
    name, equals, text = pair.partition("=")
    if not (name.strip() and equals):
        raise SurefootError(f"{flag(setting.name)} takes NAME=VALUE, as in g=9.8, but was given {pair!r}.")
    if re.fullmatch(r"[-+\d.]+(,[-+\d.]+)+|[^\[{\"']*,\s*\w+=.*", text):
        raise SurefootError(
            f"The comma in {pair!r} could mean several things. Put spaces between entries, write a number as 0.5 and a "
            f"list as [0,5], or quote text: '{name}=\"{text}\"'."
        )
    return name.strip(), typed_value(text)


def _item_type(setting: Setting) -> Any:
    first = setting.options[0]
    return (typing.get_args(first) or (first,))[0]


def _placeholder(setting: Setting) -> str:
    if setting.about.code and setting.type is Any:
        return "FILE.py:NAME"
    if setting.about.parts is not None or typing.get_origin(setting.options[0]) is Literal:
        return "NAME"
    item = {int: "N", float: "X"}.get(_item_type(setting), "TEXT")
    return {"switch": "true|false", "table": "NAME=VALUE ...", "list": f"{item} ...", "one": item}[_kind(setting)]


def _help(name: str, setting: Setting, *, default: bool) -> str:
    sentences = [setting.about.help]
    choices = [item for kind in setting.options if typing.get_origin(kind) is Literal for item in typing.get_args(kind)]
    if choices := [*choices, *(setting.about.parts or ())]:
        sentences.append(f"One of: {', '.join(map(str, choices))}.")
    if setting.only:
        sentences.append(f"Only {', and '.join(only.when for only in setting.only)}.")
    if setting.about.parts:
        sentences.append(f"`{flag(name)} NAME --help` shows its settings.")
    if default:
        sentences.append("(required)" if setting.default is dataclasses.MISSING else f"(default: {_default(setting)})")
    return " ".join(filter(None, sentences))


def _default(setting: Setting) -> str:
    labels = {cls: label for label, cls in (setting.about.parts or {}).items()}
    value = labels.get(type(setting.default)) or plain(setting.default)
    if isinstance(value, list | dict):
        return " ".join(map(str, value)) or "empty"
    return str(value).lower() if isinstance(value, bool | None) else str(value)
