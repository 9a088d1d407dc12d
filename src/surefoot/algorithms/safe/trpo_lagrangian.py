"""TRPO with a price on each cost."""

from typing import final

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.natural import AbstractNatural
from surefoot.algorithms.on_policy.step_rules import StepRule, StepRuleSetting, TrustRegion
from surefoot.algorithms.safe.lagrangian import AbstractLagrangian


@final
class TRPOLagrangian(AbstractNatural, AbstractLagrangian):
    """TRPO on the reward less a learned price for each cost. It meets its limits late in training, not throughout.

    Ray et al. (2019), with the PID multiplier of Stooke et al. (2020) by default.
    """

    gamma: words.Gamma = 0.995
    gae_lambda: words.GaeLambda = 0.97
    batch_steps: words.BatchSteps = 4096
    initial_std: words.InitialStd = 0.6
    schedule: words.ScheduleDecay = "linear"
    max_kl: words.MaxKl = 0.02
    step_rule: StepRuleSetting = TrustRegion()

    @property
    def rule(self) -> StepRule:
        return self.step_rule
