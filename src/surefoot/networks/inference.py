"""The networks that infer a task from a trial so far (Zintgraf et al., 2020)."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot.envs.batch import Leaves
from surefoot.envs.spaces import Space
from surefoot.maths.distributions import Gaussian
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.layers import GRU, Dense


class Step(NamedTuple):
    """A transition as the encoder and the decoders read it: normalised observations and rewards."""

    observation: Leaves
    action: Float[Array, "*batch action"]
    reward: Float[Array, "*batch"]
    successor: Leaves
    """The true next observation, to which the reward belongs, from before any reset."""
    ended: Bool[Array, "*batch"]


def action_features(actions: Space, action: Leaves) -> Float[Array, "*batch feature"]:
    """An action as features: one-hot if discrete; if continuous, clipped to its bounds on the actor's ±1 scale."""
    parts = []
    for leaf, part in zip(actions.leaves, action, strict=True):
        if leaf.is_discrete:
            parts.append(jax.nn.one_hot(part, int(leaf.nvec.max())).reshape(*part.shape[:-1], -1))
        else:
            parts.append(jnp.where(leaf.bounded.ravel(), jnp.clip(part, -1, 1), part))
    return jnp.concatenate(parts, axis=-1)


def action_size(actions: Space) -> int:
    return sum(leaf.size * (int(leaf.nvec.max()) if leaf.is_discrete else 1) for leaf in actions.leaves)


class TaskEncoder(eqx.Module):
    """A GRU over embeddings of (a, s′, r), whose state gives a Gaussian belief. The zero state gives the prior."""

    observations: StandardEncoder | OwnEncoder
    embeddings: dict[str, Dense]
    gru: GRU
    head: Dense

    def __init__(
        self,
        spaces: tuple[Space, Space],
        embedding_sizes: tuple[int, int, int],
        memory_size: int,
        latent_size: int,
        *,
        encoder: Any,
        key: PRNGKeyArray,
    ) -> None:
        keys = iter(jax.random.split(key, 6))
        self.observations = make_encoder(encoder, spaces[0], key=next(keys))
        inputs = {"action": action_size(spaces[1]), "state": feature_size(self.observations) + 1, "reward": 1}
        self.embeddings = {
            name: Dense.make(size, width, gain=math.sqrt(2), key=next(keys))
            for (name, size), width in zip(inputs.items(), embedding_sizes, strict=True)
            if width
        }
        self.gru = GRU(sum(embedding_sizes), memory_size, key=next(keys))
        self.head = Dense.make(memory_size, 2 * latent_size, key=next(keys))

    def belief(self, hidden: Float[Array, "*batch memory"]) -> Gaussian:
        mean, log_variance = jnp.split(self.head(hidden), 2, axis=-1)
        return Gaussian(mean, log_variance / 2)

    def after(self, hidden: Float[Array, "*batch memory"], step: Step) -> Float[Array, "*batch memory"]:
        return self.gru(self._drive(step), hidden)

    def beliefs(self, steps: Step, window: int | None = None) -> Gaussian:
        """For steps shaped (trial, time): the prior, and the belief after each. Gradients stop every `window` steps."""

        def advance(hidden: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            if window is not None:
                hidden = jnp.where(now[1] % window == 0, jax.lax.stop_gradient(hidden), hidden)
            return (self.gru(now[0], hidden),) * 2

        drive = self._drive(steps).swapaxes(0, 1)
        blank = jnp.zeros((drive.shape[1], self.gru.size), drive.dtype)
        _, hidden = jax.lax.scan(advance, blank, (drive, jnp.arange(len(drive))))
        return self.belief(jnp.concatenate([blank[None], hidden]).swapaxes(0, 1))

    def _drive(self, step: Step) -> Array:
        state = jnp.concatenate([self.observations(step.successor), step.ended[..., None]], axis=-1)
        inputs = {"action": step.action, "state": state, "reward": step.reward[..., None]}
        embedded = [jax.nn.relu(self.embeddings[name](inputs[name])) for name in inputs if name in self.embeddings]
        return self.gru.from_input(jnp.concatenate(embedded, axis=-1))
