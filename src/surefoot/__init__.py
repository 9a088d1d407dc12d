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
    from surefoot.algorithms.off_policy.sac import SAC
    from surefoot.algorithms.off_policy.td3 import TD3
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
    from surefoot.experience.score import Score
    from surefoot.maths.trust_region import LocalProblem, natural_gradient_step, trust_region_step
    from surefoot.networks.policy import Policy
    from surefoot.storage.policy_file import load, save
    from surefoot.tools.diagnosis.diagnose import Diagnosis, diagnose
    from surefoot.tools.export.onnx_file import export
    from surefoot.training.many import train_many
    from surefoot.training.recorder import Update
    from surefoot.training.train import resume, train
    from surefoot.training.trainer import Run
    from surefoot.updates.multipliers import (
        AdamMultiplier,
        PIDMultiplier,
        ProjectedMultiplier,
        SoftplusMultiplier,
    )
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

_HOMES = {
    "algorithms.algorithm": ["Algorithm"],
    "algorithms.assisted.estimators": [
        "DoublyRobust",
        "NoBaseline",
        "StateActionBaseline",
        "StateBaseline",
        "TrajectoryWise",
    ],
    "algorithms.assisted.piccolo": ["PicCoLO"],
    "algorithms.evolution.ars": ["ARS"],
    "algorithms.evolution.cmaes": ["CMAES"],
    "algorithms.hindsight.htrpo": ["HTRPO"],
    "algorithms.meta.maml": ["MAML"],
    "algorithms.meta.varibad": ["VariBAD"],
    "algorithms.off_policy.ddpg": ["DDPG"],
    "algorithms.off_policy.sac": ["SAC"],
    "algorithms.off_policy.td3": ["TD3"],
    "algorithms.on_policy.a2c": ["A2C"],
    "algorithms.on_policy.npg": ["NPG"],
    "algorithms.on_policy.ppo": ["PPO"],
    "updates.step_rules": [
        *("AdamDirection", "ExplicitFisher", "HessianNoise", "NaturalGradient", "NormalisedGradient"),
        *("StepRule", "TrustRegion"),
    ],
    "algorithms.on_policy.trpo": ["TRPO"],
    "algorithms.on_policy.vpg": ["VPG"],
    "algorithms.safe.cpo": ["CPO"],
    "updates.multipliers": ["AdamMultiplier", "PIDMultiplier", "ProjectedMultiplier", "SoftplusMultiplier"],
    "algorithms.safe.ppo_lagrangian": ["PPOLagrangian"],
    "algorithms.safe.trpo_lagrangian": ["TRPOLagrangian"],
    "algorithms.teams.maddpg": ["MADDPG"],
    "algorithms.teams.matd3": ["MATD3"],
    "algorithms.teams.merl": ["MERL"],
    "envs.env": ["Env", "Outcome"],
    "errors": ["SurefootError", "SurefootWarning"],
    "experience.score": ["Score"],
    "maths.trust_region": ["LocalProblem", "natural_gradient_step", "trust_region_step"],
    "networks.policy": ["Policy"],
    "evaluation.adaptation": ["Adaptation", "adapt"],
    "tools.diagnosis.diagnose": ["Diagnosis", "diagnose"],
    "evaluation.evaluate": ["evaluate"],
    "tools.export.onnx_file": ["export"],
    "training.recorder": ["Update"],
    "training.many": ["train_many"],
    "storage.policy_file": ["load", "save"],
    "training.trainer": ["Run"],
    "training.train": ["resume", "train"],
}

__all__ = [
    "A2C", "ARS", "CMAES", "CPO", "DDPG", "HTRPO", "MADDPG", "MAML", "MATD3", "MERL", "NPG", "PPO", "SAC", "TD3",
    "TRPO", "VPG", "AdamDirection", "AdamMultiplier", "Adaptation", "Algorithm", "Diagnosis", "DoublyRobust", "Env",
    "ExplicitFisher", "HessianNoise", "LocalProblem", "NaturalGradient", "NoBaseline", "NormalisedGradient", "Outcome",
    "PIDMultiplier", "PPOLagrangian", "PicCoLO", "Policy", "ProjectedMultiplier", "Run", "Score", "SoftplusMultiplier",
    "StateActionBaseline", "StateBaseline", "StepRule", "SurefootError", "SurefootWarning", "TRPOLagrangian",
    "TrajectoryWise", "TrustRegion", "Update", "VariBAD", "adapt", "diagnose", "evaluate", "export", "graph", "load",
    "natural_gradient_step", "resume", "save", "train", "train_many", "trust_region_step",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("graph", "parts", "testing"):
        return importlib.import_module(f"surefoot.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"surefoot.{module}"), name)
    raise AttributeError(f"module 'surefoot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
