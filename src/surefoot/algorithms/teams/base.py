"""What every method for teams has: a multi-headed actor, and learning from a replay."""

from typing import Annotated, Any, ClassVar

from jaxtyping import PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm
from surefoot.algorithms.off_policy.base import bounds_refusal
from surefoot.envs.simulator import EnvSpec
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import Spread
from surefoot.networks.sharing import Sharing
from surefoot.networks.team import TeamModel
from surefoot.settings import About


class AbstractTeam(Algorithm):
    for_teams: ClassVar[bool] = True

    gamma: words.Gamma = 0.95
    tau: words.Tau = 0.01
    learning_rate: words.LearningRate = 1e-3
    critic_learning_rate: words.CriticLearningRate = 1e-3
    schedule: words.ScheduleDecay = "constant"
    updates_per_step: words.UpdatesPerStep = 0.125
    minibatch_size: words.ReplayMinibatchSize = 256
    warmup_steps: words.WarmupSteps = 5000
    replay_size: words.ReplaySize = 1_000_000
    noise_std: words.NoiseStd = 0.2

    sharing: Annotated[
        Sharing, About("What agents with the same spaces share of their actor: all but a head each, all, or none.")
    ] = "trunk"
    hidden_sizes: words.HiddenSizes = (64, 64)
    activation: words.HiddenActivation = "relu"
    encoder: words.Encoder = None
    normalise_observations: words.NormaliseObservations = True

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        return bounds_refusal(spec)

    def policy(self, state: Any) -> Policy:
        return Policy(state.model)

    def init_model(self, spec: EnvSpec, spread: Spread, key: PRNGKeyArray, head_gain: float = 0.01) -> TeamModel:
        return TeamModel.make(
            spec,
            Architecture(self.hidden_sizes, self.activation),
            spread,
            self.sharing,
            encoder=self.encoder,
            normalise_observations=self.normalise_observations,
            head_gain=head_gain,
            key=key,
        )
