"""Reading a saved run's settings from its folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from surefoot import own_code
from surefoot.cli.flags import plain_flags
from surefoot.cli.settings_file import SettingsFile
from surefoot.errors import SurefootError
from surefoot.options import RunOptions
from surefoot.settings import settings_of
from surefoot.storage.folder import RunFolder
from surefoot.storage.outputs import CONFIG, SNAPSHOTS
from surefoot.storage.records import record_of, to_give_again

_NAMES = plain_flags(str | None, env="", eval_env="", cost="")


class Scene(NamedTuple):
    """The environment and the arguments with which a run made it."""

    env: str | None = None
    kwargs: Mapping[str, Any] = {}
    max_steps: int | None = None
    needed: Mapping[str, Any] = {}
    """What `eval` must be given again."""


class SavedRun(NamedTuple):
    """A run's record, and the names of its tables that held objects."""

    record: Mapping[str, Any]
    not_recorded: list[str]

    @classmethod
    def from_checkpoint(cls, folder: str | Path) -> Self:
        header = RunFolder(folder).read_checkpoint()[0]
        return cls(record_of(header), header["not_recorded"])

    @classmethod
    def around(cls, policy: Path) -> Self | None:
        """The run of a folder or of a policy file in it, from its checkpoint or failing that its config.toml."""
        folder = policy if policy.is_dir() else policy.absolute().parent
        if folder.name == SNAPSHOTS:
            folder = folder.parent
        try:
            return cls.from_checkpoint(folder)
        except SurefootError:
            if not (folder / CONFIG).is_file():
                return None
        file, known = SettingsFile(folder / CONFIG), settings_of(RunOptions) | _NAMES
        wanted = (*_NAMES, "env_kwargs", "eval_env_kwargs", "env_python", "eval_max_steps")
        file.values = {name: value for name, value in file.values.items() if name in wanted}
        return cls(file.checked(known), [])

    def scene(self, env: str | None = None) -> Scene:
        """The run's evaluation environment; or, given `env`, how the run made that environment, if it did."""
        record = self.record
        name = record.get("eval_env") or record.get("env")
        tables = ["eval_env_kwargs"] if record.get("eval_env") else ["env_kwargs", "eval_env_kwargs"]
        if env is not None and not own_code.is_same(name, env):
            name, tables = record.get("env"), ["env_kwargs"]
            if not own_code.is_same(name, env):
                return Scene()
        kwargs = {key: value for table in tables for key, value in record.get(table, {}).items()}
        again = to_give_again(kwargs, has_objects=any(table in self.not_recorded for table in tables))
        needed = {"env": own_code.is_reference(name) and name, "env_kwargs": again}
        needed |= {key: record.get(key) for key in ("env_python", "cost")}
        return Scene(name, kwargs, record.get("eval_max_steps"), {key: hint for key, hint in needed.items() if hint})


def with_objects(recorded: Mapping[str, Any], again: Mapping[str, str], typed: Mapping[str, Any]) -> dict[str, Any]:
    """A recorded table, with what the user has typed `again`. An object or a bulky value is named as `file.py:name`."""
    for name in again.keys() - typed.keys():
        raise SurefootError(f"No file holds the environment's argument {name}. Give it again, as {name}={again[name]}.")
    objects = [name for name in again if again[name] != "..." or str(recorded[name]).startswith("<bulky")]
    loaded = {name: own_code.load(typed[name]) for name in objects if own_code.is_reference(typed[name])}
    return {**recorded, **typed, **loaded}
