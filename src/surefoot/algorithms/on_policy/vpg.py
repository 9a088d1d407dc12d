"""Vanilla policy gradient."""

from typing import final

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.gradient import AbstractPolicyGradient


@final
class VPG(AbstractPolicyGradient):
    """Vanilla policy gradient: one step for each large batch, against a well-fitted baseline.

    With `gae_lambda=1` it is REINFORCE with a baseline (Williams, 1992), and with `critic=False`, without one.
    """

    gae_lambda: words.GaeLambda = 0.97
