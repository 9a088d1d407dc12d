"""`surefoot resume`."""

from collections.abc import Sequence
from typing import Any

from surefoot import own_code
from surefoot.cli import scale, summaries
from surefoot.cli.flags import Flags, plain_flags, wants_help
from surefoot.cli.output import Report
from surefoot.cli.plan import Subject
from surefoot.cli.saved_run import SavedRun, with_objects
from surefoot.errors import SurefootError
from surefoot.options import RunOptions
from surefoot.settings import settings_of
from surefoot.storage.records import ENVIRONMENTS, to_give_again
from surefoot.training.reopen import needed_again, require_again
from surefoot.training.train import resume


def run(words: Sequence[str]) -> Report:
    about = "Carry on with a run from its last checkpoint. --steps is the new total."
    subject = settings_of(Subject)
    own = plain_flags(str, run="RUN: the run folder.") | {"progress": subject["progress"]}
    flags = Flags("resume", "RUN [--steps N] [--horizon N] [flags]", about, own, positionals=("run",))
    code = {name: subject[name] for name in ("algorithm", "env", "eval_env")}
    flags.add("your own code, again", code, defaults=False)
    title = "options (those that change what is learned must stay as they were)"
    flags.add(title, settings_of(RunOptions), defaults=False)
    flags.add("beside the run", scale.ONE_RUN, defaults=False)
    folder = flags.peek(words).get("run")
    if folder is None or wants_help(words):
        flags.parse(words)
        raise SurefootError("Name the run folder before the flags, as in `surefoot resume runs/hopper --steps 2e6`.")
    saved = SavedRun.from_checkpoint(folder)
    needed = needed_again(saved.record, saved.not_recorded)
    networks_and_parts = needed.keys() - flags.settings.keys()
    for name in networks_and_parts:
        flags.add("", plain_flags(dict[str, Any] if isinstance(needed[name], dict) else str, **{name: ""}))
    typed = flags.parse(words)
    require_again(["resume", *words], f"The run in {folder}", needed, typed)
    given: dict[str, Any] = {}
    for name in typed.keys() - {"run"}:
        if isinstance(needed.get(name), dict):
            again = to_give_again(saved.record[name], has_objects=name in saved.not_recorded)
            given[name] = with_objects(saved.record[name], again, typed[name])
        elif name in networks_and_parts and name not in ENVIRONMENTS and needed[name] != "...":
            given[name] = own_code.load(typed[name])
        else:
            given[name] = "none" if typed[name] is None else typed[name]  # To `resume`, None means no change.
    with scale.runtime(given, typed.get("devices", saved.record.get("devices"))):
        return summaries.of_run(resume(folder, **given))
