"""Which settings of each algorithm are searched, and over what."""

from collections.abc import Collection
from typing import Any, NamedTuple

from surefoot.algorithms import registry
from surefoot.algorithms.algorithm import Algorithm
from surefoot.settings import idle, settings_of


class Span(NamedTuple):
    """A range that is sampled log-uniformly."""

    low: float
    high: float


Space = dict[str, Span | list[Any]]

_GAMMAS, _ENTROPY = [0.9, 0.95, 0.98, 0.99, 0.995, 0.999], [0.0, 0.001, 0.01, 0.03]
_CRITIC: Space = {"gamma": _GAMMAS, "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0], "critic_learning_rate": Span(1e-4, 1e-2)}
_ON_POLICY: Space = _CRITIC | {"batch_steps": [512, 1024, 2048, 4096, 8192], "entropy_weight": _ENTROPY}
_NATURAL: Space = _ON_POLICY | {"max_kl": Span(1e-3, 0.1), "cg_damping": Span(0.01, 0.3)}
_PROXIMAL: Space = _ON_POLICY | {"learning_rate": Span(3e-5, 3e-3), "clip": [0.1, 0.2, 0.3], "epochs": [4, 10, 20]}
_REPLAY: Space = {
    "gamma": _GAMMAS[:-1],
    "learning_rate": Span(1e-4, 3e-3),
    "critic_learning_rate": Span(1e-4, 3e-3),
    "tau": Span(1e-3, 0.05),
}
_STEPS: Space = {"n_step": [1, 3, 5]}
_NOISE: Space = {"noise_std": Span(0.05, 0.5)}
_HEADROOM: Space = {"headroom": [0.1, 0.2, 0.4]}

_SPACES: dict[str, Space] = {
    "vpg": _ON_POLICY | {"learning_rate": Span(3e-4, 3e-2)},
    "a2c": _ON_POLICY | {"learning_rate": Span(1e-4, 1e-2), "batch_steps": [64, 128, 256, 512, 1024]},
    "ppo": _PROXIMAL,
    "npg": _NATURAL,
    "trpo": _NATURAL,
    "cpo": _NATURAL | _HEADROOM,
    "trpo-lagrangian": _NATURAL | _HEADROOM,
    "ppo-lagrangian": _PROXIMAL | _HEADROOM,
    "htrpo": {
        "gamma": [0.8, 0.9, 0.95, 0.98],
        "max_kl": Span(2e-3, 0.05),
        "barrier_weight": Span(0.01, 0.3),
        "critic_learning_rate": Span(1e-4, 3e-3),
        "goal_filter": [False, True],
    },
    "dqn": {name: values for name, values in _REPLAY.items() if name != "critic_learning_rate"}
    | _STEPS
    | {"epsilon_fraction": [0.03, 0.1, 0.3], "final_epsilon": [0.01, 0.02, 0.05, 0.1], "prioritised": [False, True]},
    "ddpg": _REPLAY | _STEPS | _NOISE,
    "td3": _REPLAY | _STEPS | _NOISE,
    "sac": _REPLAY | _STEPS,
    "bc": {"learning_rate": Span(1e-4, 3e-3), "minibatch_size": [64, 256, 1024], "activation": ["relu", "tanh"]},
    "iql": _REPLAY | {"expectile": [0.5, 0.7, 0.8, 0.9], "inverse_temperature": Span(0.3, 10)},
    "cmaes": {"weight_std": Span(0.03, 2), "population": [16, 32, 64, 128], "episodes": [1, 2, 4]},
    "ars": {"weight_std": Span(0.01, 0.3), "learning_rate": Span(5e-3, 0.2), "directions": [4, 8, 16, 32, 64]},
    "maddpg": _REPLAY | _NOISE,
    "matd3": _REPLAY | _NOISE,
    "merl": _REPLAY | _NOISE | {"gamma": [0.5, 0.8, 0.9, 0.95, 0.99]},
    "maml": {"inner_learning_rate": Span(0.01, 0.5), "max_kl": Span(3e-3, 0.05), "initial_std": Span(0.3, 2)},
    "varibad": {
        "gamma": _GAMMAS[:4],
        "learning_rate": Span(2e-4, 5e-3),
        "vae_learning_rate": Span(2e-4, 5e-3),
        "kl_weight": Span(0.01, 1),
        "entropy_weight": Span(3e-3, 0.1),
    },
    "piccolo": _CRITIC | {"batch_steps": [1024, 2048, 4096, 8192], "max_prediction_kl": Span(5e-3, 0.2)},
    "walker": {"learning_rate": Span(5e-4, 1e-2), "entropy_weight": Span(3e-3, 0.1), "dropout": [0.0, 0.1, 0.3]},
}
_COMMON: Space = _CRITIC | {"learning_rate": Span(1e-4, 1e-2), "max_kl": Span(1e-3, 0.1), "entropy_weight": _ENTROPY}


def space_of(algorithm: Algorithm, fixed: Collection[str]) -> Space:
    """The search space, less what is `fixed` or unused. A user's own algorithm gets the settings with usual names."""
    usual = {name: values for name, values in _COMMON.items() if name in settings_of(type(algorithm))}
    space, fixed = _SPACES.get(registry.name_of(algorithm), usual), {*fixed, *idle(algorithm)}
    return {name: values for name, values in space.items() if name not in fixed}


def drawn(space: Space, trial: Any) -> dict[str, Any]:
    """Sample a trial's settings. Floats are rounded to three digits, which is what a settings file will say."""
    return {
        name: float(f"{trial.suggest_float(name, *values, log=True):.3g}")
        if isinstance(values, Span)
        else trial.suggest_categorical(name, values)
        for name, values in space.items()
    }
