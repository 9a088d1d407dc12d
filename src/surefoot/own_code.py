"""References to the user's own code, written `file.py:Name` or `module:name`.

`load` runs that code, so it takes only text that the user gave in person, never text read from a file.
"""

import functools
import importlib
import importlib.util
import inspect
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from surefoot.errors import SurefootError, nearest
from surefoot.paths import located


def is_reference(name: object) -> bool:
    """Whether acting on `name` would import code. Gymnasium's `package:Env-v0` counts."""
    return isinstance(name, str) and ":" in name


def names_code(name: object) -> bool:
    """Whether something that may be either a path or a reference is a reference."""
    return isinstance(name, str) and is_reference(name) and not os.path.lexists(Path(name).expanduser())


def reference_to(thing: Any) -> str:
    """How a user would name a class, a function or the class of an instance on the command line."""
    while isinstance(thing, functools.partial):
        thing = thing.func
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    home = getattr(named, "__module__", None) or type(named).__module__
    module = sys.modules.get(home)
    file = getattr(module, "__file__", None) or ""
    if file.endswith(".py") and not getattr(module, "__package__", None):
        return f"{Path(file).resolve()}:{named.__qualname__}"
    return f"{home}:{named.__qualname__}"


def name_of(thing: Any) -> str:
    """`reference_to`; but a partial, a closure or an Optax optimiser also gets a `<digest>` of the values in it.

    That tells two of them apart, and shows that the name alone would not load the same thing.
    """
    if isinstance(thing, functools.partial | tuple) or getattr(thing, "__closure__", None):
        return f"{reference_to(thing)}<{zlib.crc32(repr(list(_values_in(thing))).encode()):08x}>"
    return reference_to(thing)


def last_name(reference: object) -> str:
    """What stays the same when the user's code moves or is edited."""
    return re.sub(r"<[0-9a-f]{8}>$", "", str(reference).rpartition(":")[2])


def is_same(recorded: object, given: object) -> bool:
    """Whether two values mean one thing. Of the user's own code, only the last name is compared."""
    are_code = is_reference(recorded) and is_reference(given)
    return last_name(recorded) == last_name(given) if are_code else recorded == given


def _values_in(thing: Any, depth: int = 8) -> Iterator[Any]:
    inner: Iterable[Any] = ()
    if isinstance(thing, functools.partial):
        inner = thing.func, thing.args, thing.keywords
    elif isinstance(thing, FunctionType):
        inner = [thing.__qualname__, thing.__defaults__, *(cell.cell_contents for cell in thing.__closure__ or ())]
    elif isinstance(thing, tuple | list | dict):
        inner = thing.items() if isinstance(thing, dict) else thing
    elif hasattr(thing, "tobytes") and not isinstance(thing, type):
        yield zlib.crc32(thing.tobytes())
    else:
        yield thing if isinstance(thing, int | float | str | None) else reference_to(thing).rpartition(":")[2]
    for item in inner if depth else ():
        yield from _values_in(item, depth - 1)


def load(reference: str) -> Any:
    """Import and return what `reference` names."""
    where, _, name = reference.rpartition(":")
    if not (where and name):
        raise SurefootError(f"{reference!r} does not name any code. Write my_file.py:Name or my_module:name.")
    found: Any = import_module(where)
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            defined = [key for key in dir(found) if not key.startswith("_") and callable(getattr(found, key, None))]
            advice = nearest(attribute, defined) if 0 < len(defined) <= 60 else "Check the part after the colon."
            raise SurefootError(f"{where} has nothing named {name!r}. {advice}")
        found = getattr(found, attribute)
    return found


def import_module(where: str) -> ModuleType:
    """Import a file by its path, or a module by its name, looking in the working folder too."""
    if where.endswith(".py"):
        return _import_file(located(where).resolve())
    if where.partition(".")[0] != __package__:  # What ships is no reason to make the working folder importable.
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
    name = path.stem
    if "." in name or _is_taken(name, path):
        name = f"{name.replace('.', '_')}_{zlib.crc32(bytes(path)):08x}"
    if name in sys.modules:
        return sys.modules[name]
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


def _is_taken(name: str, path: Path) -> bool:
    """Whether `import name` means something other than the file at `path`."""
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    elif (spec := importlib.util.find_spec(name)) and spec.origin:
        origin = spec.origin
    else:
        return False
    return origin is None or Path(origin).resolve() != path


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def takes(function: Any, *arguments: Any, **named: Any) -> bool:
    """Whether its signature allows that call."""
    try:
        inspect.signature(function).bind(*arguments, **named)
    except TypeError:
        return False
    except ValueError:  # One from a compiled extension may have no signature to read.
        pass
    return True
