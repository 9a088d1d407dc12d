"""`surefoot adapt`."""

import time
from collections.abc import Sequence
from typing import Annotated, final

from surefoot.cli.flags import Flags
from surefoot.cli.output import Report
from surefoot.cli.subject import Subject, open_subject, read_task
from surefoot.errors import SurefootError
from surefoot.evaluation.adaptation import adapt
from surefoot.options import AdaptOptions
from surefoot.paths import located, require_writable
from surefoot.settings import About, settings_of
from surefoot.storage.policy_file import save


@final
class Arguments(Subject):
    """The arguments of `adapt` that are not options of an adaptation."""

    out: Annotated[str | None, About("A new folder for the adapted policies, as task-0.safetensors and so on.")] = None


def run(words: Sequence[str]) -> Report:
    started = time.monotonic()
    about = "Adapt a policy to new tasks. The environment and its arguments are the run's, unless you give others."
    flags = Flags("adapt", "RUN [--env ENV] [flags]", about, positionals=("run",))
    typed, subject = open_subject("adapt", words, flags, Arguments, "the adaptation", AdaptOptions)
    out = typed.get("out") and located(typed["out"])
    if out and out.exists() and (not out.is_dir() or any(out.glob("task-*.safetensors"))):
        raise SurefootError(f"{out} is in use. Give --out a folder that has no adapted policies in it.")
    if out:
        require_writable(out)
    options = {name: value for name, value in typed.items() if name in settings_of(AdaptOptions)}
    options["env_kwargs"] = subject.kwargs
    fit = adapt(subject.policy, subject.env, task=read_task(typed), **options)

    count = len(fit.policies)
    lines = [
        str(subject),
        f"Mean return over {count:,} task{'s' * (count != 1)}, ± the standard deviation between them:",
    ]
    lines += [f"  after {n} update{'s' * (n != 1)}: {r.mean():.6g} ± {r.std():.3g}" for n, r in enumerate(fit.returns)]
    if out:
        for number, policy in enumerate(fit.policies):
            save(policy, out / f"task-{number}.safetensors")
        lines.append(f"The adapted policies are in {out}.")
    data = {"steps": fit.steps, "seconds": time.monotonic() - started, "out": out}
    data |= {"mean_returns": fit.mean_returns, "returns": fit.returns, "tasks": fit.tasks}
    return Report("\n".join(lines), subject.data | data)
