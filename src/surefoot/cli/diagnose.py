"""`surefoot diagnose`."""

import dataclasses
from collections.abc import Sequence

from surefoot.cli.output import Report
from surefoot.cli.subject import open_subject
from surefoot.errors import SurefootError
from surefoot.options import DiagnoseOptions
from surefoot.storage.policy_file import own_networks_in
from surefoot.tools.diagnosis.diagnose import diagnose


def run(words: Sequence[str]) -> Report:
    about = "Split the variance of a policy's gradient by its causes, and compare estimators of that gradient."
    subject = open_subject("diagnose", "RUN [--plot FILE] [flags]", about, words, DiagnoseOptions)
    if subject.typed.get("task") is not None:
        raise SurefootError("diagnose draws a new task for each episode. Leave --task out.")
    found = diagnose(subject.path, subject.env, **own_networks_in(subject.typed), **subject.options)

    lines = [str(subject)]
    if found.sigmas:
        sigmas = ", ".join(f"{name} {sigma:.3g}" for name, sigma in found.sigmas.items())
        lines.append(f"One step's gradient has a std, by cause, of: {sigmas} ({found.survivors} episodes got there).")
    lines.append("The squared error of an episode's gradient:")
    lines += [f"  {name:<16}{error:.3g} ± {found.standard_errors[name]:.2g}" for name, error in found.errors.items()]
    lines += [f"Not measured. {note}" for note in found.notes]
    lines += [f"The plot is in {plot}."] if (plot := subject.options.get("plot")) else []
    return Report("\n".join(lines), subject.data | dataclasses.asdict(found) | {"reductions": found.reductions})
