"""Trust region policy optimisation."""

from typing import final

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.natural import AbstractNatural
from surefoot.algorithms.on_policy.step_rules import StepRule, StepRuleSetting, TrustRegion


@final
class TRPO(AbstractNatural):
    """Trust region policy optimisation: a natural step that is checked before it is kept.

    Schulman et al. (2015). Each update raises mean(ρ·A) while the mean KL from the old policy stays within `max_kl`.
    """

    gamma: words.Gamma = 0.995
    gae_lambda: words.GaeLambda = 0.97
    batch_steps: words.BatchSteps = 4096
    step_rule: StepRuleSetting = TrustRegion()

    @property
    def rule(self) -> StepRule:
        return self.step_rule
