"""`surefoot check`."""

import shlex
import textwrap
from collections.abc import Sequence
from typing import Annotated, Any, final

import equinox as eqx

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.cli import env_names
from surefoot.cli.flags import Flags, as_typed
from surefoot.cli.output import Report
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SurefootError
from surefoot.machine import usable_cores
from surefoot.options import Cost, EnvKwargs, EnvPython
from surefoot.settings import About, Settings, settings_of
from surefoot.tools.checkup import examine
from surefoot.withholding import withheld

_PREFERRED = ("walker", "maml", "cpo", "htrpo", "trpo")
"""Algorithms from the most specialised to the most general. The first that fits is recommended."""
_FRUGAL = ("dqn", "sac", "maddpg")
"""Those that need far fewer steps, for a slow environment."""
_STEPS = {"maml": 8e6, "sac": 5e4, "dqn": 1e5, "ppo": 5e5}
_USUAL_STEPS, _SLOW_STEPS_PER_SECOND = 2e5, 500
_LEARNING_STEPS_PER_SECOND = {"sac": 500, "dqn": 2000, "ppo": 8000, "maddpg": 1500, "htrpo": 2000}
_USUAL_LEARNING_STEPS_PER_SECOND, _COMPILING_SECONDS = 40_000, 15
"""These and those above are rough figures for a small CPU, with an environment that takes no time."""


@final
class Arguments(Settings):
    env: Annotated[str, About("ENV: an id such as CartPole-v1, or my_env.py:MyEnv.")]
    env_kwargs: EnvKwargs = eqx.field(default_factory=dict)
    env_python: EnvPython = None
    cost: Cost = None
    steps: Annotated[int, About("Random steps to take, if 20 seconds allow.", at_least=10, at_most=10**6)] = 2500


def run(words: Sequence[str]) -> Report:
    flags = Flags("check", "ENV [flags]", "Try an environment out, and say which algorithms fit.", {}, ("env",))
    flags.add("the check", settings_of(Arguments))
    given = Arguments(**flags.parse(words, missing="Name an environment, as in `surefoot check my_env.py:MyEnv`."))
    env = given.env if given.env_python else env_names.spelled_out(given.env, must_exist=True)
    name, source = resolve(env, given.env_kwargs, python=given.env_python, cost=given.cost)
    (findings, rate), spec = examine(source, given.steps), source.spec
    lines = [name, f"  observations: {spec.observations}", f"  actions: {spec.actions}", ""]
    for level, topic, text in findings:
        lines.append(textwrap.fill(f"{level:8}{topic:14}{text}", 110, subsequent_indent=" " * 22))
    if any(finding.level == "problem" for finding in findings):
        raise SurefootError("\n".join(["Training would fail in this environment.", *lines]))
    barred = set[str]() if source.can_pause else {"htrpo", "cmaes", "ars"}
    barred |= {"htrpo" for level, topic, _ in findings if topic == "goals" and level != "ok"}
    fitting = [one for one in registry.ALGORITHMS if one not in barred and _fits(registry.shipped(one), spec)]
    lines += ["", textwrap.fill(f"These fit: {', '.join(fitting) or 'none'}.", 110)]
    command = seconds = None
    if fitting:
        algorithm, steps, seconds = _advice(fitting, spec, rate, source.fixed_size is None)
        command = _command(algorithm, env, steps, given, spec, has_goals="htrpo" in fitting)
        lines.append(f"Start with this{_duration(seconds)}:\n  {command}")
    data = {"env": name, "findings": [finding._asdict() for finding in findings], "algorithms": fitting}
    return Report("\n".join(lines), data | {"command": command, "expected_seconds": seconds})


def _fits(cls: Any, spec: EnvSpec) -> bool:
    has_its_costs = spec.num_costs > 0 or getattr(cls, "cost_limit", None) is None
    return has_its_costs and not (cls.offline or registry.misfit(cls, spec))


def _advice(fitting: list[str], spec: EnvSpec, rate: float | None, can_share: bool) -> tuple[str, float, float | None]:
    """The algorithm to recommend, with its steps and seconds.

    `rate` is a Python environment's steps a second, and `can_share` whether workers help.
    """
    algorithm = next(name for name in (*_PREFERRED, *fitting) if name in fitting)
    algorithm = "ppo" if spec.agents and algorithm == "trpo" else algorithm
    if rate is None:
        return algorithm, _STEPS.get(algorithm, _USUAL_STEPS), None
    frugal = [name for name in _FRUGAL if name in fitting and (_takes_limits(name) or not spec.num_costs)]
    if rate < _SLOW_STEPS_PER_SECOND and frugal and not spec.tasks:
        algorithm = frugal[0]
    if can_share and algorithm not in ("dqn", "sac"):  # Those step one environment.
        rate *= usable_cores()
    steps = _STEPS.get(algorithm, _USUAL_STEPS)
    learning = steps / _LEARNING_STEPS_PER_SECOND.get(algorithm, _USUAL_LEARNING_STEPS_PER_SECOND)
    return algorithm, steps, _COMPILING_SECONDS + learning + steps / rate


def _takes_limits(algorithm: str) -> bool:
    return "cost_limit" in settings_of(registry.shipped(algorithm))


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 90:
        return ", which should take about a minute or less"
    length = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
    return f", which should take about {length}"


def _command(algorithm: str, env: str, steps: float, given: Arguments, spec: EnvSpec, *, has_goals: bool) -> str:
    words = ["surefoot", "train", algorithm, env, "--steps", f"{steps:.0e}".replace("e+0", "e")]
    words += ["--cost-limit", *["25"] * spec.num_costs] if _takes_limits(algorithm) and spec.num_costs else []
    words += ["--hindsight", "future"] if algorithm in ("dqn", "sac") and has_goals else []
    if given.env_kwargs:
        words += ["--env-kwargs", *(f"{name}={as_typed(value)}" for name, value in withheld(given.env_kwargs).items())]
    words += ["--cost", own_code.reference_to(given.cost)] if given.cost else []
    return shlex.join(words + (["--env-python", given.env_python] if given.env_python else []))
