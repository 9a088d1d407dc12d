"""`surefoot resume`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from surefoot import own_code
from surefoot.cli import again, scale, summaries
from surefoot.cli.flags import JSON, Flags, wants_help
from surefoot.cli.output import Report
from surefoot.cli.plan import Subject
from surefoot.cli.saved_run import SavedRun
from surefoot.errors import SurefootError
from surefoot.options import RunOptions
from surefoot.settings import About, Setting, settings_of
from surefoot.storage.records import ENVIRONMENTS
from surefoot.training.train import resume

_RUN = {"run": Setting("run", str, dataclasses.MISSING, About("RUN: the run folder."))}


def run(words: Sequence[str]) -> Report:
    about = "Carry on with a run from its last checkpoint. --steps is the new total."
    flags = Flags("resume", "RUN [--steps N] [--horizon N] [flags]", about, positionals=("run",))
    subject = settings_of(Subject)
    flags.add("the command", _RUN | JSON | {"progress": subject["progress"]}, defaults=False)
    flags.add(
        "your own code, again", {name: subject[name] for name in ("algorithm", "env", "eval_env")}, defaults=False
    )
    flags.add(
        "options (those that change what is learned must stay as they were)", settings_of(RunOptions), defaults=False
    )
    flags.add("beside the run", scale.ONE_RUN, defaults=False)
    folder = flags.peek(words).get("run")
    if folder is None or wants_help(words):
        flags.parse(words)
        raise SurefootError("Name the run folder before the flags, as in `surefoot resume runs/hopper --steps 2e6`.")
    saved = SavedRun.from_checkpoint(folder)
    needed = saved.needed_to_resume()
    networks_and_parts = needed.keys() - flags.settings.keys()
    flags.add(
        "",
        {
            name: Setting(name, dict[str, Any] if isinstance(needed[name], dict) else str, None, About())
            for name in networks_and_parts
        },
    )
    typed = flags.parse(words)
    again.require(["resume", *words], f"The run in {folder}", needed, typed)
    given: dict[str, Any] = {}
    for name in typed.keys() - {"run", "json"}:
        if isinstance(needed.get(name), dict):
            given[name] = again.with_objects(saved.record[name], typed[name], has_objects=name in saved.not_recorded)
        elif name in networks_and_parts and name not in ENVIRONMENTS and needed[name] != "...":
            given[name] = own_code.load(typed[name])
        else:
            given[name] = "none" if typed[name] is None else typed[name]  # To `resume`, None means no change.
    with scale.runtime(given, typed.get("devices", saved.record.get("devices"))):
        return summaries.of_run(resume(folder, **given))
