"""Natural policy gradient."""

import dataclasses
from functools import partial
from typing import Annotated, Any, final

import jax
from jaxtyping import Array, PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.assisted.driver import AssistedDriver, GradientBatch
from surefoot.algorithms.assisted.estimators import Estimator
from surefoot.algorithms.assisted.settings import ESTIMATOR, ModelAssistance
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.algorithms.on_policy.driver import Driver, RolloutDriver, room_to_finish
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience.rollout import Rollout
from surefoot.experience.samples import Samples
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.descent import Values
from surefoot.settings import About, Only, part_from
from surefoot.updates.policy_gradient import ActorStep, Learner
from surefoot.updates.step_rules import NaturalGradient
from surefoot.updates.surrogate import Surrogate, TrustRegionSettings

_UNLESS_EPISODIC = Only("without episodic=True", lambda npg: not npg.episodic)


@final
class NPG(AbstractOnPolicy, including=ModelAssistance):
    """Natural policy gradient: a step along F⁻¹g, for the Fisher matrix F, with no line search.

    Kakade (2001); the KL-normalised step of Rajeswaran et al. (2017).
    """

    gamma: words.Gamma = 0.995
    gae_lambda: Annotated[words.GaeLambda, _UNLESS_EPISODIC] = 0.97
    batch_steps: Annotated[
        words.BatchSteps,
        Only("without episodic=True, or to a simulator", lambda npg: not npg.episodic or npg.estimator),
    ] = 4096
    max_kl: words.MaxKl = 0.01
    cg_steps: words.CgSteps = 10
    cg_damping: words.CgDamping = 0.1
    fisher_fraction: words.FisherFraction = 1.0
    learning_rate: Annotated[float | None, About("A fixed step size along F⁻¹g, in place of max_kl.", above=0)] = None
    episodic: Annotated[bool, About("Update after one episode of each environment, from its returns.")] = False
    estimator: Annotated[Estimator | None, ESTIMATOR] = None

    def __check_init__(self) -> None:
        assistance = part_from(self, ModelAssistance)
        if self.episodic and (assistance.warmup_steps or assistance.normaliser_steps):
            raise SettingError(
                "warmup_steps and normaliser_steps are counted in batches of batch_steps, which episodic=True "
                "replaces. Leave them out, or use whole_episodes=True in its place.",
                "episodic",
            )

    @property
    def driver(self) -> Driver:
        return AssistedDriver(self, self.follow_estimate) if self.estimator else RolloutDriver(self)

    @property
    def step_rule(self) -> NaturalGradient:
        return NaturalGradient(learning_rate=self.learning_rate)

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> Learner:
        return self.make_learner(envs, lambda _: None, key)

    def update(
        self, learner: Learner, rollout: Rollout, /, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        actor_key, critic_key = jax.random.split(key)
        batch = self.estimate_advantages(learner, rollout)
        step_actor = partial(self.step_actor, learner, batch.samples, batch.advantage, decay, actor_key)
        return self.step_actor_and_critics(learner, batch, step_actor, decay, critic_key)

    def step_actor(
        self,
        learner: Learner,
        samples: Samples,
        advantage: Array,
        decay: Any,
        key: PRNGKeyArray,
        gradient: Vector | None = None,
    ) -> ActorStep:
        """x = F⁻¹g by conjugate gradient, and θ ← θ + √(2δ/xᵀFx)·x. A given `gradient` replaces the batch's own g."""
        fisher_key, rule_key = jax.random.split(key)
        surrogate = Surrogate(learner.model.actor, samples)
        problem = surrogate.problem(advantage, part_from(self, TrustRegionSettings), decay, fisher_key)
        if gradient is not None:
            problem = dataclasses.replace(problem, gradient=gradient)
        return surrogate.follow(self.step_rule, None, problem, rule_key)

    def follow_estimate(
        self, learner: Learner, batch: GradientBatch, /, *, decay: Any, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        """The natural-gradient step, on an estimator's gradient."""
        advantage = batch.samples.arrange(batch.reading.found.advantage)
        actor, opt_state, values = self.step_actor(learner, batch.samples, advantage, decay, key, batch.gradient)
        return batch.after_warmup(learner, actor, opt_state), values

    @property
    def advantage_lambda(self) -> float:
        return 1.0 if self.episodic else super().advantage_lambda

    @property
    def centres_advantages(self) -> bool:
        return not self.episodic

    def default_num_envs(self, spec: EnvSpec) -> int:
        return 1 if self.episodic else super().default_num_envs(spec)

    def rollout_steps(self, envs: Envs) -> tuple[int, int]:
        return (1, room_to_finish(envs)) if self.episodic else super().rollout_steps(envs)
