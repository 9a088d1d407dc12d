"""Runs by task, and within a task by method: an algorithm with one choice of settings."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from surefoot.storage.records import has_schedule
from surefoot.tools.report.reading import Logged

_TASK = ("env", "env_kwargs", "cost")
_BOOKKEEPING = (
    *("algorithm", "seed", "workers", "devices", "env_python", "log_info", "versions", "literal"),
    *("eval_every", "eval_episodes", "keep_every", "checkpoint_seconds"),
)
_MOST_IN_A_LABEL = 3


@dataclasses.dataclass(frozen=True)
class Method:
    label: str
    settings: Mapping[str, Any]
    runs: list[Logged]

    @property
    def sound(self) -> list[Logged]:
        return [run for run in self.runs if not run.failure]

    @property
    def is_offline(self) -> bool:
        """Whether it learned from data, and played no episode."""
        return self.settings.get("data", "none") != "none" and not any(
            run.columns["episodes"].any() for run in self.runs
        )

    @property
    def limits(self) -> list[float]:
        limits = self.settings.get("cost_limit", "none")
        return [] if limits == "none" else limits if isinstance(limits, list) else [limits]


@dataclasses.dataclass(frozen=True)
class Task:
    label: str
    methods: list[Method]

    @property
    def differences(self) -> list[str]:
        """The settings that two of its methods both have, with different values."""
        return _differing([method.settings for method in self.methods])


def grouped(runs: Sequence[Logged]) -> list[Task]:
    tasks = []
    for same_task in _by(runs, _task_of):
        own = _task_of(same_task[0])
        details = [f"{name.removeprefix('env_kwargs.')}={shown(own[name])}" for name in own if name != "env"]
        by_algorithm = _by(same_task, lambda run: run.settings["algorithm"])
        methods = [method for same in by_algorithm for method in _methods(same)]
        tasks.append(Task(" ".join(["Logged data" if own["env"] == "none" else str(own["env"]), *details]), methods))
    return tasks


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _methods(runs: list[Logged]) -> Iterable[Method]:
    """Group one algorithm's runs by settings. A label has the settings that differ, or a number if there are many."""
    groups = _by(runs, _method_of)
    settings = [_method_of(group[0]) for group in groups]
    names = dict.fromkeys(name for own in settings for name in own)
    telling = _differing([names | own for own in settings])
    for number, (group, own) in enumerate(zip(groups, settings, strict=True), 1):
        details = [f"{name}={shown(own[name])}" for name in telling if name in own]
        if len(groups) > 1 and not 0 < len(details) <= _MOST_IN_A_LABEL:
            details = [f"({number})"]
        label = " ".join([str(group[0].settings["algorithm"]), *details])
        yield Method(label, own, sorted(group, key=lambda run: run.settings["seed"]))


def _task_of(run: Logged) -> dict[str, Any]:
    entries = (entry for entry in run.settings.items() if entry != ("cost", "none"))
    return {name: value for name, value in entries if _root(name) in _TASK}


def _method_of(run: Logged) -> dict[str, Any]:
    # Without a schedule, the horizon only follows the steps.
    idle = () if has_schedule(run.settings) else ("horizon",)
    return {name: value for name, value in run.settings.items() if _root(name) not in (*_TASK, *_BOOKKEEPING, *idle)}


def _root(name: str) -> str:
    return name.partition(".")[0]


def _by(runs: Iterable[Logged], key: Callable[[Logged], Any]) -> list[list[Logged]]:
    def text(run: Logged) -> str:
        return json.dumps(key(run), sort_keys=True, default=str)

    return [list(same) for _, same in itertools.groupby(sorted(runs, key=text), text)]


def _differing(tables: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for table in tables for name in table)
    return [name for name in names if len({shown(table[name]) for table in tables if name in table}) > 1]
