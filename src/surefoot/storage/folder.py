"""A run folder: who may write to it, and what it holds."""

import contextlib
import dataclasses
import errno
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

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
from surefoot.storage.outputs import CHECKPOINT, CONFIG, FAILURE, LAST, RUN_FILES, SCORE, SNAPSHOTS, VERDICT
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


def seed_folder(parent: Path, seed: int | str) -> Path:
    """The run folder of one of several seeds."""
    return parent / f"seed-{seed}"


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

    def open_for_training(self, *, resume: bool, overwrite: bool) -> Saved | None:
        """Claim the folder, and return its checkpoint if `resume` is set and there is one."""
        self.claim(create=False)
        require_writable(self.root)
        if resume and self.has_checkpoint:
            return self.read_checkpoint()
        if not overwrite:
            self.require_unused()
        return None

    def require_unused(self) -> None:
        if found := [path.name for path in self._own_files()]:
            raise SurefootError(
                f"{self.path} already holds a run ({found[-1]}). Choose another folder, carry on with resume_if_exists "
                "(--resume-if-exists), or replace it with overwrite (--overwrite)."
            )

    def make_ready(self, *, overwrite: bool) -> None:
        """Make and claim the folder for a new run."""
        self.claim(create=True)
        if overwrite:
            self.clear()
        else:
            self.require_unused()

    def clear(self) -> None:
        """Remove the files of a run, and nothing else."""
        with writing(self.path):
            for path in self._own_files():
                path.unlink(missing_ok=True)

    def read_checkpoint(self) -> Saved:
        if not self.has_checkpoint:
            if seeds := sorted(self.root.glob(f"{seed_folder(Path(), '*')}/{CHECKPOINT}")):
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
        table = {**record_of(header), "start_from": header["start_from"], "versions": header["versions"]}
        replace_file(self.root / CONFIG, to_toml(table).encode(errors="replace"))

    def write_last(self, policy: Policy, steps: int) -> None:
        write_policy(self.root / LAST, policy, steps=steps)

    def write_verdict(self, verdict: Verdict | None) -> None:
        """Record the verdict on the last policy. None removes a stale one."""
        self._write_or_withdraw(VERDICT, json.dumps(verdict.to_json(), indent=2) if verdict else None)

    def write_score(self, score: Score | None) -> None:
        """Record the evaluation of the last policy. None removes a stale one."""
        self._write_or_withdraw(SCORE, json.dumps(score.to_json(), indent=2) if score else None)

    def write_failure(self, reason: str | None) -> None:
        """Record why training failed. None removes the record."""
        self._write_or_withdraw(FAILURE, reason and f"{reason}\n")

    def write_snapshot(self, policy: Policy, steps: int) -> None:
        with writing(self.path / SNAPSHOTS):
            (self.root / SNAPSHOTS).mkdir(exist_ok=True)
        write_policy(self.root / SNAPSHOTS / f"policy-{steps:012d}.safetensors", policy, steps=steps)

    def write_held(self, name: str, policy: Policy, steps: int, merit: float | None) -> None:
        write_policy(self.root / name, policy, steps=steps, merit=merit)

    def last_notes(self, steps: int) -> dict[str, Any] | None:
        """The last policy's mode, cost limits and verdict, if its file was written at that step."""
        with contextlib.suppress(SurefootError):
            if (header := read_policy(self.root / LAST)[0])["steps"] == steps:
                return notes_in(header)
        return None

    def withdraw(self, name: str) -> None:
        with writing(self.path / name):
            (self.root / name).unlink(missing_ok=True)

    def _own_files(self) -> list[Path]:
        return [path for pattern in RUN_FILES for path in self.root.glob(pattern)]

    def _write_or_withdraw(self, name: str, text: str | None) -> None:
        if text is None:
            self.withdraw(name)
        else:
            replace_file(self.root / name, text.encode(errors="replace"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
