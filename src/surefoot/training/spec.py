"""The run spec, checked against its environments and its checkpoint before anything is written."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.sources import Source
from surefoot.errors import SettingError, SurefootError
from surefoot.experience.logs.reading import name_of as data_name
from surefoot.machine import usable_cores
from surefoot.networks.policy import Policy
from surefoot.options import RunOptions
from surefoot.settings import applicable, changed, describe, idle, is_data, plain, values_of
from surefoot.storage.folder import RunFolder, Saved
from surefoot.storage.migrations import with_former_defaults
from surefoot.storage.policy_file import contents_of
from surefoot.storage.records import KWARGS, differences, places_of, versions
from surefoot.training.environments import Environments, found_for, measured
from surefoot.withholding import withheld

IN_MEMORY = "a policy in memory"
"""What a run records as `start_from`, where that had no path."""

_FREE_TO_CHANGE = {
    *("steps", "horizon", "workers", "devices", "env_python", "checkpoint_seconds", "keep_every"),
    *("eval_every", "eval_episodes", "eval_max_steps"),
}


@dataclasses.dataclass(frozen=True)
class RunSpec:
    """One seed's run as the user asked for it, with its folder and any checkpoint that it resumes from."""

    algorithm: Algorithm
    env: Any
    options: RunOptions
    eval_env: Any = None
    start_from: Any = None
    data: Any = None
    out: Path | None = None
    resume_if_exists: bool = False
    overwrite: bool = False
    folder: RunFolder | None = None
    saved: Saved | None = None
    seeds: int = 1
    """How many seeds were asked for together."""
    found: Environments | None = None
    """The resolved environments. None until `settled` is called."""

    @contextlib.contextmanager
    def opened(self, *, claim: bool = True) -> Iterator["RunSpec"]:
        """This spec with its folder, and the checkpoint there if it is to resume. To write there, `claim` it."""
        with contextlib.nullcontext() if self.out is None else RunFolder(self.out) as folder:
            if folder and claim:
                folder.open_for_training(resume=self.resume_if_exists, overwrite=self.overwrite)
            saved = folder.read_checkpoint() if folder and self.resume_if_exists and folder.has_checkpoint else None
            yield dataclasses.replace(self, folder=folder, saved=saved)

    def settled(self, *, like: "RunSpec | None" = None, parts: int = 1) -> "RunSpec":
        """This spec with its environments resolved and its defaults filled in.

        `like` is another seed's spec, whose environments it shares. They will be split into `parts` equal shares.
        """
        found = like.environments if like else found_for(self)
        source = measured(found, self)
        run = dataclasses.replace(
            _with_defaults(_keeping_critic(self), source, parts), found=found._replace(source=source)
        )
        if self.saved:
            _require_same_settings(run, self.saved[0]["record"])
        return run

    @property
    def environments(self) -> Environments:
        assert self.found is not None
        return self.found

    @functools.cached_property
    def imitates(self) -> bool:
        """Whether `start_from` is a controller. A policy from an offline method is one, to any other method."""
        start = self.start_from
        if start is None or self.saved:
            return False
        if own_code.names_code(start) or not isinstance(start, Policy | str | os.PathLike):
            return True
        return bool(contents_of(start)[0].get("offline")) and not self.algorithm.offline

    @functools.cached_property
    def header(self) -> dict[str, Any]:
        """The header of its checkpoints. Its record has every setting as plain data, under a settings file's names."""
        found, start = self.environments, self.start_from
        tables = withheld({name: getattr(self.options, name) for name in KWARGS})  # First, so no array becomes a list.
        names = {"algorithm": registry.name_of(self.algorithm), "env": found.name, "eval_env": found.eval_name}
        arguments = tables | withheld({"simulator_kwargs": getattr(self.algorithm, "simulator_kwargs", {})})
        start_name = IN_MEMORY if isinstance(start, Policy) else plain(start)
        given = self.saved[0] if self.saved else {"start_from": start_name, "data": data_name(self.data)}
        return {
            "record": withheld({**names, **describe(changed(self.options, **tables)), **describe(self.algorithm)}),
            "not_recorded": [name for name, table in tables.items() if not is_data(table)],
            # A record makes tuples lists, which compare differently.
            "tuples": list(places_of(arguments, [], lambda value: isinstance(value, tuple))),
            "start_from": given["start_from"],
            "data": given["data"],
            "versions": versions(),
            "measured": found.measured,
        }


def _keeping_critic(run: RunSpec) -> RunSpec:
    """Left open, whether the encoder is shared follows `start_from`, so that its critic can be carried over."""
    if run.start_from is None or run.imitates or getattr(run.algorithm, "share_encoder", False) is not None:
        return run
    # A resumed run has made its choice, and the file may be gone.
    details = run.saved[0]["record"] if run.saved else contents_of(run.start_from)[0]
    values = values_of(run.algorithm) | {
        "share_encoder": details.get("share_encoder") if details.get("critic") else None
    }
    return dataclasses.replace(run, algorithm=applicable(type(run.algorithm), **values))


def _with_defaults(run: RunSpec, source: Source, parts: int) -> RunSpec:
    """Fill in the number of environments, the horizon, the steps and the replay's size. A saved run keeps its own."""
    saved = run.saved[0] if run.saved else None
    options, before = run.options, saved["record"] if saved else {}
    count = options.num_envs or before.get("num_envs") or source.fixed_size
    count = count or parts * math.ceil(run.algorithm.default_num_envs(source.spec) / parts)
    if count % parts:
        uneven = f"{count} environments cannot be dealt out evenly to {parts} devices or collectors."
        raise SettingError(f"{uneven} Make num_envs a multiple of their number.", "num_envs")
    chosen: dict[str, Any] = {"num_envs": count, "horizon": options.horizon or before.get("horizon") or options.steps}
    if run.env is None and run.eval_env is None:
        chosen["eval_episodes"] = 0
    if saved:
        # A run cannot be shortened to less than it has done, so its record goes on saying how it got there.
        chosen["steps"] = max(options.steps, min(before["steps"], saved["totals"]["steps"]))
        run = dataclasses.replace(run, algorithm=with_former_defaults(run.algorithm, before))
    run = dataclasses.replace(run, algorithm=run.algorithm.with_defaults_for(source.spec))
    if (driver := run.algorithm.replay_driver) and driver.algorithm.replay_size is None:
        at_once = run.seeds if run.algorithm.stays_compiled(source) else min(run.seeds, usable_cores())
        size = before.get("replay_size") or driver.replay_size(source.spec, at_once)
        run = dataclasses.replace(run, algorithm=changed(run.algorithm, replay_size=size))
    return dataclasses.replace(run, options=dataclasses.replace(options, **chosen))


def _require_same_settings(run: RunSpec, before: Mapping[str, Any]) -> None:
    free = _FREE_TO_CHANGE | idle(run.algorithm).keys()
    fixed = {name: value for name, value in withheld(before).items() if name not in free}
    if changed := list(differences(fixed, run.header["record"])):
        raise SurefootError(
            f"The run in {run.out} has other settings: {'; '.join(changed[:5])}. Resume it as it was, or train in "
            "another folder with start_from to keep its weights."
        )
