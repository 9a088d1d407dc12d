"""Everything that defines a run, and how it is recorded."""

import dataclasses
import functools
import importlib.metadata
import platform
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import tomlkit

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.algorithms.algorithm import Algorithm
from surefoot.machine import usable_cores
from surefoot.runs.options import RunOptions
from surefoot.settings import describe, is_data, settings_of

ENVIRONMENTS = ("env", "eval_env", "simulator")
_MAY_BE_CODE = ("algorithm", "cost", *ENVIRONMENTS)
_PACKAGES = ("surefoot", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium", "mujoco")
_KWARGS = ("env_kwargs", "eval_env_kwargs")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """An algorithm, its environments as the user gave them, and the run's options."""

    algorithm: Algorithm
    env: Any
    options: RunOptions
    eval_env: Any = None
    start_from: Any = None

    def record(self, env_name: str, eval_env_name: str | None) -> dict[str, Any]:
        """Every setting in one flat table of plain data, under the names that a settings file uses."""
        return {
            "algorithm": registry.name_of(self.algorithm),
            "env": env_name,
            "eval_env": eval_env_name,
            **describe(self.options),
            **describe(self.algorithm),
        }

    def not_recorded(self) -> list[str]:
        """The options whose values are objects, which no file can hold."""
        return [name for name in _KWARGS if not is_data(getattr(self.options, name))]

    def tuples(self) -> list[list[str | int]]:
        """Where the environments' arguments hold tuples. A record makes them lists, which compare differently."""
        tables = {name: getattr(self.options, name) for name in _KWARGS}
        return list(_tuples_in(tables | {"simulator_kwargs": getattr(self.algorithm, "simulator_kwargs", {})}, []))


def record_of(header: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's record, with the environments' arguments as they were given."""

    def restored(value: Any, path: list[str | int]) -> Any:
        if isinstance(value, Mapping):
            return {key: restored(item, [*path, key]) for key, item in value.items()}
        if isinstance(value, list):
            items = [restored(item, [*path, i]) for i, item in enumerate(value)]
            return tuple(items) if path in header["tuples"] else items
        return value

    return restored(header["record"], [])


def own_code_in(record: Mapping[str, Any], cls: type | None = None) -> dict[str, str]:
    """The entries of a record, or of a settings file, that could be acted on only by running code that they name.

    `cls` is the algorithm's class. Without it, any text that looks like a reference counts.
    """
    found = {name: record[name] for name in _MAY_BE_CODE if own_code.is_reference(record.get(name))}
    if str(record.get("env_python")).lower() != "none":
        found["env_python"] = record["env_python"]
    known = None if cls is None else settings_of(cls)
    for name in record.keys() - settings_of(RunOptions).keys() - {"start_from", "out"}:
        value = record[name].get("name") if isinstance(record[name], Mapping) else record[name]
        takes_code = known is None or (name in known and (known[name].about.code or known[name].about.parts))
        if takes_code and own_code.is_reference(value):
            found[name] = value
    return found


def differences(recorded: Mapping[str, Any], given: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """How two records differ, in words. The user's own code may move, so only its last name is compared."""
    for name, before in recorded.items():
        now = given.get(name)
        if isinstance(before, Mapping) and isinstance(now, Mapping):
            yield from differences({**dict.fromkeys(now), **before}, now, f"{prefix}{name}.")
        elif own_code.is_reference(before) and own_code.is_reference(now):
            if not prefix and name in ENVIRONMENTS:
                continue  # A class, its factory and its instance are all the same environment.
            if before.rpartition(":")[2] != str(now).rpartition(":")[2]:
                yield f"{prefix}{name} was {before} and is now {now}"
        elif before != now and repr(before) != repr(now):
            yield f"{prefix}{name} was {before!r} and is now {now!r}"


def versions() -> dict[str, Any]:
    """What a bit-exact repeat of a run depends on."""
    machine = {"device": jax.devices()[0].device_kind, "machine": platform.machine(), "threads": usable_cores()}
    return {**_installed(), **machine}


@functools.cache
def _installed() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return found


def to_toml(record: Mapping[str, Any]) -> str:
    """A record as a settings file. TOML has no null, so None is written "none"."""

    def without_nulls(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: without_nulls(item) for key, item in value.items()}
        if isinstance(value, list):
            return [without_nulls(item) for item in value]
        return "none" if value is None else value

    return tomlkit.dumps(without_nulls(record))


def _tuples_in(value: Any, path: list[str | int]) -> Iterator[list[str | int]]:
    if isinstance(value, tuple):
        yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _tuples_in(item, [*path, str(key)])
    elif isinstance(value, list | tuple):
        for i, item in enumerate(value):
            yield from _tuples_in(item, [*path, i])
