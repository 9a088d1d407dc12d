"""Predictor-corrector policy optimisation."""

import dataclasses
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.assisted import simulators
from surefoot.algorithms.assisted.driver import AssistedDriver, AssistedLearner, GradientBatch
from surefoot.algorithms.assisted.estimators import Estimator, StateBaseline
from surefoot.algorithms.assisted.predictions import Scored, States, fisher_geometry
from surefoot.algorithms.assisted.settings import ESTIMATOR, ModelAssistance
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.envs.batch import View
from surefoot.envs.envs import Envs
from surefoot.envs.masks import mask_size
from surefoot.errors import SettingError
from surefoot.maths.average import TINY
from surefoot.maths.base_learners import AdaGrad, Adam, Natural, Rate
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.descent import Values
from surefoot.maths.predictor_corrector import Course, PredictorCorrector, Rule
from surefoot.networks.actor import Actor
from surefoot.networks.model import Model
from surefoot.settings import About, Only, part_from
from surefoot.updates.policy_gradient import Learner

_RATES = {"adam": 0.005, "adagrad": 0.02, "natural": 0.1, "guarded-natural": 0.1, "trust-region": 0.01}
_DISTRUST = 0.05
"""The fraction of `max_prediction_kl` after a prediction that was worse than none. A correction undoes a bad step only
as far as the step size and the Fisher matrix have stayed the same, so long wrong steps would add up."""


_WITH_CORRECTION = Only(
    "with rule='piccolo' and a predictor", lambda piccolo: piccolo.rule == "piccolo" and piccolo.source != "none"
)
_WITH_FIXED_POINT = Only("with fixed_point_steps", lambda piccolo: piccolo.fixed_point_steps)
_WITH_FISHER = Only(
    "with a natural or trust-region base_learner", lambda piccolo: piccolo.base_learner not in ("adam", "adagrad")
)


class PicCoLOState(eqx.Module):
    course: Course
    anchor: Vector
    """The last θ̂."""
    evidence: Scored | None
    """The data behind the last prediction: a simulated batch, or the latest real ones."""
    largest: Scalar
    """The largest predicted gradient norm so far, which scales the adversarial predictor."""


@final
class PicCoLO(AbstractOnPolicy, including=ModelAssistance):
    """PicCoLO: it steps on a model's predicted gradient, and then on that prediction's error.

    Cheng et al. (2019). A good model saves real steps. A bad one costs speed, and does not move the solution.
    """

    takes_teams: ClassVar[bool] = False

    gae_lambda: words.GaeLambda = 0.98
    batch_steps: words.BatchSteps = 4096
    estimator: Annotated[Estimator, ESTIMATOR] = StateBaseline()
    warmup_steps: Annotated[int, About("Initial steps that only fit the critic and the models.", at_least=0)] = 1

    rule: Annotated[
        Rule, About("Predict and correct (piccolo); or step on the real gradient, the model's, or both (dyna).")
    ] = "piccolo"
    predictor: Annotated[
        Literal["auto", "simulator", "last-gradient", "last-batch", "replay", "adversarial", "none"],
        About("What predicts the gradient. Auto is the simulator if one is given, and otherwise last-batch."),
        Only("unless rule='model-free'", lambda piccolo: piccolo.rule != "model-free"),
    ] = "auto"
    replay_batches: Annotated[
        int,
        About("The number of past batches that the replay predictor keeps.", at_least=1, at_most=1000),
        Only("with predictor='replay'", lambda piccolo: piccolo.source == "replay"),
    ] = 5
    predict_first: Annotated[bool, About("Predict at the end of the warm-up, before any correction.")] = False
    max_prediction_kl: Annotated[
        float | None, About("A prediction's step is shortened to this mean KL.", above=0), _WITH_CORRECTION
    ] = 0.05
    shift: Annotated[
        bool, About("Compute a prediction's Fisher matrix at θ̂, on the model's states."), _WITH_CORRECTION
    ] = False
    fixed_point_steps: Annotated[
        int, About("Fixed-point iterations that re-predict where the step lands.", at_least=0, at_most=1000)
    ] = 0
    cold_start: Annotated[
        bool, About("Start fixed-point iterations at θ̂, and not at the ordinary prediction."), _WITH_FIXED_POINT
    ] = False
    freeze_std: Annotated[
        bool, About("Keep the actions' standard deviation fixed in fixed-point iterations."), _WITH_FIXED_POINT
    ] = False
    lift_advantages: Annotated[
        bool, About("Shift advantages to be non-negative in fixed-point iterations."), _WITH_FIXED_POINT
    ] = False

    base_learner: Annotated[
        Literal["adam", "adagrad", "natural", "guarded-natural", "trust-region"],
        About("The online learner that takes the steps."),
    ] = "guarded-natural"
    learning_rate: Annotated[
        float | None, About("η. None is 0.005 for Adam, 0.02 for AdaGrad, 0.1 if natural, or a KL of 0.01.", above=0)
    ] = None
    rate_decay: Annotated[float, About("The learning rate's decay c, in η / (1 + c·√n).", at_least=0)] = 0.01
    weight_power: Annotated[float, About("Round n has weight n to this power.", at_least=0, at_most=4)] = 0.0
    cg_steps: Annotated[words.CgSteps, _WITH_FISHER] = 10
    cg_damping: Annotated[words.CgDamping, _WITH_FISHER] = 0.1
    fisher_fraction: words.FisherFraction = 0.5

    def __check_init__(self) -> None:
        if self.rule == "model-based" and self.source == "none":
            raise SettingError("With no predictor, model-based never moves.", "predictor")
        if self.predict_first and (self.source == "none" or not self.warmup_steps):
            message = "predict_first needs a predictor, and a warm-up to predict from: set warmup_steps."
            raise SettingError(message, "predict_first")
        if self.fixed_point_steps and self.source not in ("simulator", "last-batch", "replay"):
            message = "A fixed point needs a gradient that depends on the parameters: simulator, last-batch or replay."
            raise SettingError(message, "fixed_point_steps")

    @property
    def source(self) -> str:
        """The predictor in use, with "auto" resolved."""
        return part_from(self, ModelAssistance).predictor_in_force

    @property
    def driver(self) -> AssistedDriver:
        return AssistedDriver(self, self.update)

    def init_learner(self, envs: Envs, key: PRNGKeyArray) -> Learner:
        learner = self.make_learner(envs, lambda _: None, key)
        params, evidence = ravel_pytree(learner.model.actor)[0], self._no_evidence(envs, learner.model)
        state = PicCoLOState(self._method(1.0).init(params), params, evidence, jnp.zeros(()))
        return dataclasses.replace(learner, opt_state=state)

    def update(
        self, learner: AssistedLearner, batch: GradientBatch, /, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[AssistedLearner, Values]:
        """Correct by the real gradient minus its prediction, then step on the next prediction."""
        model, state, stream = learner.model, learner.opt_state, learner.assistance.simulated
        method = self._method(decay)
        geometry = partial(fisher_geometry, model, self.fisher_fraction, self.cg_damping, self.cg_steps)
        (start, unflatten), real = ravel_pytree(model.actor), self._scored(model, batch.reading)
        places = [(start, real.states)] + ([(state.anchor, state.evidence.states)] if state.evidence else [])
        shape = geometry(places)
        corrected = method.correct(state.course, start, batch.gradient, shape)
        anchor, course = trees.select(batch.number >= 0, corrected, (start, state.course))
        values = _errors(batch.gradient, state.course.prediction) | {"correction_kl": shape.kl(start, anchor)}
        params, state = anchor, dataclasses.replace(state, course=course, anchor=anchor)
        if self.source != "none":

            def evidence_at(params: Vector, key: PRNGKeyArray, stream: Any) -> tuple[Scored, Any]:
                if self.source != "simulator":
                    return state.evidence.followed_by(real), stream
                there = dataclasses.replace(model, actor=unflatten(params))
                stream, reading = batch.simulate(there, stream, key)
                return self._scored(there, reading), stream

            def refined(params: Vector, step: Array, stream: Any) -> tuple[Vector, Any]:
                evidence, stream = evidence_at(params, jax.random.fold_in(key, step + 1), stream)
                return evidence.gradient(model, params, self.entropy_weight, lifted=self.lift_advantages), stream

            evidence, stream = evidence_at(anchor, jax.random.fold_in(key, 0), stream)
            predicted, largest = self._prediction(model, state, evidence, batch.gradient)
            reuses = self.rule == "piccolo" and not self.shift
            ahead = shape if reuses else geometry([(anchor, evidence.states)])
            if self.fixed_point_steps:
                frozen = self.freeze_std & _is_log_std(model.actor)
                how: dict[str, Any] = {"steps": self.fixed_point_steps, "frozen": frozen, "cold": self.cold_start}
                predicted, stream = method.fixed_point(course, anchor, predicted, ahead, refined, stream, **how)
            if self.max_prediction_kl is not None and self.rule == "piccolo":
                limit = self.max_prediction_kl * jnp.where(values["relative_error"] > 1, _DISTRUST, 1)
                predicted = method.within(limit, course, anchor, predicted, ahead)
            moved = method.predict(course, anchor, predicted, ahead)
            params, course = trees.select(batch.number >= -self.predict_first, moved, (anchor, course))
            state = PicCoLOState(course, anchor, evidence, largest)
            values["prediction_kl"] = shape.kl(anchor, params)
        values["step_size"] = method.learner.step_size(course.pace)
        values["entropy"] = batch.samples.average(model.actor(batch.samples.inputs).entropy())
        model = dataclasses.replace(model, actor=unflatten(params))
        assistance = dataclasses.replace(learner.assistance, simulated=stream)
        return dataclasses.replace(learner, model=model, opt_state=state, assistance=assistance), values

    def _prediction(self, model: Model, state: PicCoLOState, evidence: Scored, real: Vector) -> tuple[Vector, Scalar]:
        """The predicted gradient ĝ at θ̂, and the adversarial predictor's scale."""
        if self.source == "last-gradient":
            return real, state.largest
        honest = evidence.gradient(model, state.anchor, self.entropy_weight)
        if self.source != "adversarial":
            return honest, state.largest
        largest = jnp.maximum(state.largest, norm := jnp.linalg.norm(honest))
        return -largest * honest / (norm + TINY), largest

    def _method(self, decay: Any) -> PredictorCorrector:
        name = self.base_learner
        rate = Rate(decay * (self.learning_rate or _RATES[name]), self.rate_decay)
        learner = Adam(rate) if name == "adam" else AdaGrad(rate) if name == "adagrad" else Natural(rate, name)
        return PredictorCorrector(self.rule, learner, self.weight_power)

    def _scored(self, model: Model, reading: Any) -> Scored:
        return Scored.of(model, reading, centre=getattr(self.estimator, "centre", False))

    def _no_evidence(self, envs: Envs, model: Model) -> Scored | None:
        if self.source == "none":
            return None
        (steps, room), num_envs, spec = self.driver.rollout_steps(envs), envs.num_envs, envs.spec
        if self.source == "simulator":
            is_learned = simulators.is_learned(part_from(self, ModelAssistance).chosen_simulator)
            num_envs = num_envs if is_learned else envs.batch(simulators.BATCH).size
            steps, room = self.driver.simulated_steps(envs, num_envs)
        rows = (steps + room) * num_envs * (self.replay_batches if self.source == "replay" else 1)
        observation = tuple(jnp.zeros((rows, *leaf.shape), leaf.narrow_dtype) for leaf in spec.observations.leaves)
        mask = jnp.ones((rows, mask_size(spec.actions)), bool) if spec.masked else None
        states = States(View(observation, mask), jnp.zeros(rows, bool))
        action = jax.eval_shape(lambda: states.policy(model, ravel_pytree(model.actor)[0]).mode())
        return Scored(states, jax.tree.map(jnp.zeros_like, action), *jnp.zeros((3, rows)))


def _errors(gradient: Vector, predicted: Vector) -> Values:
    norm, error = jnp.linalg.norm(gradient), jnp.linalg.norm(gradient - predicted)
    return {
        "gradient_norm": norm,
        "prediction_norm": jnp.linalg.norm(predicted),
        "prediction_error": error,
        "relative_error": jnp.where(norm > 0, error / jnp.where(norm > 0, norm, 1), 0),
    }


def _is_log_std(actor: Actor) -> Array:
    blank = jax.tree.map(jnp.zeros_like, actor)
    marked = blank if actor.log_std is None else eqx.tree_at(lambda own: own.log_std, blank, replace_fn=jnp.ones_like)
    return ravel_pytree(marked)[0] > 0
