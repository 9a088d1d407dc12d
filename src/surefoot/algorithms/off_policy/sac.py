"""Soft actor-critic."""

import dataclasses
import math
from typing import Annotated, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.off_policy.base import AbstractOffPolicy, Noise
from surefoot.algorithms.off_policy.exploration import Exploration
from surefoot.algorithms.off_policy.learner import Learner, Targets
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience.replay import Minibatch
from surefoot.maths.bounded import AbstractBounded, Action, Jittered, Squashed
from surefoot.maths.descent import Values, adam_init, adam_step
from surefoot.networks.network import Architecture, Network
from surefoot.networks.q_model import BoundedActor, QModel, Spread, each_value
from surefoot.settings import About

_FIXED_TEMPERATURE = 0.2
_REGULARISER = 1e-3


class Soft(eqx.Module):
    """The temperature, with Adam's moments where it is learned; and the moments of a value network."""

    log_temperature: Scalar
    temperature_moments: PyTree
    value_moments: PyTree

    def times(self, factor: Array) -> "Soft":
        if self.temperature_moments is None:  # One that is not learned stays a multiple of the unit.
            return self
        return dataclasses.replace(self, log_temperature=self.log_temperature + jnp.log(factor))


@final
class SAC(AbstractOffPolicy):
    """Soft actor-critic: a random actor that is paid for its entropy too. It needs the least tuning of its family.

    Haarnoja et al. (2018), in the modern form of their second paper by default.
    """

    n_step: Annotated[
        int | None,
        About(
            "Steps of real reward in a target. None is 5, or 1 with hindsight, which more would bias.",
            at_least=1,
            at_most=64,
        ),
    ] = None  # type: ignore[assignment]
    form: words.SACForm = "modern"
    temperature: Annotated[
        float | None,
        About("A fixed price of entropy, in reward units. None learns it in the modern form.", above=0),
    ] = None
    initial_temperature: words.InitialTemperature = 1.0
    target_entropy: Annotated[
        float | None, About("What a learned temperature aims at. None is minus the number of action entries.")
    ] = None
    target_update_interval: Annotated[
        int, About("Gradient steps between moves of the targets.", at_least=1, at_most=10**6)
    ] = 1
    noise_std: Annotated[float, About("The spread of the deterministic form's noise.", at_least=0)] = 0.4

    def __check_init__(self) -> None:
        if self.form == "deterministic" and self.temperature is not None:
            raise SettingError("The deterministic form has no entropy to price. Leave temperature out.", "temperature")
        if self.target_entropy is not None and not self.learns_temperature:
            raise SettingError(
                "target_entropy steers a learned temperature. Leave it out, or use form=modern with no temperature.",
                "target_entropy",
            )

    @property
    def target_steps(self) -> int:
        return self.n_step or (1 if self.hindsight else 5)

    @property
    def learns_temperature(self) -> bool:
        return self.form == "modern" and self.temperature is None

    def init_model(self, spec: EnvSpec, form: Architecture, key: PRNGKeyArray) -> QModel:
        if self.target_entropy is not None and self.target_entropy >= (most := spec.actions.size * math.log(2)):
            raise SettingError(
                f"No policy within these bounds has an entropy of {self.target_entropy:g}, so the temperature would "
                f"rise for ever. Set target_entropy below {most:.3g}.",
                "target_entropy",
            )
        spreads = {
            "modern": Spread((-20.0, 2.0)),
            "value-network": Spread((-10.0, 5.0)),
            "deterministic": Spread(std=self.noise_std),
        }
        return QModel.make(
            spec,
            form,
            spreads[self.form],
            critics=2,
            state_critic=self.form == "value-network",
            key=key,
            **self.inputs,
        )

    def init_own(self, model: QModel, key: PRNGKeyArray) -> Soft:
        first = self.initial_temperature if self.learns_temperature else _FIXED_TEMPERATURE
        log_temperature = jnp.full((), math.log(first), float)
        return Soft(
            log_temperature,
            adam_init(log_temperature) if self.learns_temperature else None,
            adam_init(model.state_critic) if model.state_critic else None,
        )

    def targets_of(self, model: QModel) -> Targets:
        return Targets(state_critic=model.state_critic) if model.state_critic else Targets(critics=model.critics)

    def exploration(self, horizon: Scalar) -> Exploration:
        return Exploration(self.warmup_steps if self.random_warmup else 0)

    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        targets, seen, unit = learner.targets, batch.observation, learner.reward_unit
        alpha = jnp.exp(learner.own.log_temperature) if self.temperature is None else self.temperature / unit
        next_action, next_log_prob = _draw(learner.model.actor(batch.successor), noise[0])
        if targets.critics:
            next_value = each_value(targets.critics, batch.successor, next_action).min(axis=-1) - alpha * next_log_prob
        else:
            assert targets.state_critic
            next_value = targets.state_critic.step(batch.successor, None)[0][:, 0]
        fitted, values = learner.fit_critics(batch, next_value, next_action, decay * self.critic_learning_rate)

        def actor_loss(actor: BoundedActor) -> tuple[Scalar, Values]:
            distribution = actor(seen)
            action, log_prob = _draw(distribution, noise[1])
            soft_value = each_value(fitted.model.critics, seen, action).min(axis=-1) - alpha * log_prob
            loss = jnp.mean(fitted.penalty(seen, action) - soft_value) + self.regulariser(distribution)
            return loss, {"soft_value": soft_value, "entropy": -log_prob.mean()}

        learner, found = fitted.fit_actor(actor_loss, decay * self.learning_rate)
        if self.form != "deterministic":
            values |= {"entropy": found["entropy"], "temperature": unit * alpha}
        if self.learns_temperature:
            learner = self._fit_temperature(learner, found["entropy"], decay)
        if self.form == "value-network":
            learner, values["value_loss"] = self._fit_state_critic(learner, batch, found["soft_value"], decay)
        due = learner.updates % self.target_update_interval == 0
        return learner.move_targets(critics=jnp.where(due, self.tau, 0.0)), values

    def regulariser(self, distribution: AbstractBounded) -> ArrayLike:
        """The older forms keep the actor's outputs small."""
        if isinstance(distribution, Jittered):
            return _REGULARISER * jnp.mean(distribution.mode() ** 2)
        if self.form == "value-network" and isinstance(distribution, Squashed):
            return _REGULARISER * (jnp.mean(distribution.centre**2) + jnp.mean(distribution.log_std**2))
        return 0.0

    def _fit_temperature(self, learner: Learner, entropy: Scalar, decay: ArrayLike) -> Learner:
        own: Soft = learner.own
        wanted = -learner.model.spec.actions.size if self.target_entropy is None else self.target_entropy
        log_temperature, moments, _ = adam_step(
            lambda log_alpha: (log_alpha * (entropy - wanted), {}),
            own.log_temperature,
            own.temperature_moments,
            decay * self.learning_rate,
        )
        return dataclasses.replace(learner, own=Soft(log_temperature, moments, own.value_moments))

    def _fit_state_critic(
        self, learner: Learner, batch: Minibatch, target: Float[Array, " row"], decay: ArrayLike
    ) -> tuple[Learner, Scalar]:
        def loss(network: Network) -> tuple[Scalar, Values]:
            error = jnp.mean((network.step(batch.observation, None)[0][:, 0] - target) ** 2)
            return error, {"loss": error}

        assert learner.model.state_critic
        network, moments, values = adam_step(
            loss, learner.model.state_critic, learner.own.value_moments, decay * self.critic_learning_rate
        )
        model = dataclasses.replace(learner.model, state_critic=network)
        own = dataclasses.replace(learner.own, value_moments=moments)
        return dataclasses.replace(learner, model=model, own=own), learner.reward_unit**2 * values["loss"]


def _draw(distribution: AbstractBounded, noise: Action) -> tuple[Action, Float[Array, " row"]]:
    """An action and its log-probability. Fixed noise earns nothing for its entropy."""
    log_prob = distribution.log_prob(noise) if isinstance(distribution, Squashed) else jnp.zeros(len(noise))
    return distribution.shape_noise(noise), log_prob
