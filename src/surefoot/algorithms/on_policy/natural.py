"""The update that natural-gradient methods share: pose the local problem, and let a step rule solve it."""

import abc
import dataclasses

import jax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.algorithms.on_policy.step_rules import StepRule
from surefoot.algorithms.on_policy.surrogate import Surrogate
from surefoot.experience.samples import Samples
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.descent import Values
from surefoot.networks.actor import Actor


class AbstractNatural(AbstractOnPolicy):
    """An on-policy algorithm whose steps are measured in KL."""

    max_kl: words.MaxKl = 0.01
    cg_steps: words.CgSteps = 10
    cg_damping: words.CgDamping = 0.1
    fisher_fraction: words.FisherFraction = 1.0

    @property
    @abc.abstractmethod
    def rule(self) -> StepRule: ...

    def init_optimiser(self, actor: Actor) -> PyTree:
        return self.rule.init(ravel_pytree(actor)[0])

    def improve(
        self, actor: Actor, optimiser: PyTree, samples: Samples, advantage: Array, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        return self.step_along(None, actor, optimiser, samples, advantage, decay, key)

    def step_along(
        self,
        gradient: Vector | None,
        actor: Actor,
        optimiser: PyTree,
        samples: Samples,
        advantage: Array,
        decay: Scalar,
        key: PRNGKeyArray,
    ) -> tuple[Actor, PyTree, Values]:
        """The rule's step. A `gradient` takes the place of the surrogate's own."""
        fisher_key, rule_key = jax.random.split(key)
        surrogate = Surrogate(actor, samples)
        problem = surrogate.problem(
            advantage,
            entropy_weight=self.entropy_weight,
            max_kl=self.max_kl,
            decay=decay,
            cg_steps=self.cg_steps,
            cg_damping=self.cg_damping,
            fisher_fraction=self.fisher_fraction,
            key=fisher_key,
        )
        if gradient is not None:
            problem = dataclasses.replace(problem, gradient=gradient)
        return surrogate.follow(self.rule, optimiser, problem, rule_key)
