"""Makes the table of docs/choosing.md from what the algorithms say of themselves: python -m tests.choosing"""

import dataclasses

from gymnasium import spaces

from surefoot.algorithms import registry
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.envs.resolve import resolve
from surefoot.envs.spaces import Space
from surefoot.envs.team import joint_spaces
from surefoot.errors import SurefootError
from surefoot.settings import settings_of

SEEN = spaces.Box(-1, 1, (2,))
ACTIONS = {
    "Discrete": spaces.Discrete(3),
    "Continuous": spaces.Box(-1, 1, (1,)),
    "Unbounded": spaces.Box(-float("inf"), float("inf"), (1,)),
}


def _takes(cls, action):
    spec = resolve("surefoot/Bandit" if cls.for_tasks else "surefoot/BitFlip", {})[1].spec
    if cls.for_teams:
        seen, action = joint_spaces({"one": SEEN}, {"one": action})
        spec = dataclasses.replace(spec, observations=Space.of(seen, "observation"), agents=("one",))
    return not registry.misfit(cls, dataclasses.replace(spec, actions=Space.of(action, "action")))


def table():
    header = ["Algorithm", "For", *ACTIONS, "Memory", "Cost limit", "Hindsight", "`--devices`"]
    rows, plain = [header, ["---"] * len(header)], resolve("surefoot/Pendulum", {})[1].spec
    for cls in map(registry.shipped, [name for name in registry.ALGORITHMS if name != "walker"]):
        settings, goals = settings_of(cls), "goal environment" in (registry.misfit(cls, plain) or "")
        kind = "Teams" if cls.for_teams else "Task families" if cls.for_tasks else "Goals" if goals else "One agent"
        kind = "Logs" if cls.offline else kind + ", or teams" * cls.takes_teams
        flags = [_takes(cls, action) for action in ACTIONS.values()]
        flags += [_remembers(cls), "cost_limit" in settings, goals or "hindsight" in settings]
        flags.append(issubclass(cls, AbstractOnPolicy) and getattr(cls(), "estimator", None) is None)
        rows.append([f"`{cls.__name__}`", kind, *("yes" if flag else "" for flag in flags)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _remembers(cls):
    try:
        return cls(recurrent=True).recurrent if "recurrent" in settings_of(cls) else "memory_size" in settings_of(cls)
    except SurefootError:
        return False


if __name__ == "__main__":
    print(table(), end="")
