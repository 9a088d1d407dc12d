"""Advantages from a critic, and fitting the critic to them."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.maths.average import Average
from surefoot.maths.descent import Optimiser, Values, descend
from surefoot.maths.lbfgs import minimise_with_rollback
from surefoot.maths.returns import gae
from surefoot.networks.critic import Critic
from surefoot.networks.network import Inputs, Memory, Network


class CriticState(eqx.Module):
    """The optimiser state, and a recurrent critic's hidden state for each environment."""

    opt_state: PyTree = eqx.field(metadata=trees.stored_as("moments"))
    memory: Memory


class Estimate(eqx.Module):
    """A critic's advantages and values for a rollout, in reward units."""

    advantage: Float[Array, "time env"]
    value: Float[Array, "time env"]
    memories: Memory = None
    """The critic's memory before each step, and after the last."""
    seen: Leaves | None = None
    """The critic's inputs, where they may differ from the actor's."""
    valid: Array | None = None
    """In a team, the steps that each agent's critic learns from, which may include those after it has left."""


def estimate(
    critic: Critic | None,
    state: CriticState | None,
    read: Callable[[Leaves], Leaves],
    rollout: Rollout,
    signal: Float[Array, "time env"],
    gamma: float,
    gae_lambda: float,
) -> Estimate:
    """The advantages of `signal`, a reward or a cost. `read` makes the critic's inputs. With none, values are 0."""
    transition, memories, seen = rollout.transition, None, None
    value = next_value = jnp.zeros_like(signal)
    if critic is not None and state is not None:
        seen = read(rollout.view.observation)
        outputs, after = critic.network.unroll(seen, state.memory, rollout.first)
        # The successor is read with this episode's memory, even where the next step belongs to another episode.
        next_outputs, _ = critic.network.step(read(transition.successor), after)
        if transition.successor_if_cut:
            if_cut, _ = critic.network.step(read(transition.successor_if_cut), after)
            next_outputs = trees.select(transition.truncated, if_cut, next_outputs)
        value, next_value = critic.to_values(outputs), critic.to_values(next_outputs)
        if after is not None and state.memory is not None:
            memories = jnp.concatenate([state.memory[None], after])
    # A step that is not valid becomes an ending worth nothing, so none of it reaches the step before.
    signal, value = jnp.where(transition.valid, signal, 0.0), jnp.where(transition.valid, value, 0.0)
    ended = transition.terminated | ~transition.valid
    advantage = gae(signal, value, next_value, ended, transition.truncated, gamma=gamma, gae_lambda=gae_lambda)
    return Estimate(advantage, value, memories, seen, transition.valid if transition.agents else None)


def value_error(
    kind: Literal["plain", "huber", "clipped", "clipped-huber"],
    output: Array,
    target: Array,
    before: Array,
    clip: float,
) -> Array:
    """Each sample's loss. A clipped one gains nothing from moving further than `clip` from `before`."""

    def error(guess: Array) -> Array:
        # Huber's is doubled, to be the squared error where that is small.
        return 2 * optax.huber_loss(guess, target) if "huber" in kind else (guess - target) ** 2

    if "clipped" in kind:
        return jnp.maximum(error(output), error(before + jnp.clip(output - before, -clip, clip)))
    return error(output)


@dataclasses.dataclass(frozen=True)
class CriticFit:
    """How a critic is fitted to its targets, advantage + value. For L-BFGS an epoch is an iteration."""

    optimiser: Optimiser
    """The optimiser's kind may also be "lbfgs"."""
    epochs: int = 10
    minibatch_size: int | None = 128
    loss: Literal["plain", "huber", "clipped"] = "plain"
    clip: float = 0.2
    penalty: float = 0.0
    normalise: bool = True

    def init(self, critic: Critic, num_envs: int) -> CriticState:
        opt_state = None if self.optimiser.kind == "lbfgs" else self.optimiser.init(critic.network)
        return CriticState(opt_state, critic.network.blank_memory(num_envs))

    def __call__(
        self,
        critic: Critic | None,
        state: CriticState | None,
        samples: Samples,
        found: Estimate,
        decay: Scalar,
        key: PRNGKeyArray,
    ) -> tuple[Critic | None, CriticState | None, Values]:
        if critic is None or state is None:
            return None, None, {}
        if found.valid is not None:
            samples = dataclasses.replace(samples, valid=samples.arrange(found.valid))
        average, memory = samples.average, None
        advantage, value = samples.arrange((found.advantage, found.value))
        target, before = value + advantage, critic.to_outputs(value)
        if self.normalise:
            # The first rescaling keeps the network's outputs, and later ones keep its values.
            fitted, critic = critic.is_fitted, critic.rescaled_for(target, average)
            before = jnp.where(fitted, critic.to_outputs(value), before)
        if found.memories is not None:
            samples, memory = samples.remembering(found.memories[:-1]), found.memories[-1]
        seen = samples.arrange(found.seen) or samples.inputs.observation
        data = dataclasses.replace(samples.inputs, observation=seen, mask=None), critic.to_outputs(target), before
        if self.optimiser.kind == "lbfgs":
            best = minimise_with_rollback(
                lambda network: self._loss(network, data, average)[0],
                critic.network,
                iterations=self.epochs,
                axis_name=samples.axis_name,
            )
            network, opt_state = best.params, None
            values = {"value_loss": best.loss, "critic_rollbacks": best.rollbacks}
        else:
            network, opt_state, _, values = descend(
                self._loss,
                critic.network,
                state.opt_state,
                data,
                samples.counts,
                optimiser=self.optimiser.decayed(decay),
                epochs=self.epochs,
                minibatch_size=samples.entries(self.minibatch_size),
                axis_name=samples.axis_name,
                key=key,
            )
        unexplained, total = average.moments(advantage)[1], average.moments(target)[1]
        values["explained_variance"] = jnp.where(total > 0, 1 - unexplained / jnp.where(total > 0, total, 1.0), 0.0)
        return dataclasses.replace(critic, network=network), CriticState(opt_state, memory), values

    def _loss(self, network: Network, data: tuple[Inputs, Array, Array], average: Average) -> tuple[Scalar, Values]:
        inputs, target, before = data
        error = value_error(self.loss, network(inputs)[..., 0], target, before, self.clip)
        if self.penalty:
            error += self.penalty * optax.tree.norm(network, squared=True)
        loss = average.share(error)
        return loss, {"value_loss": loss}
