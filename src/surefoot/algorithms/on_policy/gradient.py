"""The update that VPG and A2C share: one Adam step along the policy gradient."""

from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.experience.samples import Samples
from surefoot.maths.average import Average
from surefoot.maths.descent import Values, adam_init, descend
from surefoot.networks.actor import Actor


class AbstractPolicyGradient(AbstractOnPolicy):
    """An on-policy algorithm that follows mean(∇log π·A), once a batch."""

    learning_rate: words.LearningRate = 3e-3

    def init_optimiser(self, actor: Actor) -> PyTree:
        return adam_init(actor)

    def improve(
        self, actor: Actor, optimiser: PyTree, samples: Samples, advantage: Array, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        def loss(actor: Actor, samples: Samples, average: Average) -> tuple[Scalar, Values]:
            distribution = actor(samples.inputs)
            entropy = average.share(distribution.entropy())
            policy_loss = -average.share(distribution.log_prob(samples.action) * advantage)
            return policy_loss - self.entropy_weight * entropy, {"policy_loss": policy_loss, "entropy": entropy}

        # One step only: after it, the batch no longer comes from the policy whose gradient is wanted.
        actor, optimiser, _, values = descend(
            loss,
            actor,
            optimiser,
            samples,
            samples.valid,
            rate=self.learning_rate * decay,
            max_norm=self.max_gradient_norm,
            axis_name=samples.axis_name,
            key=key,
        )
        return actor, optimiser, values
