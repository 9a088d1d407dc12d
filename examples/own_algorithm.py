"""An algorithm written outside Surefoot: advantage-weighted regression (Peng et al., 2019), on fresh batches.

surefoot train examples/own_algorithm.py:AWR CartPole-v1 --temperature 0.5
"""

import dataclasses
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import surefoot as sf
from surefoot import parts


class State(eqx.Module):
    """Everything that changes. Surefoot saves and restores it."""

    model: parts.Model
    moments: optax.OptState
    stream: parts.Stream
    key: jax.Array


class AWR(sf.Algorithm):
    """Imitate your own actions, each weighted by exp(advantage / temperature)."""

    temperature: Annotated[float, parts.About("Lower is greedier.", above=0)] = 1.0
    gamma: Annotated[float, parts.About("The discount.", at_least=0, at_most=1)] = 0.99
    batch_steps: Annotated[int, parts.About("Environment steps an update.", at_least=1)] = 2048
    learning_rate: Annotated[float, parts.About("Adam's rate.", above=0)] = 1e-3

    def init(self, envs, horizon, key):
        model_key, env_key, key = jax.random.split(key, 3)
        model = parts.Model.make(envs.spec, key=model_key)
        moments = optax.adam(self.learning_rate).init((model.actor, model.critic.network))
        return State(model, moments, parts.Stream.start(envs.batch(), model, env_key), key)

    def step(self, envs, state):
        collect_key, key = jax.random.split(state.key)
        steps = max(1, self.batch_steps // envs.num_envs)
        stream, rollout = parts.collect(envs.batch(), state.model, state.stream, steps, collect_key)
        model, moments, values = self.update(state.model, state.moments, rollout)
        return State(model, moments, stream, key), parts.Metrics(parts.Tally.of(rollout.transition), values)

    def update(self, model, moments, rollout):
        taken, samples = rollout.transition, parts.Samples.of(rollout, model.normaliser)
        value, next_value = (model.value(seen) for seen in (rollout.view.observation, taken.successor))
        advantage = parts.gae(
            taken.reward, value, next_value, taken.terminated, taken.truncated, gamma=self.gamma, gae_lambda=0.95
        )
        advantage, target = samples.arrange((advantage, advantage + value))
        weight = jnp.minimum(jnp.exp(samples.average.standardise(advantage) / self.temperature), 20.0)
        critic = model.critic.rescaled_for(target, samples.average)

        def loss(networks):
            actor, value_network = networks
            error = value_network(samples.inputs)[..., 0] - critic.to_outputs(target)
            return samples.average(error**2 - weight * actor(samples.inputs).log_prob(samples.action))

        def descend(_, carry):
            networks, moments = carry
            change, moments = optax.adam(self.learning_rate).update(jax.grad(loss)(networks), moments)
            return optax.apply_updates(networks, change), moments

        (actor, network), moments = jax.lax.fori_loop(0, 20, descend, ((model.actor, critic.network), moments))
        normaliser = model.normaliser.including(rollout.view.observation, rollout.average)
        critic = dataclasses.replace(critic, network=network)
        model = dataclasses.replace(model, actor=actor, critic=critic, normaliser=normaliser)
        return model, moments, {"mean_weight": samples.average(weight)}

    def policy(self, state):
        return sf.Policy(state.model)
