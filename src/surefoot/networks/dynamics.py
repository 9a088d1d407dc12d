"""A learned one-step dynamics model, for an environment whose observation is one continuous array."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.maths.average import TINY, Average
from surefoot.maths.descent import Values
from surefoot.maths.moments import Moments
from surefoot.networks.actor import output_size
from surefoot.networks.layers import MLP, Dense

Net = tuple[MLP, Dense]


class Moves(NamedTuple):
    """Real transitions. An input is the flat observation, and then the action's features."""

    inputs: Float[Array, "*batch input"]
    change: Float[Array, "*batch entry"]
    reward: Float[Array, "*batch"]
    terminated: Bool[Array, "*batch"]


class Dynamics(eqx.Module):
    """s′ = s + net(s, a). A second network gives the reward, and a third tells from s′ whether that is the end."""

    nets: dict[str, Net]
    inputs: Moments
    changes: Moments
    rewards: Moments

    @staticmethod
    def make(spec: EnvSpec, hidden_sizes: tuple[int, ...], key: PRNGKeyArray) -> "Dynamics":
        size = spec.observations.size
        inputs = size + output_size(spec.actions)
        shapes, nets = {"change": (inputs, size), "reward": (inputs, 1), "ending": (size, 1)}, {}
        for (name, (first, last)), keys in zip(shapes.items(), jax.random.split(key, (3, 2)), strict=True):
            sizes = first, *hidden_sizes
            # Tanh layers start out odd, and take thousands of updates to learn an ending on both sides of zero.
            hidden = MLP(sizes, "relu" if name == "ending" else "tanh", key=keys[0])
            nets[name] = hidden, Dense.make(sizes[-1], last, gain=0.01, key=keys[1])
        return Dynamics(nets, Moments.empty((inputs,)), Moments.empty((size,)), Moments.empty())

    def __call__(self, inputs: Float[Array, "*batch input"]) -> Moves:
        change = jnp.sqrt(self.changes.variance) * self._output("change", inputs)
        reward = self.rewards.mean + jnp.sqrt(self.rewards.variance) * self._output("reward", inputs)[..., 0]
        return Moves(inputs, change, reward, self._ending(inputs, change) > 0)

    def loss(self, moves: Moves, nets: dict[str, Net]) -> tuple[Array, Values]:
        """The total loss with these `nets`, and its terms. Squared errors are relative to the targets' variances."""
        model = dataclasses.replace(self, nets=nets)
        change = moves.change / (jnp.sqrt(self.changes.variance) + TINY)
        reward = (moves.reward - self.rewards.mean) / (jnp.sqrt(self.rewards.variance) + TINY)
        ending = model._ending(moves.inputs, moves.change)
        errors = {
            "dynamics_loss": jnp.mean((model._output("change", moves.inputs) - change) ** 2, axis=-1),
            "reward_model_loss": (model._output("reward", moves.inputs)[..., 0] - reward) ** 2,
            "ending_loss": optax.sigmoid_binary_cross_entropy(ending, moves.terminated),
        }
        values = jax.tree.map(jnp.mean, errors)
        return sum(values.values(), start=jnp.zeros(())), values

    def including(self, moves: Moves, average: Average) -> "Dynamics":
        """Update the running statistics. Changes are scaled but not centred, so a zero output means s′ = s."""
        changes = self.changes.merged(average.count, jnp.zeros_like(self.changes.mean), average(moves.change**2))
        inputs, rewards = self.inputs.including(moves.inputs, average), self.rewards.including(moves.reward, average)
        return dataclasses.replace(self, inputs=inputs, changes=changes, rewards=rewards)

    def _output(self, name: str, inputs: Array) -> Array:
        size, (hidden, head) = inputs.shape[-1], self.nets[name]
        return head(hidden(jnp.clip((inputs - self.inputs.mean[:size]) / self.inputs.std[:size], -10, 10)))

    def _ending(self, inputs: Array, change: Array) -> Array:
        return self._output("ending", inputs[..., : change.shape[-1]] + change)[..., 0]


def model_inputs(observation: Float[Array, "*batch entry"], actions: Space, action: Leaves) -> Array:
    """The observation and the action, in the environment's units: clipped if continuous, and one-hot if discrete."""
    parts = [observation]
    for leaf, part in zip(actions.leaves, action, strict=True):
        flat, low, high = part.reshape(*observation.shape[:-1], -1), leaf.low.ravel(), leaf.high.ravel()
        if leaf.is_discrete:
            parts += [jax.nn.one_hot(flat[..., i] - low[i], count) for i, count in enumerate(leaf.nvec)]
        else:
            parts.append(jnp.clip(flat, low.astype("float32"), high.astype("float32")))
    return jnp.concatenate(parts, axis=-1)
