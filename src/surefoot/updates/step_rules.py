"""Interchangeable ways of turning a gradient and its local geometry into new parameters."""

from typing import Annotated, Any, ClassVar, Protocol, final, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.errors import SettingError
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.descent import Values, adam_direction, adam_init
from surefoot.maths.line_search import Acceptance, Search
from surefoot.maths.trust_region import LocalProblem, scale_to_kl
from surefoot.settings import About, Only, Settings

_MOST_EXPLICIT_PARAMETERS = 6000

_FISHER_SETTINGS = ("cg_steps", "cg_damping", "fisher_fraction")
_WITH_MOMENTUM = Only("with momentum", lambda rule: rule.momentum)

Shrink = Annotated[float, About("The line search's backtracking factor.", above=0, below=1)]
Tries = Annotated[int, About("The most line-search steps before keeping the old policy.", at_least=1, at_most=100)]
Momentum = Annotated[float, About("The momentum: the fraction of the last velocity that is kept.", at_least=0, below=1)]
Dampening = Annotated[float, About("The fraction of each new direction that is left out.", at_least=0, at_most=1)]
Nesterov = Annotated[bool, About("Use Nesterov's momentum."), _WITH_MOMENTUM]
WeightDecay = Annotated[float, About("Weight decay, which pulls the parameters towards zero.", at_least=0)]
Rate = Annotated[float, About("The learning rate, which multiplies the velocity.", above=0)]


@runtime_checkable
class StepRule(Protocol):
    """Any object with these two methods. Both are compiled.

    It may list in `unread` those of its algorithm's settings that it has no use for, which are then refused.
    """

    def init(self, params: Vector) -> PyTree:
        """The arrays that the rule carries from step to step, or None."""

    def step(self, problem: LocalProblem, state: Any, key: PRNGKeyArray) -> tuple[Vector, PyTree, Values]:
        """The new parameters, the new state, and metrics to log."""


def follow(rule: StepRule, state: Any, problem: LocalProblem, key: PRNGKeyArray) -> tuple[Vector, PyTree, Values]:
    """One step of `rule`, checked, with the metrics that every such step logs."""
    returned = rule.step(problem, state, key)
    params, state, values = returned if isinstance(returned, tuple) and len(returned) == 3 else (None,) * 3
    if params is None or getattr(params, "shape", None) != problem.params.shape or not isinstance(values, dict):
        raise SettingError(
            f"{type(rule).__name__}.step must return (new parameters, shaped like problem.params; its state; "
            "a dict of numbers to log, which may be empty).",
            "step_rule",
        )
    if not {"gain", "kl"} <= values.keys():
        values = dict(zip(("gain", "kl"), problem.measure(params), strict=True)) | values
    common = {
        "gradient_norm": jnp.linalg.norm(problem.gradient),
        "step_length": jnp.linalg.norm(params - problem.params),
        "expected_gain": problem.gradient @ (params - problem.params),
    }
    return params, state, common | values


@final
class TrustRegion(Settings):
    """The natural step, scaled to the KL limit and then shortened until it passes (Schulman et al., 2015)."""

    accept: Annotated[Acceptance, About("The line search's acceptance test.")] = "kl"
    first_step: Annotated[float, About("The first step tried, as a multiple of the natural step.", above=0)] = 1.0
    shrink: Shrink = 0.8
    tries: Tries = 10

    def init(self, params: Vector) -> None:
        return None

    def step(self, problem: LocalProblem, state: None, key: PRNGKeyArray) -> tuple[Vector, None, Values]:
        solution = problem.solve(problem.gradient)
        step = scale_to_kl(solution.x, curvature := solution.x @ solution.product, problem.max_kl)
        search = problem.search(step, self.accept, first=self.first_step, shrink=self.shrink, tries=self.tries)
        return (
            search.params,
            None,
            _report(search) | {"cg_residual": solution.residual, "curvature": _finite(curvature)},
        )


@final
class NaturalGradient(Settings):
    """The natural step, unchecked (Kakade, 2001): scaled to the KL limit, or by a fixed rate."""

    learning_rate: Annotated[float | None, About("A fixed step size along H⁻¹g, in place of max_kl.", above=0)] = None

    @property
    def unread(self) -> tuple[str, ...]:
        return () if self.learning_rate is None else ("max_kl",)

    def init(self, params: Vector) -> None:
        return None

    def step(self, problem: LocalProblem, state: None, key: PRNGKeyArray) -> tuple[Vector, None, Values]:
        solution = problem.solve(problem.gradient)
        curvature = solution.x @ solution.product
        solved = jnp.isfinite(curvature) & (curvature > 0)
        if self.learning_rate is None:
            step = scale_to_kl(solution.x, curvature, problem.max_kl)
        else:
            step = jnp.where(solved, problem.decay * self.learning_rate * solution.x, 0.0)
        return (
            problem.params + step,
            None,
            {"accepted": solved, "cg_residual": solution.residual, "curvature": _finite(curvature)},
        )


@final
class NormalisedGradient(Settings):
    """The plain gradient at unit length, shortened until it is strictly inside the KL limit."""

    unread: ClassVar = _FISHER_SETTINGS

    shrink: Shrink = 0.5
    tries: Tries = 10

    def init(self, params: Vector) -> None:
        return None

    def step(self, problem: LocalProblem, state: None, key: PRNGKeyArray) -> tuple[Vector, None, Values]:
        norm = jnp.linalg.norm(problem.gradient)
        step = problem.gradient / jnp.where(norm > 0, norm, 1.0)
        search = problem.search(step, "strict_kl", shrink=self.shrink, tries=self.tries)
        return search.params, None, _report(search)


@final
class AdamDirection(Settings):
    """The direction that Adam proposes, scaled to the KL limit with one Fisher product, and then checked."""

    unread: ClassVar = ("cg_steps",)

    shrink: Shrink = 1 / 1.5
    tries: Tries = 10

    def init(self, params: Vector) -> PyTree:
        return adam_init(params)

    def step(self, problem: LocalProblem, state: PyTree, key: PRNGKeyArray) -> tuple[Vector, PyTree, Values]:
        direction, opt_state = adam_direction(problem.gradient, state)
        step = scale_to_kl(direction, direction @ problem.fisher_product(direction), problem.max_kl)
        # Momentum can point downhill. The step is then refused, but the optimiser state advances, so that it can turn.
        step = jnp.where(problem.gradient @ direction > 0, step, 0.0)
        search = problem.search(step, "kl", shrink=self.shrink, tries=self.tries)
        return search.params, opt_state, _report(search)


class Velocity(eqx.Module):
    """The state of momentum SGD."""

    value: Vector
    started: Bool[Array, ""]

    @staticmethod
    def at_rest(params: Vector) -> "Velocity":
        return Velocity(jnp.zeros_like(params), jnp.array(False))

    def push(self, direction: Vector, momentum: float, dampening: float, nesterov: bool) -> tuple[Vector, "Velocity"]:
        """The step at a rate of 1, and the new velocity. The first direction is taken whole."""
        value = jnp.where(self.started, momentum * self.value + (1 - dampening) * direction, direction)
        return direction + momentum * value if nesterov else value, Velocity(value, jnp.array(True))


@final
class ExplicitFisher(Settings):
    """The natural step from the empirical Fisher matrix, solved by Cholesky, and taken by momentum SGD.

    Momentum can multiply the KL by 1/(1 − momentum)², so `max_kl` is no longer a bound.
    """

    unread: ClassVar = _FISHER_SETTINGS

    damping: Annotated[float, About("Added to the Fisher matrix's diagonal.", above=0)] = 1e-4
    multiplier: Annotated[float, About("What the natural step is multiplied by.", above=0)] = 1.0
    learning_rate: Rate = 1.0
    momentum: Momentum = 0.0
    dampening: Dampening = 0.0
    nesterov: Nesterov = False
    weight_decay: WeightDecay = 0.0

    def init(self, params: Vector) -> Velocity:
        if params.size > _MOST_EXPLICIT_PARAMETERS:
            raise SettingError(
                f"An explicit Fisher matrix for {params.size:,} parameters would take "
                f"{params.size**2 * 4 / 1e9:.2f} GB a copy, and the limit is {_MOST_EXPLICIT_PARAMETERS:,} parameters. "
                "Use smaller hidden_sizes, or step_rule='natural_gradient', which never forms the matrix.",
                "step_rule",
            )
        return Velocity.at_rest(params)

    def step(self, problem: LocalProblem, state: Velocity, key: PRNGKeyArray) -> tuple[Vector, Velocity, Values]:
        if problem.explicit_fisher is None:
            raise SettingError(
                "explicit_fisher needs the scores of sampled actions, and this problem has none. "
                "Use step_rule='natural_gradient'.",
                "step_rule",
            )
        fisher = problem.explicit_fisher() + self.damping * jnp.eye(problem.params.size)
        x = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(fisher), problem.gradient)
        curvature = problem.gradient @ x
        # A schedule shortens the natural step by sqrt(decay). Left whole, the pull to zero would outlast it.
        pull = jnp.sqrt(problem.decay) * self.weight_decay * problem.params
        direction = self.multiplier * scale_to_kl(x, curvature, problem.max_kl) - pull
        step, velocity = state.push(direction, self.momentum, self.dampening, self.nesterov)
        solved = jnp.isfinite(curvature) & (curvature > 0)
        moved = problem.params + self.learning_rate * step, velocity
        return *trees.select(solved, moved, (problem.params, state)), {"accepted": solved}


@final
class HessianNoise(Settings):
    """Momentum SGD, plus noise shaped by the loss's Hessian so that it is largest where the loss is sharp.

    `cg_damping` is added to the Hessian's diagonal.
    """

    unread: ClassVar = ("max_kl", "cg_steps", "fisher_fraction")

    noise_std: Annotated[float, About("The noise's standard deviation, before Hessian shaping.", at_least=0)] = 0.01
    learning_rate: Rate = 0.1
    momentum: Momentum = 0.0
    dampening: Dampening = 0.0
    nesterov: Nesterov = False
    weight_decay: WeightDecay = 0.0

    def init(self, params: Vector) -> Velocity:
        return Velocity.at_rest(params)

    def step(self, problem: LocalProblem, state: Velocity, key: PRNGKeyArray) -> tuple[Vector, Velocity, Values]:
        direction = problem.gradient - self.weight_decay * problem.params
        step, velocity = state.push(direction, self.momentum, self.dampening, self.nesterov)
        noise = self.noise_std * jax.random.normal(key, problem.params.shape, problem.params.dtype)
        shaped = problem.damping * noise - problem.hessian_product(noise)  # The loss is −L.
        return problem.params + problem.decay * self.learning_rate * (step + shaped), velocity, {}


def _finite(number: Array) -> Array:
    """A solve that failed takes no step, which is no reason to end the run."""
    return jnp.where(jnp.isfinite(number), number, 0.0)


def _report(search: Search) -> Values:
    gain, kl = search.measured
    return {"accepted": search.accepted, "backtracks": search.backtracks, "gain": gain, "kl": kl}


StepRuleSetting = Annotated[
    StepRule,
    About(
        "How the gradient becomes a step: a built-in rule, or your own.",
        parts={
            "trust_region": TrustRegion,
            "natural_gradient": NaturalGradient,
            "normalised_gradient": NormalisedGradient,
            "adam_direction": AdamDirection,
            "explicit_fisher": ExplicitFisher,
            "hessian_noise": HessianNoise,
        },
    ),
]
