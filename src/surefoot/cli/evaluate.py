"""`surefoot eval`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, final

from surefoot.cli import again, env_names, report
from surefoot.cli.flags import JSON, Flags
from surefoot.cli.saved_run import SavedRun, Scene
from surefoot.errors import SurefootError
from surefoot.runs.evaluation import evaluate
from surefoot.runs.options import EvalOptions
from surefoot.runs.policy_file import load, read_policy
from surefoot.settings import About, Settings, settings_of


@final
class Subject(Settings):
    """The arguments of `eval` that are not options of an evaluation."""

    run: Annotated[str, About("RUN: a run folder, for its last policy, or a policy file.")]
    env: Annotated[str | None, About("Where to evaluate, if not where the run did.")] = None
    encoder: Annotated[Any, About("The policy's own encoder, again.", code=True)] = None
    trace: Annotated[str | None, About("A CSV file to write, with a row for every step.")] = None


def run(words: Sequence[str]) -> report.Report:
    started = time.monotonic()
    about = "Score a policy on fresh episodes. The environment and its arguments are the run's, unless you give others."
    flags = Flags("eval", "RUN [--env ENV] [flags]", about, positionals=("run",))
    flags.add("the command", settings_of(Subject) | JSON, defaults=False)
    flags.add("the evaluation", settings_of(EvalOptions))
    typed = flags.parse(words)
    if "run" not in typed:
        raise SurefootError("Name a run folder or a policy file, as in `surefoot eval runs/hopper`.")
    path = Path(typed["run"]).expanduser()
    encoder = read_policy(path)[0]["encoder"]
    env = typed.get("env") and env_names.spelled_out(typed["env"], must_exist=False)
    scene = _scene(path, env)
    needed = scene.needed() | ({"encoder": encoder} if encoder else {})
    # `--env none` is no answer, as it would leave the file's choice standing.
    again.require(["eval", *words], path, needed, [name for name in typed if name != "env" or env])
    env = env or scene.env
    if not env:
        raise SurefootError(f"{path} is not in a run folder, so its environment is unknown. Add --env ENV.")
    kwargs = typed.get("env_kwargs", {})
    kwargs = again.with_objects(scene.kwargs, kwargs) if scene.has_objects else {**scene.kwargs, **kwargs}
    options = {name: value for name, value in typed.items() if name in settings_of(EvalOptions)}
    options = {"max_steps": scene.max_steps, **options, "env_kwargs": kwargs}
    score = evaluate(load(path, encoder=typed.get("encoder")), env, trace=typed.get("trace"), **options)

    arguments = "".join(f" {name}={value!r}" for name, value in kwargs.items())
    lines = [f"{path} on {env}{arguments}", report.score_text(score)]
    if typed.get("trace"):
        lines.append(f"Every step is in {typed['trace']}.")
    data = {"policy": path, "env": env, "env_kwargs": kwargs, "steps": score.lengths.sum()}
    data |= {"seconds": time.monotonic() - started, "eval": report.score_data(score)}
    return report.Report("\n".join(lines), data)


def _scene(path: Path, env: str | None) -> Scene:
    saved = SavedRun.around(path)
    return Scene() if saved is None else saved.scene(env)
