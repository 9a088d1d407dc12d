"""A run folder: who may write to it, and what it holds."""

import contextlib
import dataclasses
import errno
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from surefoot.errors import SurefootError
from surefoot.experience.score import Score
from surefoot.experience.store import trimmed
from surefoot.experience.verdict import Verdict
from surefoot.networks.policy import Policy
from surefoot.paths import Location, located, require_writable
from surefoot.storage.arrays import arrays_of, read_arrays, write_arrays
from surefoot.storage.files import replace_file, writing
from surefoot.storage.outputs import CHECKPOINT, CONFIG, LAST, RUN_FILES, SCORE, SEED_FOLDER, VERDICT
from surefoot.storage.policy_file import notes_in, read_policy, write_policy
from surefoot.storage.records import record_of, to_toml

_LEASE_SECONDS = 10.0

Saved = tuple[dict[str, Any], dict[str, np.ndarray]]
"""The header and arrays of a checkpoint."""


@dataclasses.dataclass(frozen=True)
class Totals:
    """What the host counts over a whole run."""

    steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    costs: tuple[float, ...] = ()
    stopped: bool = False
    """Whether the algorithm asked to stop."""


class RunFolder(contextlib.AbstractContextManager["RunFolder"]):
    """A run folder, locked by the operating system so that the lock is released however its trainer ends. Where the
    file system has no locks, the trainer keeps renewing a lease instead."""

    def __init__(self, path: Location) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise SurefootError(f"A run folder is given by its path, such as 'runs/first', not by {path!r}.")
        self.path = located(path)
        self.root = self.path.absolute()
        """The absolute path, which stays right if a simulator changes the working directory."""
        self.saved_steps: int | None = None
        """The steps of the checkpoint that this trainer last read or wrote."""
        self._lock: filelock.BaseFileLock = filelock.FileLock(self.root / ".lock", timeout=0, fallback_to_soft=False)
        self._lost_leases: list[object] = []

    @property
    def has_checkpoint(self) -> bool:
        return (self.root / CHECKPOINT).exists()

    def claim(self, *, create: bool) -> None:
        """Become the folder's only trainer. Without `create`, a folder that does not exist yet is left so."""
        if self._lock.is_locked or not (create or self.root.exists()):
            return
        if self.root.is_file():
            raise SurefootError(f"{self.path} is a file, and a run needs a folder. Choose another path.")
        with writing(self.path), contextlib.suppress(filelock.Timeout):
            self.root.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                self._lock = filelock.SoftFileLease(
                    self.root / ".lease", lease_duration=_LEASE_SECONDS, on_compromise=self._lost_leases.append
                )
                self._lock.acquire(timeout=1.5 * _LEASE_SECONDS)
        if not self._lock.is_locked:
            raise SurefootError(
                f"Another trainer is using {self.path}. Wait for it, stop it, or choose another folder."
            )

    def open_for_training(self, *, resume: bool, overwrite: bool) -> None:
        """Claim the folder. A run that it holds already must be one to resume or to overwrite."""
        self.claim(create=False)
        require_writable(self.root)
        if not (overwrite or (resume and self.has_checkpoint)):
            self.require_unused()

    def require_unused(self) -> None:
        if found := [path.name for path in self._own_files()]:
            raise SurefootError(
                f"{self.path} already holds a run ({found[-1]}). Choose another folder, carry on with resume_if_exists "
                "(--resume-if-exists), or replace it with overwrite (--overwrite)."
            )

    def make_ready(self, *, overwrite: bool) -> None:
        """Make and claim the folder for a new run. Overwriting removes the files of a run, and nothing else."""
        self.claim(create=True)
        if not overwrite:
            self.require_unused()
        with writing(self.path):
            for path in self._own_files():
                path.unlink(missing_ok=True)

    def read_checkpoint(self) -> Saved:
        if not self.has_checkpoint:
            if seeds := sorted(self.root.glob(f"{SEED_FOLDER}*/{CHECKPOINT}")):
                raise SurefootError(
                    f"{self.path} holds a run for each of several seeds. Name one, such as "
                    f"{self.path / seeds[0].parent.name}; or to carry on with all, repeat the command that began them "
                    "with resume_if_exists (--resume-if-exists)."
                )
            raise SurefootError(
                f"There is no run in {self.path}: it has no {CHECKPOINT}. Give a folder that train wrote."
            )
        header, arrays = read_arrays(self.root / CHECKPOINT, "checkpoint")
        self.saved_steps = header["totals"]["steps"]
        return header, arrays

    def write_checkpoint(self, header: Mapping[str, Any], totals: Totals, state: Any) -> None:
        if self._lost_leases:
            raise SurefootError(
                f"Another trainer took {self.path} over while this one was stalled. Let that one go on."
            )
        whole = {**header, "totals": dataclasses.asdict(totals)}
        write_arrays(self.root / CHECKPOINT, "checkpoint", whole, arrays_of(trimmed(state)))
        self.saved_steps = totals.steps

    def write_config(self, header: Mapping[str, Any]) -> None:
        table = {
            **record_of(header),
            "start_from": header["start_from"],
            "data": header["data"],
            "versions": header["versions"],
        }
        of_logs = () if header["data"] else ("data", "columns")  # `graph train` has its own of both.
        self.write_text(CONFIG, to_toml({name: value for name, value in table.items() if name not in of_logs}))

    def write_policy(self, name: str, policy: Policy, steps: int, **notes: Any) -> None:
        with writing(self.path / name):
            (self.root / name).parent.mkdir(exist_ok=True)
        write_policy(self.root / name, policy, steps=steps, **notes)

    def write_result(self, verdict: Verdict | None, score: Score | None) -> None:
        """Record the verdict on the last policy, and its evaluation. None removes a stale one."""
        for name, result in ((VERDICT, verdict), (SCORE, score)):
            self.write_text(name, json.dumps(result.to_json(), indent=2) if result else None)

    def write_text(self, name: str, text: str | None) -> None:
        """Replace a file, or with None remove it."""
        if text is None:
            with writing(self.path / name):
                (self.root / name).unlink(missing_ok=True)
        else:
            replace_file(self.root / name, text.encode(errors="replace"))

    def last_notes(self, steps: int) -> dict[str, Any] | None:
        """The last policy's mode, cost limits and verdict, if its file was written at that step."""
        with contextlib.suppress(SurefootError):
            if (header := read_policy(self.root / LAST)[0])["steps"] == steps:
                return notes_in(header)
        return None

    def _own_files(self) -> list[Path]:
        return [path for pattern in RUN_FILES for path in self.root.glob(pattern)]

    def __exit__(self, *_: object) -> None:
        self._lock.release()
