"""References to the user's own code, written `file.py:Name` or `module:name`.

`load` runs that code, so it takes only text that the user gave in person, never text read from a file.
"""

import functools
import importlib
import importlib.util
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from surefoot.errors import SurefootError, nearest


def is_reference(name: object) -> bool:
    """Whether acting on `name` would import code. Gymnasium's `package:Env-v0` counts."""
    return isinstance(name, str) and ":" in name


def reference_to(thing: Any) -> str:
    """How a user would name a class, a function or the class of an instance on the command line."""
    while isinstance(thing, functools.partial):
        thing = thing.func
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    module = sys.modules.get(named.__module__)
    file = getattr(module, "__file__", None)
    if file and not getattr(module, "__package__", None):
        return f"{Path(file).resolve()}:{named.__qualname__}"
    return f"{named.__module__}:{named.__qualname__}"


def load(reference: str) -> Any:
    """Import and return what `reference` names."""
    where, _, name = reference.rpartition(":")
    found: Any = import_module(where)
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            defined = [key for key, value in vars(found).items() if callable(value) and not key.startswith("_")]
            raise SurefootError(f"{where} has nothing named {name!r}. {nearest(attribute, defined)}")
        found = getattr(found, attribute)
    return found


def import_module(where: str) -> ModuleType:
    """Import a file by its path, or a module by its name, looking in the working folder too."""
    if where.endswith(".py"):
        return _import_file(Path(where).expanduser().resolve())
    _search_in(Path.cwd())
    try:
        if not all(part.isidentifier() for part in where.split(".")):
            raise ModuleNotFoundError(name=where)
        return importlib.import_module(where)
    except ModuleNotFoundError as error:
        if not f"{where}.".startswith(f"{error.name}."):
            raise  # The user's module exists, and one of its own imports failed.
        raise SurefootError(
            f"There is no module {where!r}. Install it, or name a file as in my_file.py:Name."
        ) from None


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SurefootError(f"There is no file {path}. Check the part before the colon.")
    for name in (path.stem, f"{path.stem}_{zlib.crc32(bytes(path)):08x}"):
        if name in sys.modules:
            if getattr(sys.modules[name], "__file__", None) == str(path):
                return sys.modules[name]
        elif name not in sys.stdlib_module_names:
            break
    _search_in(path.parent)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
