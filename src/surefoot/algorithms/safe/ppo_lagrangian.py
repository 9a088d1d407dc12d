"""PPO with a price on each cost."""

from typing import Annotated, final

from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.proximal import AbstractProximal
from surefoot.algorithms.safe.base import SafeLearner
from surefoot.algorithms.safe.lagrangian import AbstractLagrangian
from surefoot.experience.samples import Samples
from surefoot.maths.descent import Values
from surefoot.networks.actor import Actor
from surefoot.settings import About


@final
class PPOLagrangian(AbstractProximal, AbstractLagrangian):
    """PPO on the reward less a learned price for each cost. It meets its limits late in training, not throughout.

    Ray et al. (2019), with the PID multiplier of Stooke et al. (2020) by default.
    """

    gamma: words.Gamma = 0.995
    initial_std: words.InitialStd = 0.6
    clip_costs: Annotated[
        bool,
        About(
            "With objective=clipped and penalty=objective: true clips the mixed advantage, and false clips the "
            "reward's surrogate alone."
        ),
    ] = True

    def improve_priced(
        self, learner: SafeLearner, samples: Samples, reward: Array, penalty: Array, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        if self.clip_costs or not self.learns_costs:
            return super().improve_priced(learner, samples, reward, penalty, decay, key)
        return self.improve(learner.model.actor, learner.actor_optimiser, samples, reward, decay, key, -penalty)
