"""Errors that a user can mend, and the wording they share."""

import difflib
import importlib
import warnings
from collections.abc import Iterable
from types import ModuleType

from surefoot.withholding import scrubbed


class SurefootError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy, and holds no secret."""

    def __init__(self, message: object) -> None:
        super().__init__(scrubbed(str(message)))


class SettingError(SurefootError):
    """A setting that is unknown or has a bad value. `setting` is its name, dotted for a setting of a part."""

    def __init__(self, message: str, setting: str = "") -> None:
        super().__init__(message)
        self.setting = setting


class SurefootWarning(UserWarning):
    """What Surefoot itself warns of, as opposed to an environment or a library."""


def warn(message: str, stacklevel: int = 1) -> None:
    """Give a `SurefootWarning`. `stacklevel` counts from the caller, as in `warnings.warn`."""
    warnings.warn(message, SurefootWarning, stacklevel=stacklevel + 1)


def nearest(name: str, known: Iterable[str], *, otherwise: str | None = None) -> str:
    """A sentence that offers the closest of `known`. When none is close: `otherwise`, or all of them if few."""
    by_folded = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.lower(), by_folded, n=1, cutoff=0.6):
        return f"Did you mean {by_folded[close[0]]!r}?"
    if otherwise is not None:
        return otherwise
    if 0 < len(by_folded) <= 60:
        return f"Choose from: {', '.join(by_folded.values())}."
    return "`surefoot list` shows what there is."


def missing_extra(what: str, extra: str) -> SurefootError:
    """The error for something that needs an optional dependency."""
    return SurefootError(
        f'{what} needs the {extra!r} extra. Install it with `pip install ".[{extra}]"` in Surefoot\'s source folder.'
    )


def import_extra(module: str, *, extra: str, needed_by: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise missing_extra(needed_by, extra) from None
