"""Asking the user to type again what a file withholds, and the code that it names: opening one never runs any."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from surefoot import own_code
from surefoot.errors import SurefootError
from surefoot.storage.records import to_give_again
from surefoot.training.reopen import command_line, why_needed


def require(command: Sequence[str], source: object, needed: Mapping[str, Any], typed: Collection[str]) -> None:
    """Raise unless all of `needed` has been typed. The message shows `command` with the missing flags."""
    if missing := sorted(needed.keys() - typed):
        lacking = {name: needed[name] for name in missing}
        why = why_needed(lacking)
        remedy = "If you trust that code, name it yourself" if why.startswith("your own") else "Give it again"
        raise SurefootError(f"{source} names {why}. {remedy}:\n  {command_line(command, lacking)}")


def with_objects(recorded: Mapping[str, Any], typed: Mapping[str, Any], *, has_objects: bool) -> dict[str, Any]:
    """A recorded table, with what the user has typed again. An object or a bulky value is named as `file.py:name`."""
    again = to_give_again(recorded, has_objects=has_objects)
    for name in again.keys() - typed.keys():
        raise SurefootError(f"No file holds the environment's argument {name}. Give it again, as {name}={again[name]}.")
    is_object = {name: again[name] != "..." or str(recorded[name]).startswith("<bulky") for name in again}
    loaded = {
        name: own_code.load(typed[name]) for name in again if is_object[name] and own_code.is_reference(typed[name])
    }
    return {**recorded, **typed, **loaded}


def is_same(recorded: object, typed: object) -> bool:
    """Whether two names mean one thing. The user's own code may move, so only its last name is compared."""
    if own_code.is_reference(recorded) and own_code.is_reference(typed):
        return own_code.last_name(recorded) == own_code.last_name(typed)
    return recorded == typed
