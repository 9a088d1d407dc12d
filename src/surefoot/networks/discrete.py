"""Off-policy networks for discrete actions: a softmax actor, and critics with a value for each action."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.maths.distributions import Categorical
from surefoot.networks.branches import branches_of
from surefoot.networks.network import Architecture, Network

Choice = Int[Array, "*batch branch"] | Categorical
"""The actions that were taken, or a distribution over actions."""


class SoftmaxActor(eqx.Module):
    network: Network = eqx.field(metadata=trees.stored_as(""))
    actions: Space = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, architecture: Architecture, *, key: PRNGKeyArray) -> None:
        outputs = int(branches_of(spec.actions).sizes.sum())
        self.network = Network(spec.observations, architecture, outputs, head_gain=0.01, key=key)
        self.actions = spec.actions

    def __call__(self, observation: Leaves, mask: Array | None = None) -> Categorical:
        branches = branches_of(self.actions)
        return Categorical.masked(branches.table(self.network.step(observation, None)[0]), branches.allowed(mask))

    def step(self, observation: Leaves, mask: Array | None, *_: object) -> tuple[Categorical, None]:
        return self(observation, mask), None

    def blank_memory(self, *batch: int) -> None:
        return None

    def to_env(self, action: Array) -> Leaves:
        return branches_of(self.actions).to_env(action)


class DiscreteCritic(eqx.Module):
    """Q(observation, ·), for each of its outputs. An action's value is the sum of its branches' values.

    If `dueling`, Q = V + A − mean(A) (Wang et al., 2016), and each branch has an equal part of V.
    """

    network: Network = eqx.field(metadata=trees.stored_as(""))
    actions: Space = eqx.field(static=True)
    outputs: int = eqx.field(static=True)
    dueling: bool = eqx.field(static=True)

    def __init__(
        self, spec: EnvSpec, architecture: Architecture, outputs: int = 1, *, dueling: bool = True, key: PRNGKeyArray
    ) -> None:
        width = int(branches_of(spec.actions).sizes.sum()) + dueling
        self.network = Network(spec.observations, architecture, outputs * width, is_critic=True, head_gain=0.1, key=key)
        self.actions, self.outputs, self.dueling = spec.actions, outputs, dueling

    def table(self, observation: Leaves) -> Float[Array, "*batch output branch choice"]:
        branches, (flat, _) = branches_of(self.actions), self.network.step(observation, None)
        flat = flat.reshape(*flat.shape[:-1], self.outputs, -1)
        if not self.dueling:
            return branches.table(flat)
        value, advantage = flat[..., :1, None], branches.table(flat[..., 1:])
        mean = jnp.sum(advantage * jnp.asarray(branches.real / branches.sizes[:, None], float), axis=-1, keepdims=True)
        return value / len(branches.sizes) + advantage - mean

    def __call__(self, observation: Leaves, action: Choice) -> Float[Array, "*batch output"]:
        return value_of(self.table(observation), action)

    def times(self, factor: Array) -> "DiscreteCritic":
        """The critic whose values are `factor` times these. There may be a factor for each output."""
        each = jnp.repeat(jnp.broadcast_to(factor, self.outputs), branches_of(self.actions).sizes.sum() + self.dueling)
        return eqx.tree_at(lambda critic: critic.network, self, self.network.times(each))


def value_of(table: Float[Array, "*batch output branch choice"], action: Choice) -> Float[Array, "*batch output"]:
    """The table's value for an action, or its mean under a distribution."""
    if isinstance(action, Categorical):
        chances = jax.nn.softmax(action.logits)
    else:
        chances = jax.nn.one_hot(action, table.shape[-1])
    return jnp.sum(table * chances[..., None, :, :], axis=(-2, -1))
