"""Soft actor-critic."""

import dataclasses
import math
from typing import Annotated, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.off_policy.base import AbstractOffPolicy, Noise
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience.replay import Minibatch
from surefoot.maths.bounded import AbstractBounded, Action, Jittered, Squashed
from surefoot.maths.descent import Optimiser, Values
from surefoot.networks.network import Network
from surefoot.networks.q_model import ActionStd, BoundedActor, each_value
from surefoot.settings import About, Only
from surefoot.updates.optimisers import actor_optimiser, critic_optimiser
from surefoot.updates.q_learning import Learner, Targets

_FIXED_TEMPERATURE = 0.2
_REGULARISER = 1e-3
_WHEN_DETERMINISTIC = Only("with form='deterministic'", lambda sac: sac.form == "deterministic")


class SoftState(eqx.Module):
    """The temperature, with its optimiser's state where it is learned; and the state of a value network's optimiser."""

    log_temperature: Scalar
    temperature_opt_state: PyTree = eqx.field(metadata=trees.stored_as("temperature_moments"))
    value_opt_state: PyTree = eqx.field(metadata=trees.stored_as("value_moments"))

    def times(self, factor: Array) -> "SoftState":
        if self.temperature_opt_state is None:  # A fixed temperature stays a multiple of the reward scale.
            return self
        return dataclasses.replace(self, log_temperature=self.log_temperature + jnp.log(factor))


@final
class SAC(AbstractOffPolicy):
    """Soft actor-critic: a stochastic actor that also maximises its entropy. It needs the least tuning of its family.

    Haarnoja et al. (2018), in the modern form of their second paper by default.
    """

    n_step: Annotated[
        int | None,
        About("The n of n-step returns. None is 3, or 1 with hindsight, where more adds bias.", at_least=1, at_most=64),
    ] = None  # type: ignore[assignment]
    tau: words.Tau = 0.02
    form: words.SACForm = "modern"
    temperature: Annotated[
        float | None,
        About("A fixed entropy coefficient α, in reward units. None learns it in the modern form.", above=0),
        Only("to a form with entropy, not the deterministic one", lambda sac: sac.form != "deterministic"),
    ] = None
    initial_temperature: words.InitialTemperature = 1.0
    target_entropy: Annotated[
        float | None,
        About("The entropy that a learned temperature targets. None is minus the action dimension."),
        words.WITH_LEARNED_TEMPERATURE,
    ] = None
    target_update_interval: Annotated[
        int, About("Gradient steps between target network updates.", at_least=1, at_most=10**6)
    ] = 1
    noise_std: Annotated[words.NoiseStd, _WHEN_DETERMINISTIC] = 0.4

    @property
    def target_steps(self) -> int:
        return self.n_step or (1 if self.hindsight else 3)

    @property
    def learns_temperature(self) -> bool:
        return self.form == "modern" and self.temperature is None

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> Learner:
        if self.target_entropy is not None and self.target_entropy >= (most := spec.actions.size * math.log(2)):
            raise SettingError(
                f"No policy within these bounds has an entropy of {self.target_entropy:g}, so the temperature would "
                f"rise for ever. Set target_entropy below {most:.3g}.",
                "target_entropy",
            )
        stds = {
            "modern": ActionStd((-20.0, 2.0)),
            "value-network": ActionStd((-10.0, 5.0)),
            "deterministic": ActionStd(std=self.noise_std),
        }
        model_key, cost_key = jax.random.split(key)
        model = self.make_model(spec, stds[self.form], model_key, critics=2, state_critic=self.form == "value-network")
        first = self.initial_temperature if self.learns_temperature else _FIXED_TEMPERATURE
        log_temperature = jnp.full((), math.log(first), float)
        soft = SoftState(
            log_temperature,
            Optimiser(self.learning_rate).init(log_temperature) if self.learns_temperature else None,
            critic_optimiser(self).init(model.state_critic) if model.state_critic else None,
        )
        targets = Targets(state_critic=model.state_critic) if model.state_critic else Targets(critics=model.critics)
        return self.make_learner(spec, model, targets, cost_key, soft)

    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        targets, seen, unit = learner.targets, batch.observation, learner.reward_unit
        alpha = jnp.exp(learner.extra_state.log_temperature) if self.temperature is None else self.temperature / unit
        next_action, next_log_prob = _draw(learner.model.actor(batch.successor), noise[0])
        if targets.critics:
            next_value = each_value(targets.critics, batch.successor, next_action).min(axis=-1) - alpha * next_log_prob
        else:
            assert targets.state_critic
            next_value = targets.state_critic.step(batch.successor, None)[0][:, 0]
        fitted, values = learner.fit_critics(batch, next_value, next_action, critic_optimiser(self, decay))

        def actor_loss(actor: BoundedActor) -> tuple[Scalar, Values]:
            distribution = actor(seen)
            action, log_prob = _draw(distribution, noise[1])
            soft_value = each_value(fitted.model.critics, seen, action).min(axis=-1) - alpha * log_prob
            loss = jnp.mean(fitted.penalty(seen, action) - soft_value) + self.regulariser(distribution)
            return loss, {"soft_value": soft_value, "entropy": -log_prob.mean()}

        learner, found = fitted.fit_actor(actor_loss, actor_optimiser(self, decay))
        if self.form != "deterministic":
            values |= {"entropy": found["entropy"], "temperature": unit * alpha}
        if self.learns_temperature:
            learner = self._fit_temperature(learner, found["entropy"], decay)
        if self.form == "value-network":
            learner, values["value_loss"] = self._fit_state_critic(learner, batch, found["soft_value"], decay)
        due = learner.updates % self.target_update_interval == 0
        return learner.move_targets(critics=jnp.where(due, self.tau, 0.0)), values

    def regulariser(self, distribution: AbstractBounded) -> ArrayLike:
        """The penalty on the actor's outputs in the value-network and deterministic forms; otherwise 0."""
        if isinstance(distribution, Jittered):
            return _REGULARISER * jnp.mean(distribution.mode() ** 2)
        if self.form == "value-network" and isinstance(distribution, Squashed):
            return _REGULARISER * (jnp.mean(distribution.centre**2) + jnp.mean(distribution.log_std**2))
        return 0.0

    def _fit_temperature(self, learner: Learner, entropy: Scalar, decay: ArrayLike) -> Learner:
        own: SoftState = learner.extra_state
        wanted = -learner.model.spec.actions.size if self.target_entropy is None else self.target_entropy
        optimiser = Optimiser(self.learning_rate).decayed(decay)
        # The loss is log α·(entropy − target), so its gradient is the excess entropy.
        log_temperature, opt_state = optimiser.apply(entropy - wanted, own.log_temperature, own.temperature_opt_state)
        return dataclasses.replace(learner, extra_state=SoftState(log_temperature, opt_state, own.value_opt_state))

    def _fit_state_critic(
        self, learner: Learner, batch: Minibatch, target: Float[Array, " row"], decay: ArrayLike
    ) -> tuple[Learner, Scalar]:
        def loss(network: Network) -> tuple[Scalar, Values]:
            error = jnp.mean((network.step(batch.observation, None)[0][:, 0] - target) ** 2)
            return error, {"loss": error}

        assert learner.model.state_critic
        optimiser, own = critic_optimiser(self, decay), learner.extra_state
        network, opt_state, values = optimiser.step(loss, learner.model.state_critic, own.value_opt_state)
        model = dataclasses.replace(learner.model, state_critic=network)
        own = dataclasses.replace(own, value_opt_state=opt_state)
        return dataclasses.replace(learner, model=model, extra_state=own), learner.reward_unit**2 * values["loss"]


def _draw(distribution: AbstractBounded, noise: Action) -> tuple[Action, Float[Array, " row"]]:
    """An action and its log-probability, which is 0 for a deterministic actor: fixed noise earns no entropy bonus."""
    log_prob = distribution.log_prob(noise) if isinstance(distribution, Squashed) else jnp.zeros(len(noise))
    return distribution.shape_noise(noise), log_prob
