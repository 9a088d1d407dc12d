"""Constrained policy optimisation."""

from typing import Annotated, final

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, Scalar

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.step_rules import Shrink, Tries
from surefoot.algorithms.on_policy.surrogate import Surrogate
from surefoot.algorithms.safe.base import AbstractConstrained, Advantages, SafeLearner
from surefoot.algorithms.safe.limits import by_cost
from surefoot.experience.samples import Samples
from surefoot.experience.spending import Spending
from surefoot.maths.conjugate_gradient import Vector, conjugate_gradient
from surefoot.maths.constrained import PerCost, constrained_search, constrained_step
from surefoot.maths.descent import Values
from surefoot.maths.fisher import damped
from surefoot.networks.actor import Actor
from surefoot.settings import About


@final
class CPO(AbstractConstrained):
    """Constrained policy optimisation: each step is the best that the trust region and the cost limits allow.

    Achiam et al. (2017). It stays near its limits throughout training, and has no multiplier to tune.
    """

    gamma: words.Gamma = 0.99
    gae_lambda: words.GaeLambda = 0.95
    batch_steps: words.BatchSteps = 4096
    initial_std: words.InitialStd = 0.6
    schedule: words.ScheduleDecay = "linear"
    max_kl: words.MaxKl = 0.02
    cg_steps: words.CgSteps = 10
    cg_damping: words.CgDamping = 0.1
    fisher_fraction: words.FisherFraction = 1.0
    shrink: Shrink = 0.8
    tries: Tries = 10
    margin_rate: Annotated[
        float, About("How fast a margin grows under lasting violations, to tighten the limit. 0 is off.", at_least=0)
    ] = 0.03
    cost_tolerance: Annotated[
        float, About("How far past its slack the line search lets an episode's cost rise.", at_least=0)
    ] = 0.0

    def init_optimiser(self, actor: Actor) -> None:
        return None

    def init_control(self) -> PerCost:
        """The margins."""
        return jnp.zeros(len(self.limits.costs))

    def steer(self, control: PerCost, spending: Spending) -> PerCost:
        aims = self.aims(spending)  # No cost is below an aim of 0, so there a margin could never shrink again.
        return jnp.maximum(0.0, control + self.margin_rate * (spending.cost - aims)) * (aims != 0)

    def improve_within(
        self, learner: SafeLearner, samples: Samples, advantages: Advantages, decay: Scalar, key: PRNGKeyArray
    ) -> tuple[Actor, None, Values]:
        surrogate, spending, max_kl = Surrogate(learner.model.actor, samples), learner.spending, decay * self.max_kl
        # The surrogates are means per step and the limits are sums per episode, so the gap is shared over the steps.
        aims = self.aims(spending)
        gap = (spending.cost - aims + learner.control) / spending.length
        gap = jnp.where((spending.cost == 0) & (aims >= 0), jnp.minimum(gap, 0), gap)  # No margin can ask for less.
        gap *= jnp.sqrt(decay)  # The whole step shrinks, so the last policy does not rest on one noisy estimate.

        gradient = surrogate.gradient(advantages.reward, self.entropy_weight)
        gradients = jnp.stack([gradient, *map(surrogate.gradient, advantages.costs)])
        product = damped(surrogate.fisher_product(self.fisher_fraction, jax.random.split(key)[0]), self.cg_damping)
        solved = jax.lax.map(lambda target: conjugate_gradient(product, target, steps=self.cg_steps), gradients)
        reward, costs = jax.tree.map(lambda rows: rows[0], solved), jax.tree.map(lambda rows: rows[1:], solved)
        proposal = constrained_step(reward, costs, gap, max_kl)

        def measure(params: Vector) -> tuple[Scalar, Scalar, PerCost]:
            new = surrogate.distribution(params)
            gain = surrogate.gain_share(new, advantages.reward, self.entropy_weight)
            rise = jnp.stack([surrogate.gain_share(new, cost) for cost in advantages.costs])
            return surrogate.average.total(gain), surrogate.kl(new), surrogate.average.total(rise)

        tolerance = self.cost_tolerance / spending.length
        search = constrained_search(
            surrogate.params, proposal, measure, gap, max_kl, tolerance=tolerance, shrink=self.shrink, tries=self.tries
        )
        gain, kl, rise = search.measured
        values = {
            "case": proposal.case,
            "unreachable": proposal.unreachable,
            "accepted": search.accepted,
            "backtracks": search.backtracks,
            "gain": gain,
            "kl": kl,
            "kl_multiplier": proposal.kl_multiplier,
            "q": proposal.q,
            "entropy": surrogate.average(surrogate.old.entropy()),
            "gradient_norm": jnp.linalg.norm(gradient),
            "cg_residual": solved.residual.max(),
        }
        values |= by_cost(
            multiplier=proposal.cost_multipliers,
            margin=learner.control,
            gap=gap,
            r=proposal.r,
            s=proposal.s,
            A=proposal.spare_gain,
            B=proposal.spare_kl,
            expected_cost_rise=rise * spending.length,
        )
        return surrogate.unflatten(search.params), None, values
