"""Soft actor-critic."""

import dataclasses
import math
from functools import partial
from typing import Annotated, Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.off_policy.base import AbstractOffPolicy, Noise, bounds_refusal
from surefoot.envs.goals import Goals
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.errors import SettingError
from surefoot.experience.replay import Minibatch
from surefoot.experience.rollout import Rollout
from surefoot.maths.bounded import AbstractBounded, Action, Jittered, Squashed
from surefoot.maths.descent import Optimiser, Values
from surefoot.maths.distributions import Categorical
from surefoot.networks.branches import branches_of, is_discrete
from surefoot.networks.categorical_critic import ResidualSize
from surefoot.networks.discrete import SoftmaxActor
from surefoot.networks.network import Network
from surefoot.networks.q_model import ActionStd, BoundedActor, least_value
from surefoot.settings import About, Only, changed
from surefoot.updates.categorical import fit_categorical, including_returns
from surefoot.updates.gradient_steps import delayed
from surefoot.updates.optimisers import actor_optimiser, critic_optimiser
from surefoot.updates.q_learning import Learner, Targets

_FIXED_TEMPERATURE = 0.2
_GENTLE_TEMPERATURE = 0.02
"""After imitating a controller, a high temperature would trade what was learned for entropy."""
_REGULARISER = 1e-3
_NARROW_ENTROPY = 0.5 * math.log(2 * math.pi * math.e * 0.15**2)
"""The target for each action dimension with categorical critics: that of a Gaussian whose deviation is 0.15."""
_DISCRETE_ENTROPY_SHARE, _REACHABLE_SHARE = 0.3, 0.98
"""The default target for discrete actions, and the highest, as fractions of a uniform policy's entropy."""
_CATEGORICAL = Only("with categorical=True", lambda sac: sac.categorical)
_WHEN_DETERMINISTIC = Only("with form='deterministic'", lambda sac: sac.form == "deterministic")

Distribution = AbstractBounded | Categorical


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

    Haarnoja et al. (2018), in the modern form of their second paper by default; for discrete actions, Christodoulou
    (2019).
    """

    n_step: words.NStepUnlessHindsight = None  # type: ignore[assignment]
    critic_optimiser: words.CriticOptimiser = "adam"
    critic_learning_rate: words.CriticLearningRate = 1e-3
    critic_network: words.CriticNetwork = None
    tau: words.Tau = 0.02
    form: words.SACForm = "modern"
    temperature: words.Temperature = None
    initial_temperature: words.InitialTemperature = 1.0
    target_entropy: words.TargetEntropy = None
    target_update_interval: words.TargetUpdateInterval = 1
    policy_delay: words.PolicyDelay = 1
    noise_std: Annotated[words.NoiseStd, _WHEN_DETERMINISTIC] = 0.4

    categorical: Annotated[
        bool,
        About("Batch-normalised critics that predict the return's distribution. They need fewer steps, and more time."),
        Only("with form='modern'", lambda sac: sac.form == "modern"),
        Only("without a critic_network", lambda sac: sac.critic_network is None),
    ] = False
    critic_hidden_sizes: Annotated[
        words.CriticHiddenSizes,
        Only("to plain critics, or a cost critic", lambda sac: not sac.categorical or sac.cost_limit is not None),
    ] = None
    critic_width: Annotated[int, About("A categorical critic's width.", at_least=1, at_most=4096), _CATEGORICAL] = 64
    critic_blocks: Annotated[int, About("Its residual blocks.", at_least=1, at_most=16), _CATEGORICAL] = 1

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        if any(leaf.is_discrete for leaf in spec.actions.leaves) and not is_discrete(spec.actions):
            return f"needs actions that are all discrete or all continuous, but they are {spec.actions}."
        return bounds_refusal(spec)

    @property
    def learns_temperature(self) -> bool:
        return self.form == "modern" and self.temperature is None

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> Learner:
        self._check_against(spec.actions)
        stds = {
            "modern": ActionStd((-20.0, 2.0)),
            "value-network": ActionStd((-10.0, 5.0)),
            "deterministic": ActionStd(std=self.noise_std),
        }
        model_key, cost_key = jax.random.split(key)
        size = ResidualSize(self.critic_width, self.critic_blocks) if self.categorical else None
        has_value = self.form == "value-network"
        std = None if is_discrete(spec.actions) else stds[self.form]
        model = self.make_model(spec, std, model_key, critics=2, state_critic=has_value, categorical=size)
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
        unit = learner.reward_unit
        alpha = jnp.exp(learner.extra_state.log_temperature) if self.temperature is None else self.temperature / unit
        learner, values = self._fit_critics(learner, batch, noise[0], alpha, critic_optimiser(self, decay))
        learner, found = delayed(
            partial(self._improve_actor, batch, noise[1], alpha, decay), learner, self.policy_delay
        )
        due = learner.updates % self.target_update_interval == 0
        return learner.move_targets(critics=jnp.where(due, self.tau, 0.0)), values | found

    def observe(self, learner: Learner, rollout: Rollout, goals: Goals | None, decay: Scalar) -> tuple[Learner, Values]:
        learner, values = super().observe(learner, rollout, goals, decay)
        return including_returns(learner, rollout.transition, self.gamma) if self.categorical else learner, values

    def with_defaults_for(self, spec: EnvSpec) -> Self:
        own = super().with_defaults_for(spec)
        is_usual = self.learns_temperature and self.initial_temperature == 1
        return (
            changed(own, initial_temperature=_GENTLE_TEMPERATURE) if spec.starts_from_controller and is_usual else own
        )

    def policy_parts(self, state: Any) -> tuple[Any, ...]:
        """The temperature too, which would run away while the entropy cannot follow it."""
        return *super().policy_parts(state), state.learner.extra_state.log_temperature

    def regulariser(self, distribution: Distribution) -> ArrayLike:
        """The penalty on the actor's outputs in the value-network and deterministic forms; otherwise 0."""
        if isinstance(distribution, Jittered):
            return _REGULARISER * jnp.mean(distribution.mode() ** 2)
        if self.form == "value-network" and isinstance(distribution, Squashed):
            return _REGULARISER * (jnp.mean(distribution.centre**2) + jnp.mean(distribution.log_std**2))
        return 0.0

    def _check_against(self, actions: Space) -> None:
        discrete = is_discrete(actions)
        if discrete and (self.categorical or self.form == "deterministic"):
            name = "categorical" if self.categorical else "form"
            raise SettingError(f"{name}={getattr(self, name)!r} needs continuous actions. Leave it out.", name)
        most = np.log(branches_of(actions).sizes).sum() if discrete else actions.size * math.log(2)
        least = 0 if discrete else -math.inf
        if self.target_entropy is not None and not least < self.target_entropy < most:
            raise SettingError(
                f"No policy over these actions has an entropy of {self.target_entropy:g}, so the temperature would "
                f"never settle. Set target_entropy {'above 0 and ' * discrete}below {most:.3g}.",
                "target_entropy",
            )

    def _wanted_entropy(self, distribution: Distribution) -> ArrayLike:
        if isinstance(distribution, Categorical):  # What a mask leaves of the entropy differs from row to row.
            most = distribution.most_entropy()
            if self.target_entropy is None:
                return _DISCRETE_ENTROPY_SHARE * most.sum(axis=-1).mean()
            return jnp.minimum(self.target_entropy, _REACHABLE_SHARE * most.sum(axis=-1)).mean()
        each = _NARROW_ENTROPY if self.categorical else -1
        return each * distribution.centre.shape[-1] if self.target_entropy is None else self.target_entropy

    def _fit_critics(
        self, learner: Learner, batch: Minibatch, noise: Action, alpha: Scalar, optimiser: Optimiser
    ) -> tuple[Learner, Values]:
        targets = learner.targets
        next_action, next_log_prob = _draw(learner.model.actor(batch.successor, batch.successor_mask), noise)
        if self.categorical:
            return fit_categorical(learner, batch, next_action, -alpha * next_log_prob, optimiser)
        if targets.critics:
            next_value = least_value(targets.critics, batch.successor, next_action) - alpha * next_log_prob
        else:
            assert targets.state_critic
            next_value = targets.state_critic.step(batch.successor, None)[0][:, 0]
        return learner.fit_critics(batch, next_value, next_action, optimiser)

    def _improve_actor(
        self, batch: Minibatch, noise: Action, alpha: Scalar, decay: ArrayLike, fitted: Learner
    ) -> tuple[Learner, Values]:
        """One step of the actor, and of the temperature or the state critic that follow it."""

        def loss(actor: BoundedActor | SoftmaxActor) -> tuple[Scalar, Values]:
            distribution = actor(seen := batch.observation, batch.mask)
            action, log_prob = _draw(distribution, noise)
            soft_value = least_value(fitted.model.critics, seen, action) - alpha * log_prob
            loss = jnp.mean(fitted.penalty(seen, action) - soft_value) + self.regulariser(distribution)
            entropy = -log_prob.mean()
            excess = entropy - self._wanted_entropy(distribution)
            return loss, {"soft_value": soft_value, "entropy": entropy, "excess_entropy": excess}

        learner, found = fitted.fit_actor(loss, actor_optimiser(self, decay))
        values = {"actor_loss": found["actor_loss"]}
        if self.form != "deterministic":
            values |= {"entropy": found["entropy"], "temperature": learner.reward_unit * alpha}
        if self.learns_temperature:
            learner = self._fit_temperature(learner, found["excess_entropy"], decay)
        if self.form == "value-network":
            learner, values["value_loss"] = self._fit_state_critic(learner, batch, found["soft_value"], decay)
        return learner, values

    def _fit_temperature(self, learner: Learner, excess_entropy: Scalar, decay: ArrayLike) -> Learner:
        own: SoftState = learner.extra_state
        optimiser = Optimiser(self.learning_rate).decayed(decay)
        # The loss is log α·(entropy − target), so its gradient is the excess entropy.
        log_temperature, opt_state = optimiser.apply(excess_entropy, own.log_temperature, own.temperature_opt_state)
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


def _draw(distribution: Distribution, noise: Action) -> tuple[Any, Float[Array, " row"]]:
    """An action and its log-probability, which is 0 for a deterministic actor: fixed noise earns no entropy bonus.

    Discrete actions are summed over exactly, so the distribution stands for its own sample.
    """
    if isinstance(distribution, Categorical):
        return distribution, -distribution.entropy()
    log_prob = distribution.log_prob(noise) if isinstance(distribution, Squashed) else jnp.zeros(len(noise))
    return distribution.shape_noise(noise), log_prob
