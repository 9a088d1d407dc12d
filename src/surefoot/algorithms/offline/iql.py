"""Implicit Q-learning."""

import dataclasses
from typing import Annotated, final

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.offline.base import AbstractOffline, OfflineLearner
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.replay import Minibatch, Step
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.maths.moments import Moments
from surefoot.networks.critic import Critic
from surefoot.networks.network import Architecture, Inputs, Network
from surefoot.networks.q_model import ActionCritic, Critics, each_value
from surefoot.settings import About
from surefoot.updates.imitation import advantage_weights, expectile_loss
from surefoot.updates.optimisers import critic_optimiser


class ImplicitCritics(eqx.Module):
    """The Q critics, which predict in units of `reward_unit`. V is the model's own critic."""

    online: Critics
    targets: Critics
    opt_state: PyTree
    value_opt_state: PyTree
    reward_unit: Scalar
    advantage_unit: Scalar


@final
class IQL(AbstractOffline):
    """Implicit Q-learning: it imitates the better of the logged actions, and never values one that is not in the logs.

    Kostrikov et al. (2022).
    """

    gamma: words.Gamma = 0.99
    tau: words.Tau = 0.02
    expectile: Annotated[
        float, About("V is this expectile of Q. Nearer to 1, it is the best action's value.", at_least=0.5, below=1)
    ] = 0.7
    inverse_temperature: Annotated[
        float, About("β: a logged action's weight is exp(β·advantage). 0 is behaviour cloning.", at_least=0)
    ] = 3.0
    critic_optimiser: words.CriticOptimiser = "adam"
    critic_learning_rate: words.CriticLearningRate = 1e-3
    critic_hidden_sizes: words.CriticHiddenSizes = None
    critic_network: words.CriticNetwork = None

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> OfflineLearner:
        key, *keys = jax.random.split(key, 3)
        learner, optimiser = self.make_learner(spec, key, critic=True), critic_optimiser(self)
        online = tuple(ActionCritic(spec, Architecture.of(self), key=own) for own in keys)
        assert learner.model.critic
        opt_states = optimiser.init(online), optimiser.init(learner.model.critic.network)
        return dataclasses.replace(learner, critics=ImplicitCritics(online, online, *opt_states, *jnp.ones(2)))

    def scaled_for(self, learner: OfflineLearner, rows: Step) -> OfflineLearner:
        rewards = Moments.empty().including(rows.reward, Average(jnp.ones_like(rows.terminated)))
        returns, lengths = (jnp.zeros(len(rows.reward)).at[rows.episode].add(part) for part in (rows.reward, 1.0))
        spread = returns.max(where=lengths > 0, initial=-jnp.inf) - returns.min(where=lengths > 0, initial=jnp.inf)
        # The paper's unit is (best − worst return)/1,000 steps. That is nothing where episodes are alike, or only one.
        unit = jnp.maximum(spread / lengths.max(), jnp.sqrt(rewards.variance))
        units = {"reward_unit": rewards.magnitude, "advantage_unit": jnp.where(unit > 0, unit, rewards.magnitude)}
        scale = Moments(jnp.ones(()), jnp.zeros(()), rewards.magnitude**2)
        model = eqx.tree_at(lambda old: old.critic.targets, learner.model, scale)
        return dataclasses.replace(learner, model=model, critics=dataclasses.replace(learner.critics, **units))

    def update(
        self, learner: OfflineLearner, batch: Minibatch, noise: Array, decay: ArrayLike = 1.0
    ) -> tuple[OfflineLearner, Values]:
        own, critic, optimiser = learner.critics, learner.model.critic, critic_optimiser(self, decay)
        assert critic
        unit, seen = own.reward_unit, Inputs(batch.observation)
        q = unit * each_value(own.targets, batch.observation, batch.action).min(axis=-1)

        def value_loss(network: Network) -> tuple[Scalar, Values]:  # Equation 5.
            loss = expectile_loss((q - critic.to_values(network(seen))) / unit, self.expectile).mean()
            return loss, {"value_loss": unit**2 * loss}

        network, value_opt_state, values = optimiser.step(value_loss, critic.network, own.value_opt_state)
        value, next_value = (critic.to_values(network(each)) for each in (seen, Inputs(batch.successor)))
        weight = advantage_weights((q - value) / own.advantage_unit, self.inverse_temperature)
        learner, of_actor = self.fit_actor(learner, batch, weight, decay)  # Equation 7.

        def q_loss(critics: Critics) -> tuple[Scalar, Values]:  # Equation 6.
            target = (batch.reward + batch.discount * next_value) / unit
            loss = jnp.mean((each_value(critics, batch.observation, batch.action) - target[:, None]) ** 2, axis=0).sum()
            return loss, {"critic_loss": unit**2 * loss, "q": q.mean()}

        online, opt_state, of_critics = optimiser.step(q_loss, own.online, own.opt_state)
        targets = optax.incremental_update(online, own.targets, self.tau)
        own = ImplicitCritics(online, targets, opt_state, value_opt_state, unit, own.advantage_unit)
        model = dataclasses.replace(learner.model, critic=Critic(network, critic.targets))
        return dataclasses.replace(learner, model=model, critics=own), values | of_actor | of_critics
