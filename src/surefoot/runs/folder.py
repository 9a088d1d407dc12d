"""A run folder: who may write to it, and what it holds."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np

from surefoot.errors import SurefootError
from surefoot.networks.policy import Policy
from surefoot.runs.files import arrays_of, read_arrays, replace_file, write_arrays, writing
from surefoot.runs.policy_file import BEST, LAST, Location, read_policy, write_policy
from surefoot.runs.recipe import to_toml

CHECKPOINT, CONFIG, METRICS = "checkpoint.safetensors", "config.toml", "metrics.csv"
EVENTS, SNAPSHOTS = "events.out.tfevents.0.surefoot", "snapshots"
_FILES = (LAST, BEST, CONFIG, METRICS, EVENTS, CHECKPOINT)


@dataclasses.dataclass(frozen=True)
class Totals:
    """What the host counts over a whole run."""

    steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    costs: tuple[float, ...] = ()


class RunFolder(contextlib.AbstractContextManager["RunFolder"]):
    """The lock is the operating system's, so it goes when its trainer does, however that ends."""

    def __init__(self, path: Location) -> None:
        self.path = Path(path).expanduser()
        self._lock = filelock.FileLock(self.path / ".lock", timeout=0)

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / CHECKPOINT).exists()

    def claim(self, *, create: bool) -> None:
        """Become the folder's only trainer. Without `create`, a folder that does not exist yet is left so."""
        if self._lock.is_locked or not (create or self.path.exists()):
            return
        try:
            with writing(self.path), contextlib.suppress(filelock.Timeout):
                self.path.mkdir(parents=True, exist_ok=True)
                self._lock.acquire()
        except NotImplementedError:
            raise SurefootError(f"The file system of {self.path} has no locks. Choose another folder.") from None
        if not self._lock.is_locked:
            raise SurefootError(
                f"Another trainer is using {self.path}. Wait for it, stop it, or choose another folder."
            )

    def require_unused(self) -> None:
        if found := [name for name in _FILES if (self.path / name).exists()]:
            raise SurefootError(
                f"{self.path} already holds a run ({found[-1]}). Choose another folder, carry on with resume_if_exists "
                "(--resume-if-exists), or replace it with overwrite (--overwrite)."
            )

    def clear(self) -> None:
        """Remove the files of a run, and nothing else. The checkpoint goes last, so what is left still resumes."""
        with writing(self.path):
            for path in (*self.path.glob(f"{SNAPSHOTS}/policy-*.safetensors"), *(self.path / name for name in _FILES)):
                path.unlink(missing_ok=True)

    def read_checkpoint(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if not self.has_checkpoint:
            raise SurefootError(
                f"There is no run in {self.path}: it has no {CHECKPOINT}. Give a folder that train wrote."
            )
        return read_arrays(self.path / CHECKPOINT, "checkpoint")

    def write_checkpoint(self, header: Mapping[str, Any], totals: Totals, state: Any) -> None:
        whole = {**header, "totals": dataclasses.asdict(totals)}
        write_arrays(self.path / CHECKPOINT, "checkpoint", whole, arrays_of(state))

    def write_config(self, header: Mapping[str, Any]) -> None:
        table = {**header["record"], "start_from": header["start_from"], "versions": header["versions"]}
        replace_file(self.path / CONFIG, to_toml(table).encode(errors="replace"))

    def write_last(self, policy: Policy, steps: int) -> None:
        write_policy(self.path / LAST, policy, steps=steps)

    def write_snapshot(self, policy: Policy, steps: int) -> None:
        with writing(self.path / SNAPSHOTS):
            (self.path / SNAPSHOTS).mkdir(exist_ok=True)
        write_policy(self.path / SNAPSHOTS / f"policy-{steps:012d}.safetensors", policy, steps=steps)

    def offer_best(self, policy: Policy, steps: int, merit: float | None) -> None:
        """Keep a policy that is at least as good as the best so far. One that was not scored gives way to any other."""
        path = self.path / BEST
        try:
            best = read_policy(path)[0].get("merit")
        except SurefootError:
            best = None
        if best is None or (merit is not None and merit >= best):
            write_policy(path, policy, steps=steps, merit=merit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
