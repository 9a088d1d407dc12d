"""`surefoot eval`."""

import time
from collections.abc import Sequence

from surefoot.cli import summaries
from surefoot.cli.output import Report
from surefoot.cli.subject import open_subject
from surefoot.evaluation.evaluate import evaluate
from surefoot.options import EvalOptions

_OUTPUTS = {
    "trace": "A CSV file to write, with a row for every step.",
    "video": "An MP4 or GIF file to write, of the first episode.",
}


def run(words: Sequence[str]) -> Report:
    started = time.monotonic()
    about = "Score a policy on fresh episodes. The environment and its arguments are the run's, unless you give others."
    subject = open_subject("eval", "RUN [--env ENV] [flags]", about, words, EvalOptions, **_OUTPUTS)
    trace, video = map(subject.typed.get, _OUTPUTS)
    score = evaluate(subject.policy, subject.env, task=subject.task, trace=trace, video=video, **subject.options)

    lines = [str(subject), *summaries.standing(subject.policy), summaries.score_text(score)]
    lines += [str(score.verdict)] if score.verdict else []
    lines += [f"{what} is in {path}." for what, path in (("Every step", trace), ("The first episode", video)) if path]
    data = {"steps": score.lengths.sum(), "seconds": time.monotonic() - started, "eval": summaries.score_data(score)}
    verdict = {"verdict": score.verdict.to_json()} if score.verdict else {}
    return Report("\n".join(lines), subject.data | data | verdict)
