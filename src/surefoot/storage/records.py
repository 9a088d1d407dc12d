"""A run's record: every setting as plain data, as checkpoints and config.toml hold it."""

import contextlib
import functools
import importlib.metadata
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import tomlkit

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.conversion import is_none
from surefoot.machine import usable_cores
from surefoot.options import RunOptions
from surefoot.settings import settings_of
from surefoot.withholding import holds_placeholder

LITERAL = "literal"
ENVIRONMENTS = ("env", "eval_env", "simulator")
_MAY_BE_CODE = ("algorithm", "cost", *ENVIRONMENTS)
_PACKAGES = ("surefoot", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium", "mujoco")
KWARGS = ("env_kwargs", "eval_env_kwargs")

Place = list[str | int]
"""The keys and indices that lead to a value in a record."""


def record_of(header: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's record, with the environments' arguments as they were given."""
    return restored(header["record"], [], header["tuples"])


def restored(value: Any, path: Place, tuples: Sequence[Place], texts: Sequence[Place] | None = None) -> Any:
    """Turn the lists at `tuples` back into tuples. Given `texts`, "none" anywhere else becomes None, as in TOML."""
    if isinstance(value, Mapping):
        return {key: restored(item, [*path, key], tuples, texts) for key, item in value.items()}
    if isinstance(value, list):
        items = [restored(item, [*path, i], tuples, texts) for i, item in enumerate(value)]
        return tuple(items) if path in tuples else items
    return None if value == "none" and texts is not None and path not in texts else value


def own_code_in(record: Mapping[str, Any], cls: type | None = None) -> dict[str, str]:
    """The entries of a record, or of a settings file, that could be acted on only by running code that they name.

    `cls` is the algorithm's class. Without it, any text that looks like a reference counts.
    """
    found = {name: record[name] for name in _MAY_BE_CODE if own_code.is_reference(record.get(name))}
    if own_code.names_code(record.get("start_from")):
        found["start_from"] = record["start_from"]
    if str(record.get("env_python")).lower() != "none":
        found["env_python"] = record["env_python"]
    known = None if cls is None else settings_of(cls)
    for name in record.keys() - settings_of(RunOptions).keys() - {"start_from", "data", "out"}:
        value = record[name].get("name") if isinstance(record[name], Mapping) else record[name]
        takes_code = known is None or (name in known and (known[name].about.code or known[name].about.parts))
        if takes_code and own_code.is_reference(value):
            found[name] = value
    return found


def to_give_again(table: Mapping[str, Any], *, has_objects: bool) -> dict[str, str]:
    """The recorded environment arguments that are only placeholders for their values, with a hint for each."""
    objects = {name: value for name, value in table.items() if has_objects and own_code.is_reference(value)}
    return objects | {name: "..." for name, value in table.items() if holds_placeholder(value)}


def differences(recorded: Mapping[str, Any], given: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """How two records differ, in words."""
    for name, before in recorded.items():
        now = given.get(name)
        if isinstance(before, Mapping) and isinstance(now, Mapping):
            yield from differences({**dict.fromkeys(now), **before}, now, f"{prefix}{name}.")
        elif own_code.is_reference(before) and own_code.is_reference(now):
            if not prefix and name in ENVIRONMENTS:
                continue  # A class, its factory and its instance are all the same environment.
            if not own_code.is_same(before, now):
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
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def to_toml(record: Mapping[str, Any]) -> str:
    """A record as a settings file. TOML has no null, so None is written "none".

    A table at the end says where the environments' arguments hold that very text, and where they hold tuples.
    """
    tables = {name: record.get(name) for name in (*KWARGS, "simulator_kwargs")}
    kinds = {"tuples": lambda value: isinstance(value, tuple), "texts": lambda value: value == "none"}
    literal = {kind: places for kind, wanted in kinds.items() if (places := list(places_of(tables, [], wanted)))}

    def without_nulls(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: without_nulls(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [without_nulls(item) for item in value]
        return "none" if value is None else value

    return tomlkit.dumps(without_nulls({**record, LITERAL: literal} if literal else record))


def places_of(value: Any, path: Place, wanted: Callable[[Any], bool]) -> Iterator[Place]:
    if wanted(value):
        yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from places_of(item, [*path, str(key)], wanted)
    elif isinstance(value, list | tuple):
        for i, item in enumerate(value):
            yield from places_of(item, [*path, i], wanted)


def has_schedule(record: Mapping[str, Any]) -> bool:
    """Whether a run's rates decay to zero at its horizon. Where its record names no schedule, its driver chose one."""
    schedule = record.get("schedule", "constant")
    if is_none(schedule) and record["algorithm"] in registry.ALGORITHMS:
        schedule = registry.shipped(record["algorithm"])(cost_limit=record.get("cost_limit")).replay_driver.decay
    return not is_none(schedule) and schedule != "constant"
