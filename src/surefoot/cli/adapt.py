"""`surefoot adapt`."""

import time
from collections.abc import Sequence

from surefoot.cli.output import Report, counted
from surefoot.cli.subject import open_subject
from surefoot.errors import SurefootError
from surefoot.evaluation.adaptation import adapt
from surefoot.options import AdaptOptions
from surefoot.paths import located, require_writable
from surefoot.storage.policy_file import save


def run(words: Sequence[str]) -> Report:
    started = time.monotonic()
    about = "Adapt a policy to new tasks. The environment and its arguments are the run's, unless you give others."
    folder = "A new folder for the adapted policies, as task-0.safetensors and so on."
    subject = open_subject("adapt", "RUN [--env ENV] [flags]", about, words, AdaptOptions, out=folder)
    out = subject.typed.get("out") and located(subject.typed["out"])
    if out and out.exists() and (not out.is_dir() or any(out.glob("task-*.safetensors"))):
        raise SurefootError(f"{out} is in use. Give --out a folder that has no adapted policies in it.")
    if out:
        require_writable(out)
    fit = adapt(subject.policy, subject.env, task=subject.task, **subject.options)

    tasks = counted(len(fit.policies), "task")
    lines = [str(subject), f"Mean return over {tasks}, ± the standard deviation between them:"]
    lines += [f"  after {counted(n, 'update')}: {r.mean():.6g} ± {r.std():.3g}" for n, r in enumerate(fit.returns)]
    if out:
        for number, policy in enumerate(fit.policies):
            save(policy, out / f"task-{number}.safetensors")
        lines.append(f"The adapted policies are in {out}.")
    data = {"steps": fit.steps, "seconds": time.monotonic() - started, "out": out}
    data |= {"mean_returns": fit.mean_returns, "returns": fit.returns, "tasks": fit.tasks}
    return Report("\n".join(lines), subject.data | data)
