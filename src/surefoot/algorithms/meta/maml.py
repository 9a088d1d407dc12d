"""Model-agnostic meta-learning."""

import dataclasses
from typing import Annotated, Any, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Evaluate, Metrics
from surefoot.algorithms.meta.base import PYTHON_ENVS, AbstractMeta, Tasks, draw_tasks
from surefoot.algorithms.meta.inner import Adapter, Episodes
from surefoot.algorithms.meta.outer import MetaBatch, MetaSurrogate
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience.population import Played
from surefoot.experience.score import Score
from surefoot.maths.adaptation import MetaGradient
from surefoot.maths.average import Average
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.descent import Values
from surefoot.maths.fisher import damped, hessian_product
from surefoot.maths.trust_region import LocalProblem
from surefoot.networks.meta_model import AdaptationRecipe, MetaModel
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import blind
from surefoot.networks.policy import Policy
from surefoot.settings import About, Only, part_from
from surefoot.updates.schedule import Schedule
from surefoot.updates.step_rules import StepRuleSetting, TrustRegion, follow

_MOST_ENVS = 4096
_WITH_NATURAL_STEPS = Only("with inner_step='natural'", lambda maml: maml.inner_step == "natural")


class MAMLState(eqx.Module):
    model: MetaModel = eqx.field(metadata=trees.stored_as(""))
    opt_state: PyTree = eqx.field(metadata=trees.stored_as("optimiser"))
    env: EnvState
    schedule: Schedule
    key: PRNGKeyArray


@final
class MAML(AbstractMeta):
    """Model-agnostic meta-learning: parameters from which a few policy-gradient steps solve a new task.

    Finn et al. (2017). Each update adapts to `tasks` tasks, and takes TRPO's step on what the adapted policies earn.
    """

    tasks: Tasks = 20
    episodes: Annotated[int, About("Episodes per task in each batch.", at_least=1, at_most=10_000)] = 20
    gamma: words.Gamma = 0.99
    gae_lambda: words.GaeLambda = 1.0
    activation: words.HiddenActivation = "relu"

    inner_steps: Annotated[int, About("Inner steps that adapt to a task.", at_least=1, at_most=10)] = 1
    reuse_batch: Annotated[
        bool,
        About("Take every inner step on one batch, and not on fresh episodes."),
        Only("with several inner_steps", lambda maml: maml.inner_steps > 1),
    ] = False
    inner_step: Annotated[Literal["gradient", "natural"], About("The direction of an inner step.")] = "gradient"
    inner_learning_rate: Annotated[
        float | None, About("The inner learning rate. None is 0.1, or 0.01 for natural steps.", at_least=0)
    ] = None
    learn_rates: Annotated[bool, About("Learn an inner learning rate for each parameter.")] = False
    objective: Annotated[
        Literal["likelihood", "lvc"],
        About("The inner loss: log-likelihood, or low-variance curvature (lvc)."),
        Only("with inner_step='gradient'", lambda maml: maml.inner_step == "gradient"),
    ] = "likelihood"
    inner_damping: Annotated[
        float, About("Damping added to a natural inner step's Fisher matrix.", above=0), _WITH_NATURAL_STEPS
    ] = 0.01
    inner_cg_steps: Annotated[
        int,
        About("Conjugate-gradient iterations per inner step; doubled for its derivative.", at_least=1, at_most=1000),
        _WITH_NATURAL_STEPS,
    ] = 20
    meta_gradient: Annotated[
        MetaGradient | None, About("How inner steps are differentiated. None is automatic, or implicit if natural.")
    ] = None

    step_rule: StepRuleSetting = TrustRegion(accept="strict_kl", tries=15)
    max_kl: words.MaxKl = 0.01
    cg_steps: words.CgSteps = 10
    cg_damping: words.CgDamping = 0.01
    fisher_fraction: words.FisherFraction = 0.1
    schedule: words.ScheduleDecay = "constant"

    def __check_init__(self) -> None:
        if self.inner_step == "natural" and self.meta_gradient == "automatic":
            raise SettingError(
                "A natural inner step comes from a solver, which is not differentiated. Use meta_gradient='implicit', "
                "'explicit' or 'first-order'.",
                "meta_gradient",
            )

    def default_num_envs(self, spec: EnvSpec) -> int:
        return min(self.tasks * self.episodes, _MOST_ENVS if spec.tasks and spec.tasks.compiled else PYTHON_ENVS)

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> MAMLState:
        model_key, env_key, key = jax.random.split(key, 3)
        model = blind(self.init_model(envs.spec, model_key))
        opt_state = self.step_rule.init(ravel_pytree((model.actor, model.log_rates))[0])
        return MAMLState(model, opt_state, envs.batch().reset(env_key), Schedule(horizon, self.schedule), key)

    def init_model(self, spec: EnvSpec, key: PRNGKeyArray) -> MetaModel:
        rate = self.inner_learning_rate
        if rate is None:
            rate = 0.01 if self.inner_step == "natural" else 0.1
        return MetaModel.make(
            spec,
            Architecture.of(self),
            part_from(self, AdaptationRecipe, inner_learning_rate=rate),
            normalise_observations=self.normalise_observations,
            initial_std=self.initial_std,
            key=key,
        )

    def step(self, envs: Envs, state: MAMLState) -> tuple[MAMLState, Metrics]:
        collect_key, update_key, key = jax.random.split(state.key, 3)
        decay = state.schedule(state.env.total_steps)
        env, meta_batch, played = self.collect(envs, state.env, state.model, collect_key)
        model, opt_state, values = self.update(state.model, state.opt_state, meta_batch, decay=decay, key=update_key)
        # The normaliser is updated last, so that the update normalises observations as the collection did.
        normaliser = model.normaliser
        for batch in played:
            normaliser = normaliser.including(batch.notes.view.observation, Average(batch.notes.transition.valid))
        values |= {"return_before": played[0].returns.mean(), "return_after": played[-1].returns.mean()}
        tally = jax.tree.map(lambda *each: sum(each), *(batch.tally for batch in played))
        # Scales that kept moving would change how far an inner step goes, which is the very thing that is learned.
        model = dataclasses.replace(model, normaliser=model.normaliser.where_constant(normaliser))
        return MAMLState(model, opt_state, env, state.schedule, key), Metrics(tally, {**values})

    def collect(
        self, envs: Envs, env: EnvState, model: MetaModel, key: PRNGKeyArray
    ) -> tuple[EnvState, MetaBatch, list[Played]]:
        """Sample tasks. In each, alternate collecting and adapting, then collect with the adapted policy."""
        adapter, (task_key, *keys) = Adapter(model), jax.random.split(key, model.recipe.batches + 2)

        tasks, params = draw_tasks(task_key, self.tasks), jnp.tile(model.params, (self.tasks, 1))
        support: list[Episodes] = []
        directions: list[Array] = []
        played: list[Played] = []
        for key in keys[:-1]:
            env, batch = adapter.play(envs.batch(), env, params, tasks, key)
            episodes, params, taken = adapter.learn(batch.notes, params, model.rate)
            support, directions, played = [*support, episodes], [*directions, *taken], [*played, batch]
        env, batch = adapter.play(envs.batch(), env, params, tasks, keys[-1])
        query = jax.vmap(adapter.episodes)(batch.notes, params)
        return env, MetaBatch(support, query, directions), [*played, batch]

    def update(
        self, model: MetaModel, opt_state: PyTree, batch: MetaBatch, *, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[MetaModel, PyTree, Values]:
        """The outer step. It is pure, and touches no environment."""
        fisher_key, rule_key = jax.random.split(key)
        kind = self.meta_gradient or ("implicit" if self.inner_step == "natural" else "automatic")
        surrogate = MetaSurrogate(model, batch, kind)
        gradient, residual = surrogate.gradient()

        def hessian_times(vector: Vector) -> Vector:
            if self.inner_step == "natural":
                raise SettingError("This step rule needs a Hessian, which natural inner steps lack.", "step_rule")
            return hessian_product(lambda meta: surrogate.measure(meta)[0], surrogate.params)(vector)

        problem = LocalProblem(
            surrogate.params,
            gradient,
            surrogate.measure,
            fisher_product=damped(surrogate.fisher_product(self.fisher_fraction, fisher_key), self.cg_damping),
            hessian_product=hessian_times,
            max_kl=decay * self.max_kl,
            cg_steps=self.cg_steps,
            damping=self.cg_damping,
            decay=decay,
        )
        meta, opt_state, values = follow(self.step_rule, opt_state, problem, rule_key)
        values |= surrogate.inner_values() | ({"implicit_residual": residual} if kind == "implicit" else {})
        values["entropy"] = batch.query.samples.average(batch.query.sampler.entropy())
        return surrogate.model_with(meta), opt_state, values

    def policy(self, state: MAMLState) -> Policy:
        return Policy(state.model)

    def score(self, policy: Policy, evaluate: Evaluate) -> Score:
        """The return after adaptation. Before adapting, a good policy may do nothing useful."""
        return evaluate.adapted(policy)
