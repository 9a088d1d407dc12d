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

    batch_steps: words.BatchSteps = 4096
    step_rule: StepRuleSetting = TrustRegion()

    @property
    def rule(self) -> StepRule:
        return self.step_rule
