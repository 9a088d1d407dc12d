"""`surefoot eval`."""

import dataclasses
import re
import time
from collections.abc import Sequence
from typing import Any

from surefoot.cli import summaries
from surefoot.cli.flags import Flags, plain_flags, settings_in
from surefoot.cli.output import Report
from surefoot.cli.subject import OWN_NETWORK_FLAGS, RUN, load_named, open_subject
from surefoot.evaluation.evaluate import evaluate
from surefoot.evaluation.fitted_q import evaluate_on_data
from surefoot.options import DataEvalOptions, EvalOptions
from surefoot.settings import settings_of

_OUTPUTS = {
    "trace": "A CSV file to write, with a row for every step.",
    "video": "An MP4 or GIF file to write, of the first episode.",
    "plot": "A PNG, SVG or PDF file to write, of the first episode's observations, actions, rewards and costs.",
    "baseline": "A controller to play the same episodes, as file.py:name; or another run or policy file.",
    "data": "Judge from these logged steps instead, with no environment. Add --help for what that takes.",
}


def run(words: Sequence[str]) -> Report:
    if any(re.fullmatch(r"--data(=.*)?", word) for word in words):
        return _from_data(words)
    started = time.monotonic()
    about = "Score a policy on fresh episodes. The environment and its arguments are the run's, unless you give others."
    subject = open_subject("eval", "RUN [--env ENV] [flags]", about, words, EvalOptions, **_OUTPUTS)
    given: dict[str, Any] = {name: subject.typed.get(name) for name in ("trace", "video", "plot", "baseline")}
    score = evaluate(subject.policy, subject.env, task=subject.task, **given, **subject.options)

    lines = [str(subject), *summaries.standing(subject.policy), summaries.score_text(score)]
    lines += [str(score.verdict)] if score.verdict else []
    lines += [f"The baseline: {summaries.score_text(score.baseline)}"] if score.baseline else []
    written = {"trace": "Every step", "video": "The first episode", "plot": "The plot"}
    lines += [f"{what} is in {given[name]}." for name, what in written.items() if given[name]]
    data = {"steps": score.lengths.sum(), "seconds": time.monotonic() - started, "eval": summaries.score_data(score)}
    verdict = {"verdict": score.verdict.to_json()} if score.verdict else {}
    baseline = {"baseline": summaries.score_data(score.baseline)} if score.baseline else {}
    return Report("\n".join(lines), subject.data | data | verdict | baseline)


def _from_data(words: Sequence[str]) -> Report:
    about = "Estimate a policy's value from logs, beside that of the controller that made them."
    own = RUN | plain_flags(str, data="The logged steps, as in train.") | OWN_NETWORK_FLAGS
    flags = Flags("eval", "RUN --data LOG [flags]", about, own, positionals=("run",))
    flags.add("options", settings_of(DataEvalOptions))
    typed = flags.parse(
        words, missing="Name a run folder or a policy file, as in `surefoot eval runs/a --data log.csv`."
    )
    score = evaluate_on_data(load_named("eval", words, typed), typed["data"], **settings_in(typed, DataEvalOptions))
    return Report(str(score), dataclasses.asdict(score) | {"is_supported": score.is_supported})
