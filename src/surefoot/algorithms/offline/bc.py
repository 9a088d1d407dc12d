"""Behaviour cloning."""

from typing import ClassVar, final

from jaxtyping import Array, ArrayLike, PRNGKeyArray

from surefoot.algorithms.offline.base import AbstractOffline, OfflineLearner
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.replay import Minibatch, Step
from surefoot.maths.descent import Values


@final
class BC(AbstractOffline):
    """Behaviour cloning: it learns to act as the logs did, good and bad alike. It needs no rewards.

    Pomerleau (1991).
    """

    reads_logged_rewards: ClassVar[bool] = False

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> OfflineLearner:
        return self.make_learner(spec, key, critic=False)

    def scaled_for(self, learner: OfflineLearner, rows: Step) -> OfflineLearner:
        return learner

    def update(
        self, learner: OfflineLearner, batch: Minibatch, noise: Array, decay: ArrayLike = 1.0
    ) -> tuple[OfflineLearner, Values]:
        return self.fit_actor(learner, batch, 1.0, decay)
