"""The built-in algorithms, by the names that the command line uses. Nothing here imports JAX."""

from typing import Any

from surefoot import own_code
from surefoot.envs.family import TWO_METHODS
from surefoot.errors import SurefootError, nearest

ALGORITHMS = {
    "vpg": "surefoot.algorithms.on_policy.vpg:VPG",
    "a2c": "surefoot.algorithms.on_policy.a2c:A2C",
    "ppo": "surefoot.algorithms.on_policy.ppo:PPO",
    "npg": "surefoot.algorithms.on_policy.npg:NPG",
    "trpo": "surefoot.algorithms.on_policy.trpo:TRPO",
    "cpo": "surefoot.algorithms.safe.cpo:CPO",
    "trpo-lagrangian": "surefoot.algorithms.safe.trpo_lagrangian:TRPOLagrangian",
    "ppo-lagrangian": "surefoot.algorithms.safe.ppo_lagrangian:PPOLagrangian",
    "htrpo": "surefoot.algorithms.hindsight.htrpo:HTRPO",
    "dqn": "surefoot.algorithms.off_policy.dqn:DQN",
    "ddpg": "surefoot.algorithms.off_policy.ddpg:DDPG",
    "td3": "surefoot.algorithms.off_policy.td3:TD3",
    "sac": "surefoot.algorithms.off_policy.sac:SAC",
    "bc": "surefoot.algorithms.offline.bc:BC",
    "iql": "surefoot.algorithms.offline.iql:IQL",
    "cmaes": "surefoot.algorithms.evolution.cmaes:CMAES",
    "ars": "surefoot.algorithms.evolution.ars:ARS",
    "maddpg": "surefoot.algorithms.teams.maddpg:MADDPG",
    "matd3": "surefoot.algorithms.teams.matd3:MATD3",
    "merl": "surefoot.algorithms.teams.merl:MERL",
    "maml": "surefoot.algorithms.meta.maml:MAML",
    "varibad": "surefoot.algorithms.meta.varibad:VariBAD",
    "piccolo": "surefoot.algorithms.assisted.piccolo:PicCoLO",
    "walker": "surefoot.graph.learning.walker:Walker",
}


def shipped(name: str) -> Any:
    """The class of a built-in algorithm, ignoring the letter case, hyphens and underscores of `name`."""
    by_letters = {_letters(known): reference for known, reference in ALGORITHMS.items()}
    if _letters(name) not in by_letters:
        raise SurefootError(
            f"There is no algorithm named {name!r}. {nearest(name, ALGORITHMS)} Your own is named as my.py:MyAlgorithm."
        )
    return own_code.load(by_letters[_letters(name)])


def name_of(algorithm: Any) -> str:
    """The name that a run records: a short one, or a reference to the user's own code."""
    reference = own_code.reference_to(algorithm)
    return next((name for name, known in ALGORITHMS.items() if known == reference), reference)


def require_fit(algorithm: Any, spec: Any) -> None:
    """Raise an error if the algorithm does not support the environment, naming the algorithms that do."""
    if reason := misfit(algorithm, spec):
        able = [cls.__name__ for cls in map(shipped, ALGORITHMS) if not (misfit(cls, spec) or cls.offline)]
        others = f"These can take it as it is: {', '.join(able)}." if able else ""
        gap = "" if reason.endswith("\n") else " "
        raise SurefootError(f"{type(algorithm).__name__} {reason}{gap}{others}".rstrip())


def misfit(algorithm: Any, spec: Any) -> str | None:
    """Why an algorithm, or its class, does not support an environment; or None if it does."""
    if spec.agents and not (algorithm.for_teams or algorithm.takes_teams):
        return f"trains one agent, but this environment is a team of {len(spec.agents)}."
    if algorithm.for_teams and not spec.agents:
        return "trains a team, but this environment has a single agent."
    if algorithm.for_tasks and spec.tasks is None:
        return f"learns from a family of tasks, but this environment has none. {TWO_METHODS}\n"
    return algorithm.refusal(spec)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
