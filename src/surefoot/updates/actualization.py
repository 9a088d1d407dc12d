"""The actualization network of MERL's authors: a prediction of how a step's whole episode turns out."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.replay import Minibatch
from surefoot.maths.average import Average
from surefoot.maths.descent import Optimiser, Values
from surefoot.networks.network import Architecture
from surefoot.networks.q_model import ActionCritic


def actualization_error(prediction: Array, outcome: Array, eta: float, scale: float) -> Float[Array, "*batch"]:
    """(A − z)², where z = η·k·G + (1 − η)·A has no gradient. It is least at A = k·E[G]."""
    return (prediction - (eta * scale * outcome + (1 - eta) * jax.lax.stop_gradient(prediction))) ** 2


class Actualization(eqx.Module):
    """The actualization network and its optimiser state. It has no target network, and does not bootstrap."""

    network: ActionCritic
    opt_state: PyTree = eqx.field(metadata=trees.stored_as("moments"))

    @staticmethod
    def make(spec: EnvSpec, encoder: Any, optimiser: Optimiser, key: PRNGKeyArray) -> "Actualization":
        network = ActionCritic(spec, Architecture((100, 100), "elu", encoder=encoder), key=key)
        return Actualization(network, optimiser.init(network))

    def times(self, factor: Array) -> "Actualization":
        return Actualization(self.network.times(factor), self.opt_state)

    def fit(self, batch: Minibatch, eta: float, scale: float, optimiser: Optimiser) -> tuple["Actualization", Values]:
        """One gradient step, on the rows whose episodes have finished."""

        def loss(network: ActionCritic) -> tuple[Scalar, Values]:
            prediction = network(batch.observation, batch.action)[:, 0]
            error = Average(batch.finished)(actualization_error(prediction, batch.episode_return, eta, scale))
            return error, {"actualization_loss": error}

        network, opt_state, values = optimiser.step(loss, self.network, self.opt_state)
        return trees.select(batch.finished.any(), Actualization(network, opt_state), self), values
