"""Advantage actor-critic."""

from typing import final

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.gradient import AbstractPolicyGradient


@final
class A2C(AbstractPolicyGradient):
    """Advantage actor-critic: one step for the actor and one for the critic, on each short batch.

    The synchronous form of Mnih et al. (2016), with n-step returns, and Adam in place of RMSProp.
    """

    batch_steps: words.BatchSteps = 256
    gae_lambda: words.GaeLambda = 1.0
    learning_rate: words.LearningRate = 7e-4
    critic_epochs: words.CriticEpochs = 1
    minibatch_size: words.MinibatchSize = None
    max_gradient_norm: words.MaxGradientNorm = 0.5
