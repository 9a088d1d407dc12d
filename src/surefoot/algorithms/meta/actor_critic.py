"""variBAD's loss for its policy, on whole trials: A2C's or PPO's."""

import dataclasses
from typing import TYPE_CHECKING, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from surefoot.experience.trials import Trials
from surefoot.maths.average import Average
from surefoot.maths.descent import Values
from surefoot.maths.distributions import Gaussian
from surefoot.maths.returns import gae
from surefoot.networks.belief_model import BeliefModel, Context
from surefoot.networks.network import Inputs
from surefoot.updates.critics import value_error
from surefoot.updates.policy_gradient import clipped_objective

if TYPE_CHECKING:
    from surefoot.algorithms.meta.varibad import VariBAD

PolicyLearner = Literal["ppo", "a2c"]
ValueLoss = Literal["clipped-huber", "huber", "clipped", "plain"]


class PolicyBatch(eqx.Module):
    """Trials, with each step's old log-probability, value and advantage. Values are in the critic's own units."""

    trials: Trials
    context: Context
    log_prob: Float[Array, "trial time"]
    value: Float[Array, "trial time"]
    target: Float[Array, "trial time"]
    advantage: Float[Array, "trial time"]


def value_loss(kind: ValueLoss, value: Array, old: Array, target: Array, clip: float) -> Array:
    """The authors' four value losses. Near an error of zero, clipped-huber is x²/4 and the others are x²/2."""
    return value_error(kind, value, target, old, clip) / (4 if kind == "clipped-huber" else 2)


def policy_batch(varibad: "VariBAD", model: BeliefModel, trials: Trials) -> tuple[BeliefModel, PolicyBatch]:
    """The model, with its critic rescaled for the new returns, and the batch of advantages and targets."""
    assert model.spec.tasks is not None
    taken, average = trials.transition, Average(trials.transition.valid)
    before, after = _beliefs(model, trials, varibad.truncation)
    context = model.context(before, trials.noise, trials.view.hints)
    inputs = _inputs(model, trials, context)
    value = model.critic.to_values(model.critic.network(inputs))
    # The return runs on through the ends of episodes, so that exploring in one pays in the next.
    last = ~jnp.pad(taken.valid[:, 1:], ((0, 0), (0, 1)))
    over = jnp.cumsum(taken.finished, axis=1) == model.spec.tasks.trial_episodes
    beyond = model.context(after, trials.noise, trials.view.hints)
    beyond_inputs = model.embedded(model.normaliser(taken.successor), None, jnp.zeros_like(last), beyond)
    next_value = jnp.where(last, model.critic.to_values(model.critic.network(beyond_inputs)), jnp.roll(value, -1, 1))
    terminal = over & taken.terminated if varibad.bootstrap_trials else over
    steps = taken.reward.T, value.T, next_value.T, terminal.T, last.T
    advantage = jnp.where(taken.valid, gae(*steps, gamma=varibad.gamma, gae_lambda=varibad.gae_lambda).T, 0.0)
    target = value + advantage
    critic = model.critic.rescaled_for(target, average)
    scaled = average.standardise(advantage) if varibad.learner == "ppo" else advantage / critic.scale
    log_prob, old = model.actor(inputs).log_prob(trials.action), critic.network(inputs)[..., 0]
    batch = PolicyBatch(trials, context, log_prob, old, critic.to_outputs(target), scaled)
    return dataclasses.replace(model, critic=critic), batch


def policy_loss(varibad: "VariBAD", model: BeliefModel, batch: PolicyBatch) -> tuple[Scalar, Values]:
    """The A2C or PPO loss, and its terms."""
    trials, context = batch.trials, batch.context
    if varibad.joint:
        context = model.context(_beliefs(model, trials, varibad.truncation)[0], trials.noise, trials.view.hints)
    inputs, average = _inputs(model, trials, context), Average(trials.transition.valid)
    new, value = model.actor(inputs), model.critic.network(inputs)[..., 0]
    log_ratio = jnp.where(trials.transition.valid, new.log_prob(trials.action) - batch.log_prob, 0.0)
    if varibad.learner == "ppo":
        objective = clipped_objective(jnp.exp(log_ratio), batch.advantage, varibad.clip)
        error = value_loss(varibad.value_loss, value, batch.value, batch.target, varibad.clip)
    else:
        objective, error = log_ratio * batch.advantage, (value - batch.target) ** 2
    each = {"policy_loss": -objective, "value_loss": error, "entropy": new.entropy()}
    values = jax.tree.map(average, each | {"kl": jnp.expm1(log_ratio) - log_ratio})
    actor_loss, critic_loss = values["policy_loss"], varibad.value_weight * values["value_loss"]
    return actor_loss + critic_loss - varibad.entropy_weight * values["entropy"], values


def _beliefs(model: BeliefModel, trials: Trials, truncation: int | None) -> tuple[Gaussian | None, Gaussian | None]:
    """The beliefs before and after each step."""
    if model.inference is None:
        return None, None
    beliefs = model.inference.beliefs(trials.trajectory(model).steps(model), truncation)
    return jax.tree.map(lambda part: part[:, :-1], beliefs), jax.tree.map(lambda part: part[:, 1:], beliefs)


def _inputs(model: BeliefModel, trials: Trials, context: Context) -> Inputs:
    return model.embedded(model.normaliser(trials.view.observation), trials.view.mask, trials.boundary, context)
