"""The pieces that an algorithm of your own is built from."""

from surefoot.algorithms.algorithm import Metrics
from surefoot.envs.envs import Envs
from surefoot.experience.replay import Minibatch, Replay
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.experience.samples import Samples
from surefoot.experience.tally import Tally
from surefoot.maths.descent import Optimiser
from surefoot.maths.returns import gae
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.networks.q_model import ActionStd, QModel, each_value
from surefoot.settings import About, Only, Settings
from surefoot.updates.exploration import Exploration
from surefoot.updates.gradient_steps import gradient_steps
from surefoot.updates.q_learning import Learner as QLearner
from surefoot.updates.q_learning import Targets
from surefoot.updates.schedule import Schedule

__all__ = [
    "About", "ActionStd", "Architecture", "Envs", "Exploration", "Metrics", "Minibatch", "Model", "Only", "Optimiser",
    "QLearner", "QModel", "Replay", "Rollout", "Samples", "Schedule", "Settings", "Stream", "Tally", "Targets",
    "collect", "each_value", "gae", "gradient_steps",
]  # fmt: skip
