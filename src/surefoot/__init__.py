"""Surefoot trains reinforcement-learning policies with JAX.

The public names are those here, in `surefoot.graph`, `surefoot.parts` and `surefoot.testing`. They load on first use,
so that the command's help and the environment workers never wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from surefoot import graph
    from surefoot.algorithms.algorithm import Algorithm
    from surefoot.algorithms.assisted.estimators import (
        DoublyRobust,
        NoBaseline,
        StateActionBaseline,
        StateBaseline,
        TrajectoryWise,
    )
    from surefoot.algorithms.assisted.piccolo import PicCoLO
    from surefoot.algorithms.evolution.ars import ARS
    from surefoot.algorithms.evolution.cmaes import CMAES
    from surefoot.algorithms.hindsight.htrpo import HTRPO
    from surefoot.algorithms.meta.maml import MAML
    from surefoot.algorithms.meta.varibad import VariBAD
    from surefoot.algorithms.off_policy.ddpg import DDPG
    from surefoot.algorithms.off_policy.dqn import DQN
    from surefoot.algorithms.off_policy.sac import SAC
    from surefoot.algorithms.off_policy.td3 import TD3
    from surefoot.algorithms.offline.bc import BC
    from surefoot.algorithms.offline.iql import IQL
    from surefoot.algorithms.on_policy.a2c import A2C
    from surefoot.algorithms.on_policy.npg import NPG
    from surefoot.algorithms.on_policy.ppo import PPO
    from surefoot.algorithms.on_policy.trpo import TRPO
    from surefoot.algorithms.on_policy.vpg import VPG
    from surefoot.algorithms.safe.cpo import CPO
    from surefoot.algorithms.safe.ppo_lagrangian import PPOLagrangian
    from surefoot.algorithms.safe.trpo_lagrangian import TRPOLagrangian
    from surefoot.algorithms.teams.maddpg import MADDPG
    from surefoot.algorithms.teams.matd3 import MATD3
    from surefoot.algorithms.teams.merl import MERL
    from surefoot.envs.env import Env, Outcome
    from surefoot.errors import SurefootError, SurefootWarning
    from surefoot.evaluation.adaptation import Adaptation, adapt
    from surefoot.evaluation.evaluate import evaluate
    from surefoot.evaluation.fitted_q import DataScore, evaluate_on_data
    from surefoot.experience.score import Score
    from surefoot.maths.trust_region import LocalProblem, natural_gradient_step, trust_region_step
    from surefoot.networks.policy import Policy
    from surefoot.storage.policy_file import load, save
    from surefoot.tools.diagnosis.diagnose import Diagnosis, diagnose
    from surefoot.tools.export.onnx_file import export
    from surefoot.training.many import train_many
    from surefoot.training.recorder import Run, Update
    from surefoot.training.train import resume, train
    from surefoot.updates.multipliers import AdamMultiplier, PIDMultiplier, ProjectedMultiplier, SoftplusMultiplier
    from surefoot.updates.step_rules import (
        AdamDirection,
        ExplicitFisher,
        HessianNoise,
        NaturalGradient,
        NormalisedGradient,
        StepRule,
        TrustRegion,
    )

__version__ = "0.1.0"

__all__ = [
    "A2C", "ARS", "BC", "CMAES", "CPO", "DDPG", "DQN", "HTRPO", "IQL", "MADDPG", "MAML", "MATD3", "MERL", "NPG", "PPO",
    "SAC", "TD3", "TRPO", "VPG", "AdamDirection", "AdamMultiplier", "Adaptation", "Algorithm", "DataScore", "Diagnosis",
    "DoublyRobust", "Env", "ExplicitFisher", "HessianNoise", "LocalProblem", "NaturalGradient", "NoBaseline",
    "NormalisedGradient", "Outcome", "PIDMultiplier", "PPOLagrangian", "PicCoLO", "Policy", "ProjectedMultiplier",
    "Run", "Score", "SoftplusMultiplier", "StateActionBaseline", "StateBaseline", "StepRule", "SurefootError",
    "SurefootWarning", "TRPOLagrangian", "TrajectoryWise", "TrustRegion", "Update", "VariBAD", "adapt", "diagnose",
    "evaluate", "evaluate_on_data", "export", "graph", "load", "natural_gradient_step", "resume", "save", "train",
    "train_many", "trust_region_step",
]  # fmt: skip
_HOMES = {
    "algorithms.algorithm": "Algorithm",
    "algorithms.assisted.estimators": "DoublyRobust NoBaseline StateActionBaseline StateBaseline TrajectoryWise",
    "envs.env": "Env Outcome",
    "errors": "SurefootError SurefootWarning",
    "evaluation.adaptation": "Adaptation adapt",
    "evaluation.evaluate": "evaluate",
    "evaluation.fitted_q": "DataScore evaluate_on_data",
    "experience.score": "Score",
    "maths.trust_region": "LocalProblem natural_gradient_step trust_region_step",
    "networks.policy": "Policy",
    "storage.policy_file": "load save",
    "tools.diagnosis.diagnose": "Diagnosis diagnose",
    "tools.export.onnx_file": "export",
    "training.many": "train_many",
    "training.recorder": "Run Update",
    "training.train": "resume train",
    "updates.multipliers": "AdamMultiplier PIDMultiplier ProjectedMultiplier SoftplusMultiplier",
    "updates.step_rules": "AdamDirection ExplicitFisher HessianNoise NaturalGradient NormalisedGradient StepRule "
    "TrustRegion",
}
"""Where each public name is, but for the algorithms, which the registry knows."""


def __getattr__(name: str) -> Any:
    if name in ("graph", "parts", "testing"):
        return importlib.import_module(f"surefoot.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'surefoot' has no attribute {name!r}")
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"surefoot.{module}"), name)
    return importlib.import_module("surefoot.algorithms.registry").shipped(name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
