"""The pieces that an algorithm of your own is built from."""

from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.schedule import Schedule
from surefoot.envs.envs import Envs
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.experience.samples import Samples
from surefoot.experience.tally import Tally
from surefoot.maths.returns import gae
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.settings import About, Settings

__all__ = [
    "About", "Architecture", "Envs", "Metrics", "Model", "Rollout", "Samples", "Schedule", "Settings", "Stream",
    "Tally", "collect", "gae",
]  # fmt: skip
