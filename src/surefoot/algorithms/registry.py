"""The algorithms that ship, by the names that the command line uses. Nothing here imports JAX."""

from typing import Any

from surefoot import own_code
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
    "ddpg": "surefoot.algorithms.off_policy.ddpg:DDPG",
    "td3": "surefoot.algorithms.off_policy.td3:TD3",
    "sac": "surefoot.algorithms.off_policy.sac:SAC",
}


def shipped(name: str) -> Any:
    """The class of an algorithm that ships, whatever the letter case, hyphens and underscores of `name`."""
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
    """Refuse an environment that an algorithm cannot serve, with the names of those that can."""
    if reason := algorithm.refusal(spec):
        able = [cls.__name__ for cls in map(shipped, ALGORITHMS) if not cls.refusal(spec)]
        raise SurefootError(f"{type(algorithm).__name__} {reason} These can take it as it is: {', '.join(able)}.")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
