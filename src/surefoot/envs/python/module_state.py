"""The state of the modules behind an environment. A worker imports them afresh, and so misses changes made since."""

import collections
import contextlib
import functools
import hashlib
import importlib
import importlib.machinery
import inspect
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from surefoot.envs.python.wrappers import defining_modules, layers
from surefoot.envs.spaces import is_a

Name = tuple[str, ...]
"""A module, and then the attributes that lead from it to a value."""

CODE = "<code>"
"""Ends the name of a function's bytecode, which unlike a value cannot be sent to a worker."""
_FRAMEWORKS = ("gymnasium", "pettingzoo")
_DEPTH = 6


def is_own(module: str) -> bool:
    """Whether a module is the user's, and not an installed package, the standard library or Surefoot."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] != "surefoot" and bool(file) and not file.startswith(_installation())


def modules_behind(env: Any) -> list[str]:
    """The user's loaded modules, and those of the packages that the environment's classes come from."""
    homes = {home for home in defining_modules(*layers(env)) if home.partition(".")[0] not in sys.stdlib_module_names}
    packages = {home.partition(".")[0] for home in homes} - {*_FRAMEWORKS, "surefoot"}
    found = (name for name in list(sys.modules) if name in homes or name.partition(".")[0] in packages or is_own(name))
    return [name for name in found if name != "__main__"]  # What a script defines is pickled by value.


def fingerprints(modules: Iterable[str]) -> dict[Name, str]:
    """A digest of each global and class attribute of those `modules` that are loaded."""
    found = {}
    for name in filter(sys.modules.get, modules):
        # An import hook, such as pytest's, may have rewritten the code.
        is_as_written = type(sys.modules[name].__loader__) is importlib.machinery.SourceFileLoader
        for path, value in _entries(sys.modules[name], (name,)):
            found[path] = _digest(value, _DEPTH)
            if is_as_written and inspect.isfunction(value) and _is_at_home(value, path):
                found[(*path, CODE)] = _digest(value.__code__, _DEPTH)
    return found


def value_of(name: Name) -> Any:
    return vars(_owner(name))[name[-1]]


def assign(values: Mapping[Name, Any]) -> None:
    for name, value in values.items():
        setattr(_owner(name), name[-1], value)


def _owner(name: Name) -> Any:
    return functools.reduce(getattr, name[1:-1], importlib.import_module(name[0]))


def _entries(owner: Any, path: Name) -> Iterator[tuple[Name, Any]]:
    for name, value in list(vars(owner).items()):
        is_method = inspect.isfunction(value) and len(path) > 1
        # Gymnasium's vector environments write in `metadata`.
        if not name.isidentifier() or (name.startswith("__") and not is_method) or name == "metadata":
            continue
        if isinstance(value, type) and _is_at_home(value, (*path, name)):
            yield from _entries(value, (*path, name))
        elif not inspect.ismodule(value):
            yield (*path, name), value


def _is_at_home(value: Any, path: Name) -> bool:
    return (value.__module__, value.__qualname__) == (path[0], ".".join(path[1:]))


def _digest(value: Any, depth: int) -> str:
    """A hash that is the same in any process for equal values."""
    parts: Iterable[Any]
    if isinstance(value, bool | int | float | str | None):
        return hashlib.sha1(repr(value).encode()).hexdigest()
    if depth == 0 or inspect.ismodule(value):
        return ""
    if isinstance(value, Mapping | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        return _digest("".join(sorted(_digest(item, depth) for item in items)), 0)
    if isinstance(value, list | tuple | collections.deque):
        parts = value
    elif isinstance(value, type):
        parts = value.__module__, value.__qualname__
    elif isinstance(value, types.FunctionType):
        parts = value.__module__, value.__qualname__, value.__defaults__, value.__kwdefaults__
    elif isinstance(value, types.CodeType):
        parts = value.co_code, value.co_names, value.co_consts
    elif isinstance(value, staticmethod | classmethod | property):
        parts = [value.fget if isinstance(value, property) else value.__func__]
    elif is_a(value, "Space"):  # Its random generator is handled separately.
        parts = [repr(value)]
    elif is_own(type(value).__module__) and hasattr(value, "__dict__"):
        parts = type(value), vars(value)
    else:
        with contextlib.suppress(Exception):
            return hashlib.sha1(pickle.dumps(value)).hexdigest()
        parts = [type(value)]
    return _digest("".join(_digest(part, depth - 1) for part in parts), 0)


@functools.cache
def _installation() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return paths["stdlib"], paths["platstdlib"], *site.getsitepackages(), site.getusersitepackages()
