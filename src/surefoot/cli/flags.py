"""Settings as flags. Each spelling that people type is rewritten as `--flag=value` before argparse sees it."""

import argparse
import dataclasses
import json
import re
import tomllib
import types
import typing
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from surefoot import own_code
from surefoot.conversion import fold
from surefoot.errors import SurefootError, nearest
from surefoot.settings import About, Setting, plain

JSON = {
    "json": Setting("json", bool, False, About("Print one JSON object on standard output, and nothing else there."))
}

_TRUTH_WORDS = ("true", "false", "yes", "no", "on", "off", "1", "0", "none")


class HelpWanted(Exception):
    """Carries a command's help."""


class Flags:
    """The flags of a command. Words that belong to no flag fill `positionals`, which are flags too, in order.

    With `others`, any further words are a list under that name.
    """

    def __init__(
        self, command: str, usage: str, description: str, positionals: Sequence[str] = (), others: str | None = None
    ) -> None:
        self.settings: dict[str, Setting] = {}
        self._command, self._positionals, self._others = f"surefoot {command}", positionals, others
        self._parser = argparse.ArgumentParser(
            self._command,
            usage=f"{self._command} {usage}",
            description=description,
            epilog="Hyphens and underscores are the same in a flag. --no-NAME turns a switch off.",
            add_help=False,
            allow_abbrev=False,
        )

    def add(self, title: str, settings: Mapping[str, Setting], *, prefix: str = "", defaults: bool = True) -> None:
        """Add a group of flags. Without `defaults`, the help leaves them out."""
        group = self._parser.add_argument_group(title)
        for setting in settings.values():
            name = prefix + setting.name
            if fold(name) in map(fold, [*self.settings, "help"]):
                raise SurefootError(f"The setting {name!r} has the name of a flag of {self._command}. Rename it.")
            self.settings[name] = dataclasses.replace(setting, name=name)
            group.add_argument(
                flag(name),
                dest=name,
                action="append" if _kind(setting) == "table" else "store",
                nargs="?" if _kind(setting) == "switch" else None,
                default=argparse.SUPPRESS,
                metavar=_placeholder(setting),
                help=_help(name, setting, default=defaults).replace("%", "%%"),
            )

    def peek(self, words: Sequence[str]) -> dict[str, Any]:
        """The unparsed values that `words` give to the flags added so far."""
        return self._read(words, strict=False)

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """The value of each flag in `words`, checked. Own code is loaded, since the user typed its name."""
        if wants_help(words):
            raise HelpWanted(self._parser.format_help().rstrip())
        found = self._read(words, strict=True).items()
        return {name: text if name == self._others else _value(self.settings[name], text) for name, text in found}

    def _read(self, words: Sequence[str], *, strict: bool) -> dict[str, Any]:
        rewritten, loose = [], deque[str]()
        for name, text in self._pairs(deque(words), strict=strict):
            loose.append(text) if name is None else rewritten.append(f"{flag(name)}={text}")
        found = vars(self._parser.parse_args(rewritten))
        for name in self._positionals:
            if loose and name not in found:
                found[name] = loose.popleft()
        if self._others:
            found[self._others] = list(loose)
        elif loose and strict:
            raise SurefootError(f"No flag takes the word {loose[0]!r}. See `{self._command} --help`.")
        return found

    def _pairs(self, words: deque[str], *, strict: bool) -> Iterator[tuple[str | None, str]]:
        """Each value with its setting's name, or with None if it follows no flag."""
        names = {fold(name): name for name in self.settings}
        switches = {f"no_{key}": name for key, name in names.items() if _kind(self.settings[name]) == "switch"}
        while words:
            word = words.popleft()
            if not _is_flag(word):
                yield None, word
                continue
            spelled, equals, attached = word.partition("=")
            key = fold(spelled.lstrip("-")) if spelled.startswith("--") else ""
            if key in names:
                setting = self.settings[names[key]]
                values = [attached] if equals else _take_values(setting, words)
                if not values and strict:
                    raise SurefootError(f"{spelled} needs a value: {spelled} {_placeholder(setting)}.")
                yield from ((names[key], value) for value in values)
            elif key in switches and not equals:
                yield switches[key], "false"
            elif strict:
                raise self._unknown(spelled)
            elif not equals and word not in ("-h", "--help"):
                _take_while(words, lambda _: True)

    def _unknown(self, spelled: str) -> SurefootError:
        name = fold(spelled.lstrip("-"))
        part = name.partition(".")[0]
        if "." in name and part in self.settings and self.settings[part].about.parts:
            own = [flag(known) for known in self.settings if known.startswith(f"{part}.")]
            advice = nearest(flag(name), own, otherwise="") if own else ""
            advice += f" The chosen {flag(part)} takes: {', '.join(own) or 'no settings'}."
        else:
            advice = nearest(
                flag(name), map(flag, [*self.settings, "help"]), otherwise=f"See `{self._command} --help`."
            )
        return SurefootError(f"There is no flag {spelled}. {advice.strip()}")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def wants_help(words: Sequence[str]) -> bool:
    return "-h" in words or "--help" in words


def wants_json(words: Sequence[str]) -> bool:
    flags = Flags("", "", "")
    flags.add("", JSON)
    return not wants_help(words) and JSON["json"].convert(flags.peek(words).get("json", False))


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
