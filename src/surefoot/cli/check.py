"""`surefoot check`."""

import shlex
import textwrap
from collections.abc import Sequence
from typing import Annotated, Any, final

import equinox as eqx

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.algorithms.safe.base import AbstractConstrained
from surefoot.cli import env_names
from surefoot.cli.flags import JSON, Flags, as_typed
from surefoot.cli.output import Report
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SurefootError
from surefoot.runs.checkup import examine
from surefoot.runs.options import Cost, EnvKwargs, EnvPython
from surefoot.settings import About, Settings, settings_of

_FIRST_CHOICES = ("walker", "maddpg", "maml", "cpo", "htrpo", "trpo")
"""From the most particular. The first that fits is the one to start from."""


@final
class Arguments(Settings):
    env: Annotated[str, About("ENV: an id such as CartPole-v1, or my_env.py:MyEnv.")]
    env_kwargs: EnvKwargs = eqx.field(default_factory=dict)
    env_python: EnvPython = None
    cost: Cost = None
    steps: Annotated[int, About("Random steps to take, if 20 seconds allow.", at_least=10, at_most=10**6)] = 2500


def run(words: Sequence[str]) -> Report:
    flags = Flags("check", "ENV [flags]", "Try an environment out, and say which algorithms fit.", positionals=("env",))
    flags.add("the command", JSON, defaults=False)
    flags.add("the check", settings_of(Arguments))
    typed = flags.parse(words)
    if "env" not in typed:
        raise SurefootError("Name an environment, as in `surefoot check my_env.py:MyEnv`.")
    given = Arguments(**{name: typed[name] for name in typed.keys() - JSON.keys()})
    env = given.env if given.env_python else env_names.spelled_out(given.env, must_exist=True)
    name, source = resolve(env, given.env_kwargs, python=given.env_python, cost=given.cost)
    findings, spec = examine(source, given.steps), source.spec
    lines = [name, f"  observations: {spec.observations}", f"  actions: {spec.actions}", ""]
    lines += [
        textwrap.fill(f"{level:8}{topic:14}{text}", 110, subsequent_indent=" " * 22) for level, topic, text in findings
    ]
    if any(finding.level == "problem" for finding in findings):
        raise SurefootError("\n".join(["Training would fail in this environment.", *lines]))
    barred = set[str]() if source.can_pause else {"htrpo", "cmaes", "ars"}
    barred |= {"htrpo" for level, topic, _ in findings if topic == "goals" and level != "ok"}
    fitting = [one for one in registry.ALGORITHMS if one not in barred and _fits(registry.shipped(one), spec)]
    command = _command(fitting, env, given, spec)
    lines += [
        "",
        textwrap.fill(f"These fit: {', '.join(fitting) or 'none'}.", 110),
        *([f"Start with:\n  {command}"] if command else []),
    ]
    data = {
        "env": name,
        "findings": [finding._asdict() for finding in findings],
        "algorithms": fitting,
        "command": command,
    }
    return Report("\n".join(lines), data)


def _fits(cls: Any, spec: EnvSpec) -> bool:
    return not registry.misfit(cls, spec) and (spec.num_costs > 0 or not issubclass(cls, AbstractConstrained))


def _command(fitting: list[str], env: str, given: Arguments, spec: EnvSpec) -> str | None:
    algorithm = next((name for name in (*_FIRST_CHOICES, *fitting) if name in fitting), None)
    if algorithm is None:
        return None
    words = ["surefoot", "train", algorithm, env, "--steps", "8e6" if algorithm == "maml" else "2e5"]
    words += ["--cost-limit", *["25"] * spec.num_costs] if algorithm == "cpo" else []
    words += (
        ["--env-kwargs", *(f"{name}={as_typed(value)}" for name, value in given.env_kwargs.items())]
        if given.env_kwargs
        else []
    )
    words += ["--cost", own_code.reference_to(given.cost)] if given.cost else []
    return shlex.join(words + (["--env-python", given.env_python] if given.env_python else []))
