"""Multi-agent DDPG."""

from typing import ClassVar, final

from jaxtyping import Array, ArrayLike

from surefoot.algorithms.teams.base import AbstractTeam, CentralLearner, JointBatch
from surefoot.maths.descent import Values


@final
class MADDPG(AbstractTeam):
    """Multi-agent DDPG: for agents that cooperate or compete, each with its own centralised critic.

    Lowe et al. (2017).
    """

    num_critics: ClassVar[int] = 1

    def update(
        self, learner: CentralLearner, batch: JointBatch, noise: Array, decay: ArrayLike = 1.0
    ) -> tuple[CentralLearner, Values]:
        next_action = learner.target_actor(batch.successor).each(lambda own, e: own.choosing(own.mode(), e), noise[0])
        learner, values = self.fit_critics(learner, batch, next_action, decay)
        learner, found = self.improve_actor(learner, batch, noise[1], decay)
        return learner, values | found
