"""A state-value critic that predicts in reward units while its network works at unit scale."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.envs.spaces import Space
from surefoot.maths.average import TINY, Average
from surefoot.maths.moments import Moments
from surefoot.networks.network import Architecture, Network


class Critic(eqx.Module):
    """V = mean + scale·network, by the running statistics of its targets (PopArt; van Hasselt et al., 2016).

    This is how rewards are normalised. Dividing the rewards themselves would move every target whenever the divisor
    moved, and would leave values in no fixed unit.
    """

    network: Network = eqx.field(metadata=trees.stored_as(""))
    targets: Moments

    @staticmethod
    def make(observations: Space, architecture: Architecture, *, extra_inputs: int = 0, key: PRNGKeyArray) -> "Critic":
        # A zero head gives zero advantages, and so no step, until there is a reward to learn from.
        network = Network(
            observations, architecture, 1, is_critic=True, head_gain=0.0, extra_inputs=extra_inputs, key=key
        )
        return Critic(network, Moments.empty())

    @property
    def is_fitted(self) -> Array:
        return self.targets.count > 0

    @property
    def scale(self) -> Scalar:
        # The floor keeps the network's outputs moderate when the targets are all nearly the same.
        return jnp.sqrt(self.targets.variance + (0.1 * self.targets.mean) ** 2) + TINY

    def to_values(self, outputs: Float[Array, "*batch 1"]) -> Float[Array, "*batch"]:
        return self.targets.mean + self.scale * outputs[..., 0]

    def to_outputs(self, values: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        return (values - self.targets.mean) / self.scale

    def rescaled_for(self, targets: Float[Array, "*batch"], average: Average) -> "Critic":
        """The critic with its statistics updated from `targets`, and its head rescaled to preserve its values.

        The first time, there is nothing to keep, and the values start from the targets' mean.
        """
        new = dataclasses.replace(self, targets=self.targets.including(targets, average))
        head, ratio = self.network.head, self.scale / new.scale
        kept = type(head)(ratio * head.weight, ratio * head.bias + new.to_outputs(self.targets.mean))
        return eqx.tree_at(lambda critic: critic.network.head, new, trees.select(self.is_fitted, kept, head))
