"""`surefoot eval`."""

import time
from collections.abc import Sequence
from typing import Annotated, final

from surefoot.cli import summaries
from surefoot.cli.flags import Flags
from surefoot.cli.output import Report
from surefoot.cli.subject import Subject, open_subject, read_task
from surefoot.evaluation.evaluate import evaluate
from surefoot.options import EvalOptions
from surefoot.settings import About, settings_of


@final
class Arguments(Subject):
    """The arguments of `eval` that are not options of an evaluation."""

    trace: Annotated[str | None, About("A CSV file to write, with a row for every step.")] = None
    video: Annotated[str | None, About("An MP4 or GIF file to write, of the first episode.")] = None


def run(words: Sequence[str]) -> Report:
    started = time.monotonic()
    about = "Score a policy on fresh episodes. The environment and its arguments are the run's, unless you give others."
    flags = Flags("eval", "RUN [--env ENV] [flags]", about, positionals=("run",))
    typed, subject = open_subject("eval", words, flags, Arguments, "the evaluation", EvalOptions)
    options = {name: value for name, value in typed.items() if name in settings_of(EvalOptions)}
    options = {"max_steps": subject.max_steps, **options, "env_kwargs": subject.kwargs}
    options |= {name: typed.get(name) for name in ("trace", "video")}
    score = evaluate(subject.policy, subject.env, task=read_task(typed), **options)

    lines = [str(subject), *summaries.standing(subject.policy), summaries.score_text(score)]
    lines += [str(score.verdict)] if score.verdict else []
    if typed.get("trace"):
        lines.append(f"Every step is in {typed['trace']}.")
    if typed.get("video"):
        lines.append(f"The first episode is in {typed['video']}.")
    data = {"steps": score.lengths.sum(), "seconds": time.monotonic() - started, "eval": summaries.score_data(score)}
    return Report(
        "\n".join(lines), subject.data | data | ({"verdict": score.verdict.to_json()} if score.verdict else {})
    )
