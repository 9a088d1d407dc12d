"""Multi-agent TD3."""

from typing import ClassVar, final

from jaxtyping import Array, ArrayLike

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.teams.base import AbstractTeam, CentralLearner, JointBatch
from surefoot.maths.descent import Values
from surefoot.updates.gradient_steps import delayed


@final
class MATD3(AbstractTeam):
    """Multi-agent TD3: MADDPG with two critics for each agent, target policy smoothing and delayed actor updates.

    Ackermann et al. (2019).
    """

    target_noise: words.TargetNoise = 0.2
    target_noise_clip: words.TargetNoiseClip = 0.5
    policy_delay: words.PolicyDelay = 2

    num_critics: ClassVar[int] = 2

    def update(
        self, learner: CentralLearner, batch: JointBatch, noise: Array, decay: ArrayLike = 1.0
    ) -> tuple[CentralLearner, Values]:
        target = learner.target_actor(batch.successor)
        next_action = target.each(lambda own, e: own.smoothed(e, self.target_noise, self.target_noise_clip), noise[0])
        learner, values = self.fit_critics(learner, batch, next_action, decay)
        learner, found = delayed(
            lambda old: self.improve_actor(old, batch, noise[1], decay), learner, self.policy_delay
        )
        return learner, values | found
