"""Asking the user to type again the code that a file names, since opening a file never runs any."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from surefoot import own_code
from surefoot.cli.flags import flag
from surefoot.errors import SurefootError


def require(command: Sequence[str], source: object, needed: Mapping[str, Any], typed: Collection[str]) -> None:
    """Refuse to go on until all of `needed` has been typed. The message is `command` with what it lacks."""
    if missing := sorted(needed.keys() - typed):
        raise SurefootError(
            f"{source} names your own {' and '.join(missing)}, and opening a file never runs code that it names. If "
            f"you trust that code, name it yourself:\n  {completed(command, {name: needed[name] for name in missing})}"
        )


def completed(command: Sequence[str], needed: Mapping[str, Any]) -> str:
    """A command for the shell, with a flag for each piece of the user's own code."""
    flags = [word for name in sorted(needed) for word in (flag(name), *_words(needed[name]))]
    return shlex.join(["surefoot", *command, *flags])


def objects_in(kwargs: Mapping[str, Any]) -> dict[str, str]:
    """The entries of a recorded table that stand for objects, given that some do."""
    return {name: value for name, value in kwargs.items() if own_code.is_reference(value)}


def with_objects(recorded: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    """A recorded table that held objects, with those that the user has named again loaded."""
    objects = objects_in(recorded)
    for name in objects.keys() - typed.keys():
        raise SurefootError(
            f"The environment's argument {name} was an object. Give it again, as {name}={objects[name]}."
        )
    loaded = {name: own_code.load(typed[name]) for name in objects if own_code.is_reference(typed[name])}
    return {**recorded, **typed, **loaded}


def is_same(recorded: object, typed: object) -> bool:
    """Whether two names mean one thing. The user's own code may move, so only its last name is compared."""
    if own_code.is_reference(recorded) and own_code.is_reference(typed):
        return str(recorded).rpartition(":")[2] == str(typed).rpartition(":")[2]
    return recorded == typed


def _words(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{name}={item}" for name, item in value.items()] or ["NAME=VALUE"]
    return [str(value)]
