"""A settings file: its values under the names of the settings, and the line that each came from."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from surefoot.cli import toml_text
from surefoot.conversion import fold
from surefoot.errors import SettingError, SurefootError, nearest
from surefoot.paths import located
from surefoot.settings import Setting
from surefoot.storage.outputs import CONFIG
from surefoot.storage.records import LITERAL, restored

SHIPPED = {path.stem: path for path in sorted((Path(__file__).parents[1] / "configs").glob("*.toml"))}


class SettingsFile:
    """`values` has folded keys, but a table such as `env_kwargs` keeps the spelling of its own. A run folder stands
    for its config.toml, a name that is no file for the built-in settings of that name, and None for an empty file."""

    def __init__(self, path: str | Path | None) -> None:
        self.path = None if path is None else located(path)
        if self.path and not self.path.exists():
            self.path = _shipped(self.path)
        if self.path and self.path.is_dir():
            self.path /= CONFIG
        self._text, table = ("", {}) if self.path is None else toml_text.read(self.path)
        self._keys: dict[str, toml_text.Keys] = {}
        self.values: dict[str, Any] = {}
        literal = table.pop(LITERAL, {})
        kinds = "tuples", "texts"
        places: list[Any] = [literal.get(kind, []) for kind in kinds] if isinstance(literal, dict) else [None]
        if not all(isinstance(each, list) for each in places) or literal.keys() - kinds:
            advice = "Move any setting above the first [table]."
            raise self._error((LITERAL,), f"[{LITERAL}] holds only the lists tuples and texts. {advice}")
        for key, value in table.items():
            self._put(fold(key), (key,), restored(value, [key], *places) if isinstance(value, dict) else value)
        self._versions = self.values.pop("versions", None)

    @property
    def is_record(self) -> bool:
        """Whether a run or `tune` wrote it."""
        return self._versions is not None or (self.path is not None and self.path.name == "best.toml")

    def open_part(self, name: str) -> None:
        """Turn a part's table into `name`, which says which part it is, and `name.setting` for the rest."""
        if isinstance(self.values.get(name), dict):
            table, keys = self.values.pop(name), self._keys[name]
            for key, value in table.items():
                self._put(name if fold(key) == "name" else f"{name}.{fold(key)}", (*keys, key), value)

    def checked(self, known: Mapping[str, Setting]) -> dict[str, Any]:
        """The values, each converted by its setting. A part stays a name."""
        names = {fold(name): name for name in known}
        for key in self._versions if isinstance(self._versions, dict) else ():
            if fold(key) in names:
                raise self._misplaced((*self._keys["versions"], key))
        found = {}
        for name, value in self.values.items():
            if name not in names:
                if name.partition(".")[2] in names:
                    raise self._misplaced(self._keys[name])
                advice = nearest(name, known, otherwise="`surefoot train ALGO --help` lists them.")
                raise self._error(self._keys[name], f"There is no setting {'.'.join(self._keys[name])!r}. {advice}")
            setting = known[names[name]]
            with self.blamed_for(name):
                found[names[name]] = value if setting.about.parts else self._converted(name, setting)
        return found

    def suggest(self, name: str) -> None:
        """Refuse a key that looks like a misspelling of `name`, which the file lacks."""
        for key in difflib.get_close_matches(name, self.values, n=1):
            raise self._error(self._keys[key], f"There is no setting {self._keys[key][-1]!r}. Did you mean {name!r}?")

    @contextlib.contextmanager
    def blamed_for(self, name: str | None = None) -> Iterator[None]:
        """Add its line to an error about `name`, or about whichever setting the error names, if the file set it."""
        try:
            yield
        except SurefootError as error:
            name = name or getattr(error, "setting", None)
            if name not in self.values:
                raise
            raise self._error(self._keys[name], str(error)) from None

    def _converted(self, name: str, setting: Setting) -> Any:
        value = setting.convert(self.values[name])
        if isinstance(value, int) and isinstance(self.values[name], float):
            # Only the text can tell 100.0 from 100.000, which may mean a hundred thousand.
            return setting.convert(toml_text.as_typed(self._text, self._keys[name]))
        return value

    def _put(self, name: str, keys: toml_text.Keys, value: Any) -> None:
        if name in self.values:
            first = self._keys[name]
            where = f"{first[-1]!r} on line {toml_text.line_of(self._text, first)}"
            raise self._error(keys, f"{keys[-1]!r} is the same setting as {where}. Keep one of them.")
        self.values[name], self._keys[name] = value, keys

    def _error(self, keys: toml_text.Keys, message: str) -> SurefootError:
        return SettingError(f"{self.path}, line {toml_text.line_of(self._text, keys)}: {message}")

    def _misplaced(self, keys: toml_text.Keys) -> SurefootError:
        advice = "Move it above the first [table]."
        return self._error(keys, f"{keys[-1]!r} is under [{keys[0]}], where it means nothing. {advice}")


def _shipped(missing: Path) -> Path:
    """The built-in settings file with a bare name. Any other path is left to be reported as missing."""
    if missing.suffix or missing.parent != Path():
        return missing
    for name, path in SHIPPED.items():
        if fold(name) == fold(missing.name):
            return path
    advice = nearest(missing.name, SHIPPED)
    raise SurefootError(f"There is no file {missing}, and no settings ship by that name. {advice}")
