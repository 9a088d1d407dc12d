"""Reading a saved run's settings from its folder."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from surefoot import own_code
from surefoot.cli import again
from surefoot.cli.settings_file import SettingsFile
from surefoot.errors import SurefootError
from surefoot.options import RunOptions
from surefoot.settings import About, Setting, settings_of
from surefoot.storage.folder import RunFolder
from surefoot.storage.outputs import CONFIG, SNAPSHOTS
from surefoot.storage.records import record_of, to_give_again
from surefoot.training.reopen import needed_again

_NAMES = {name: Setting(name, str | None, None, About()) for name in ("env", "eval_env", "cost")}


@dataclasses.dataclass(frozen=True)
class Scene:
    """The environment and the arguments with which a run made it."""

    env: str | None = None
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    has_objects: bool = False
    """Whether some of `kwargs` are only placeholders for objects."""
    python: str | None = None
    max_steps: int | None = None
    cost: str | None = None

    def needed(self) -> dict[str, Any]:
        """What `eval` must be given again."""
        env = self.env if own_code.is_reference(self.env) else None
        kwargs = to_give_again(self.kwargs, has_objects=self.has_objects)
        own = {"env": env, "env_kwargs": kwargs, "env_python": self.python, "cost": self.cost}
        return {name: value for name, value in own.items() if value}


@dataclasses.dataclass(frozen=True)
class SavedRun:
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

    def needed_to_resume(self) -> dict[str, Any]:
        return needed_again({"record": self.record, "not_recorded": self.not_recorded})

    def scene(self, env: str | None = None) -> Scene:
        """The run's evaluation environment; or, given `env`, how the run made that environment, if it did."""
        record = self.record
        tables = ["eval_env_kwargs"] if record.get("eval_env") else ["env_kwargs", "eval_env_kwargs"]
        for name, sources in (
            (record.get("eval_env") or record.get("env"), tables),
            (record.get("env"), ["env_kwargs"]),
        ):
            if env is None or again.is_same(name, env):
                kwargs = {key: value for source in sources for key, value in record.get(source, {}).items()}
                has_objects = any(source in self.not_recorded for source in sources)
                return Scene(name, kwargs, has_objects, *map(record.get, ("env_python", "eval_max_steps", "cost")))
        return Scene()
