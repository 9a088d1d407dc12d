"""`surefoot tune`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from surefoot.algorithms import registry
from surefoot.cli import process, scale
from surefoot.cli.output import Report
from surefoot.cli.plan import Form, plan
from surefoot.cli.train import folder_stem
from surefoot.errors import SurefootError
from surefoot.options import RayOptions, RunOptions
from surefoot.settings import About, Setting, describe, plain, settings_of
from surefoot.storage.records import own_code_in
from surefoot.tools.tuning.study import BEST, Tried, best_of, tune
from surefoot.training.reopen import command_line

_SEEDS = ("1000-1002",)
"""Tuning avoids the usual training seeds, so that later scores are free of selection bias."""
_TRIALS = About("The total number of trials, including those already done.", at_least=1, at_most=10**5)
_OWN = {
    "trials": Setting("trials", int, 20, _TRIALS),
    "seeds": Setting("seeds", tuple[str, ...], _SEEDS, About("The seeds of every trial.")),
    "out": Setting("out", str, "tuning/ALGO-ENV", About("The study's folder. An existing study is resumed.")),
    "ray": settings_of(RayOptions)["ray"],
}
_NOT_FOR_TRIALS = (
    *("seed", "out", "devices", "eval_every", "keep_every", "checkpoint_seconds", "resume_if_exists", "overwrite"),
)
_FORM = Form(
    "tune",
    "ALGO ENV [--trials N] [--steps N] [flags]",
    "Search for settings. Those that you give, by flag or by file, stay as they are. --steps is for each seed.",
    hidden=_NOT_FOR_TRIALS,
    only_flags=_OWN,
)


def run(words: Sequence[str]) -> Report:
    planned = plan(words, _FORM)
    algorithm, typed = planned.algorithm, planned.flags
    arguments: dict[str, Any] = {"steps": RunOptions().steps} | planned.arguments
    arguments = {name: value for name, value in arguments.items() if name not in (*_NOT_FOR_TRIALS, *_OWN)}
    if arguments.get("eval_episodes") == 0:
        raise SurefootError("Trials are compared by their evaluations. Give --eval-episodes of at least 1.")
    if not (env := arguments["env"] or arguments.get("eval_env")):
        raise SurefootError("Trials are compared by their evaluations, which need an environment. Name one.")
    out = Path(typed.get("out") or Path("tuning", folder_stem(registry.name_of(algorithm), env)))
    shows, seeds = arguments.pop("progress", True), scale.seeds_in(typed.get("seeds", _SEEDS))

    def tell(tried: Tried) -> None:
        process.say(_line(tried), sys.stderr if shows else None)

    options, trials = arguments | {"ray": typed.get("ray"), "progress": False}, typed.get("trials", 20)
    with planned.file.blamed_for():
        tried = tune(algorithm, planned.chosen, options, seeds=seeds, trials=trials, out=out, tell=tell)
    if (best := best_of(tried)) is None:
        raise SurefootError(
            f"None of the {len(tried)} trials finished, within its cost limits if it has any, with every seed. Ask for "
            "more --trials; or begin another study, with more --steps."
        )
    record = {"algorithm": registry.name_of(algorithm), **plain(arguments), **describe(algorithm)}
    command = command_line(["train", "--config", str(out / BEST)], own_code_in(record, type(algorithm)))
    lines = [f"As given: {_line(tried[0])}", f"Best of {len(tried)}: {_line(best)}"]
    lines.append(f"The best of many tries flatters itself. Train it on other seeds:\n  {command}")
    listed = [{"number": each.number, "settings": each.settings, **each.result._asdict()} for each in tried]
    return Report("\n".join(lines), {"out": out, "config": out / BEST, "best": listed[best.number], "trials": listed})


def _line(tried: Tried) -> str:
    result = tried.result
    facts = [f"trial {tried.number}", *([] if result.mean_return is None else [f"return {result.mean_return:.5g}"])]
    facts += [f"cost {cost:.4g}" for cost in result.mean_costs] + ([] if result.status == "scored" else [result.status])
    return "  ".join([", ".join(facts), *(f"{name}={value}" for name, value in tried.settings.items())])
