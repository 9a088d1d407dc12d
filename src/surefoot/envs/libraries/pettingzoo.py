"""PettingZoo's and MPE2's environments, by the names of their modules or by PettingZoo's ids."""

import importlib
import pkgutil
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from surefoot.envs.python.making import as_meant, examples_in, refused_argument
from surefoot.envs.python_sources import FactorySource
from surefoot.envs.sources import Source
from surefoot.errors import SurefootError, import_extra, nearest

_PACKAGES = ("mpe2", "pettingzoo")


def source(name: str, kwargs: Mapping[str, Any], log_info: tuple[str, ...]) -> Source:
    """Imports only from pettingzoo and mpe2: a run folder records `name`, and must not import arbitrary modules."""
    if "/" in name:
        return _from_registry(name, kwargs, log_info)
    module = name if name.partition(".")[0] in _PACKAGES else f"pettingzoo.{name}"
    import_extra(module.partition(".")[0], extra="multi-agent", needed_by=f"pettingzoo/{name}")
    parent, _, last = module.rpartition(".")
    try:
        found = importlib.import_module(module) if all(map(str.isidentifier, module.split("."))) else None
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or ""):
            raise SurefootError(f"pettingzoo/{name} needs the package {error.name}. Install it.") from None
        found = None
    except ImportError as error:
        moved = " Then name it as in pettingzoo/mpe2.simple_spread_v4." if module.startswith("pettingzoo.mpe.") else ""
        raise SurefootError(f"Cannot import pettingzoo/{name}: {error}{moved}") from None
    if not any(callable(getattr(found, maker, None)) for maker in ("parallel_env", "env")):
        advice = "Name a module, as in pettingzoo/mpe2.simple_spread_v4; or any other as my_module:parallel_env."
        known = pkgutil.iter_modules(getattr(sys.modules.get(parent), "__path__", []))
        advice = nearest(last, [info.name for info in known if "_v" in info.name], otherwise=advice)
        raise SurefootError(f"PettingZoo has no environment named {name!r}. {advice}")
    return FactorySource.probed(partial(_make, module, kwargs), log_info)


def _from_registry(name: str, kwargs: Mapping[str, Any], log_info: tuple[str, ...]) -> Source:
    pettingzoo = import_extra("pettingzoo", extra="multi-agent", needed_by=name)
    ids = {**pettingzoo.aec_registry, **pettingzoo.parallel_registry}
    versions = sorted((int(id_.rpartition("-v")[2]), id_) for id_ in ids if name in (id_, id_.rpartition("-v")[0]))
    if not versions:
        raise SurefootError(f"PettingZoo has no environment named {name!r}. {nearest(name, ids)}")
    entry_point = ids[versions[-1][1]].entry_point
    module = entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SurefootError(f"{name} needs the package {error.name}. Install it.") from None
    return FactorySource.probed(partial(_make, module, kwargs), log_info)


def _make(module: str, kwargs: Mapping[str, Any]) -> Any:
    found = importlib.import_module(module)
    kwargs = as_meant(kwargs, examples_in(getattr(found, "raw_env", None) or getattr(found, "env", None)))
    try:
        return (getattr(found, "parallel_env", None) or found.env)(**kwargs)
    except TypeError as error:
        if (refused := refused_argument(error, kwargs)) is None:
            raise
        raise SurefootError(
            f"env_kwargs has {refused!r}, which {module} does not take. See its documentation."
        ) from None
