"""`surefoot graph train`, `eval`, `ask` and `adapt`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from surefoot import graph
from surefoot.cli import graph_text, summaries
from surefoot.cli.flags import Flags, HelpWanted, Table, plain_flags, wants_help
from surefoot.cli.output import Report
from surefoot.cli.plan import Form, plan
from surefoot.cli.subject import RUN
from surefoot.cli.train import run_folder
from surefoot.errors import SurefootError, nearest
from surefoot.graph.adaptation import GraphAdaptOptions
from surefoot.graph.asking import AskOptions
from surefoot.graph.env.walk import GRAPH_WALK, GraphSettings
from surefoot.graph.evaluation import RankingOptions, rank
from surefoot.graph.walkers import read_facts, walker_of
from surefoot.paths import located
from surefoot.settings import About, Setting, settings_of
from surefoot.storage.policy_file import policy_output, save
from surefoot.training.reopen import command_line

ADAPTED = "adapted.safetensors"
_VERBS = {
    "train": ("DIR [flags]", "Train a walker on a folder with train, dev and test files, or on one file."),
    "eval": ("RUN [flags]", "Rank the tails of held-out facts."),
    "ask": ("RUN HEAD RELATION [flags]", "Answer a question, with the path to each answer."),
    "adapt": ("RUN [flags]", "Adapt a walker to relations that have few facts."),
}
_QUESTION = plain_flags(
    str,
    head="HEAD: an entity's name. Write one that begins with a hyphen as --head=NAME.",
    relation="RELATION: a relation's name.",
)
_NOT_FOR_GRAPHS = (
    *("algorithm", "env", "eval_env", "env_kwargs", "eval_env_kwargs", "env_python", "cost", "log_info"),
    *("num_envs", "workers", "devices", "eval_max_steps", "imitation_steps"),
)


def run(words: Sequence[str]) -> Report:
    verb = words[0].lower() if words else "--help"
    if verb in _VERBS:
        return {"train": _train, "eval": _evaluate, "ask": _ask, "adapt": _adapt}[verb](words[1:])
    if not words or wants_help(words):
        verbs = (f"  {name} {usage}\n      {about}" for name, (usage, about) in _VERBS.items())
        raise HelpWanted("\n".join(["usage: surefoot graph COMMAND ...", "", *verbs]))
    raise SurefootError(f"There is no command named 'graph {words[0]}'. {nearest(verb, _VERBS)}")


def _train(words: Sequence[str]) -> Report:
    steps = Setting("steps", int | None, None, About("Edges to walk. None suits the graph.", at_least=1))
    questions = Setting("eval_episodes", int, 1000, About("Validation (dev) facts in each evaluation.", at_least=0))
    own = settings_of(GraphSettings) | {"steps": steps, "eval_episodes": questions}
    fixed = {"algorithm": "walker", "env": GRAPH_WALK}
    planned = plan(words, Form("graph train", *_VERBS["train"], ("data",), own, _NOT_FOR_GRAPHS, fixed))
    arguments = planned.arguments.get("env_kwargs", {}) | planned.arguments
    arguments = {name: value for name, value in arguments.items() if name not in _NOT_FOR_GRAPHS}
    if "data" not in arguments:
        raise SurefootError("Name a folder or a file of triples, as in `surefoot graph train family/`.")
    name = Path(arguments["data"] or "families").absolute().stem
    with planned.file.blamed_for(), run_folder(arguments, "walker", name) as out:
        done = graph.train(arguments.pop("data"), planned.algorithm, **arguments | {"out": out})  # type: ignore[arg-type]
    model, summary = walker_of(done), summaries.of_run(done)
    found = rank(model, read_facts(model, None, None), (), RankingOptions())
    text = summary.text if found is None else f"{graph_text.table(found, 'test')}\n{summary.text}"
    return Report(text, {**summary.data, "test": graph_text.ranks_data(found)})


def _evaluate(words: Sequence[str]) -> Report:
    typed = _parse("eval", words, RUN, RankingOptions)
    found, split = graph.evaluate(**typed), typed.get("split", "test")
    return Report(graph_text.table(found, split), {"policy": typed["run"], split: graph_text.ranks_data(found)})


def _ask(words: Sequence[str]) -> Report:
    typed = _parse("ask", words, RUN | _QUESTION, AskOptions)
    answers = graph.ask(**typed)
    data = [dataclasses.asdict(one) | {"path": one.path and [hop._asdict() for hop in one.path]} for one in answers]
    return Report(graph_text.answers(answers), {"head": typed["head"], "relation": typed["relation"], "answers": data})


def _adapt(words: Sequence[str]) -> Report:
    more = plain_flags(str, out=f"The policy file to write, if not {ADAPTED} in the run's folder.")
    more |= plain_flags(bool, overwrite="Overwrite the output file, if it exists.")
    typed = _parse("adapt", words, RUN, GraphAdaptOptions, **more)
    source, split = located(typed["run"]), typed.get("split", "test")
    out = policy_output(typed.pop("out", None) or (source if source.is_dir() else source.parent) / ADAPTED)
    if not typed.pop("overwrite", False) and out.exists():
        raise SurefootError(f"{out} is there already. Name another file with --out, or replace one with --overwrite.")
    fit = graph.adapt(**typed)
    save(fit.policy, out)
    stages = {"before": fit.before, "after": fit.after}
    lines = [f"{name.title()} adapting:\n{graph_text.table(found, split)}" for name, found in stages.items() if found]
    command = command_line(["graph", "ask", str(out), "HEAD", fit.relations[0]], {})
    lines.append(f"Adapted to {len(fit.relations)} relation(s). Next:\n  {command}")
    data = {name: graph_text.ranks_data(found) for name, found in stages.items()}
    return Report("\n".join(lines), {"out": out, "relations": fit.relations, **data})


def _parse(verb: str, words: Sequence[str], needed: Table, options: type, **more: Setting) -> dict[str, Any]:
    flags = Flags(f"graph {verb}", *_VERBS[verb], {**needed, **more}, positionals=list(needed))
    flags.add("options", settings_of(options))
    typed = flags.parse(words)
    if missing := [name.upper() for name in needed if name not in typed]:
        raise SurefootError(f"{' and '.join(missing)} must be given: surefoot graph {verb} {_VERBS[verb][0]}")
    return typed
