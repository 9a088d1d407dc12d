"""`surefoot list`."""

import inspect
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.cli.flags import Flags
from surefoot.cli.output import Report
from surefoot.cli.settings_file import SHIPPED
from surefoot.envs.resolve import LIBRARIES
from surefoot.envs.tasks import TASKS


def run(words: Sequence[str]) -> Report:
    Flags("list", "[--json]", "Show the algorithms and environments.", {}).parse(words)
    algorithms = {name: _summary(registry.shipped(name)) for name in registry.ALGORITHMS}
    tasks = {name: _summary(own_code.load(reference)) for name, reference in TASKS.items()}
    configs = {name: path.read_text("utf-8").partition("\n")[0].removeprefix("# ") for name, path in SHIPPED.items()}
    ids, libraries = sorted(gymnasium.registry, key=str.lower), [f"{prefix}/" for prefix in LIBRARIES]
    sections = {
        "Algorithms (`surefoot train NAME --help` lists the settings)": _columns(algorithms),
        "Tasks that ship": _columns(tasks),
        "Settings that ship (`surefoot train --config NAME`)": _columns(configs),
        "Gymnasium's environments (some need an extra)": _paragraph(", ".join(ids)),
        "Other libraries, each through its extra": _paragraph(", ".join(f"{prefix}NAME" for prefix in libraries)),
        "Your own": _paragraph("my.py:MyAlgorithm, my_env.py:MyEnv, my_module:make_env, my_package:MyEnv-v0"),
    }
    text = "\n\n".join(f"{title}:\n{body}" for title, body in sections.items())
    data = {"algorithms": algorithms, "tasks": tasks, "configs": configs, "gymnasium": ids, "libraries": libraries}
    return Report(text, data)


def _summary(thing: Any) -> str:
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def _columns(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(_paragraph(f"{name:{width}}  {text}", hanging=width + 2) for name, text in rows.items())


def _paragraph(text: str, hanging: int = 0) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent=" " * (2 + hanging), break_on_hyphens=False)
