"""The problem that each variant of HTRPO hands to its step rule."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from surefoot.experience.samples import Samples
from surefoot.networks.network import Inputs
from surefoot.updates.surrogate import Surrogate
from tests.algorithms.hindsight import line
from tests.algorithms.off_policy.learners import slope

pytestmark = pytest.mark.usefixtures("float64")

VARIANTS = {
    "plain": (line.CHOICES, {}),
    "no critic, with the original data": (line.CHOICES, {"critic": False, "keep_original": True}),
    "continuous and unnormalised, with the task's reward": (
        line.NUMBERS,
        {"weighting": "unnormalised", "reward": "task", "entropy_weight": 0.3},
    ),
    "whole-episode weights and the sampled KL": (
        line.CHOICES,
        {"weighting": "whole-episode", "divergence": "sampled", "entropy_weight": 0.3, "critic": False},
    ),
    "arriving at goals that end nothing": (line.CHOICES, {"goals_end": False}),
    "staying at goals that may end nothing": (
        line.CHOICES,
        {"reward": "staying", "keep_original": True, "goals_end": None},
    ),
    "staying, without a critic": (line.CHOICES, {"reward": "staying", "critic": False, "goals_end": False}),
    "staying at goals that end the episode": (line.CHOICES, {"reward": "staying"}),
    "no hindsight and the exact KL": (line.CHOICES, {"goals": 0, "keep_original": True, "divergence": "exact"}),
}


def change_of(size):
    return np.random.default_rng(0).normal(0, 0.2, size)


@dataclasses.dataclass(frozen=True)
class Surveyor:
    """A step rule that stays where it is, and reports what it was shown."""

    def init(self, params):
        return None

    def step(self, problem, state, key):
        change = change_of(len(problem.params))
        gain, kl = problem.measure(problem.params + change)
        curvature = change @ problem.fisher_product(change)
        return problem.params, None, {"gain": gain, "kl": kl, "gradient": problem.gradient, "curvature": curvature}


@pytest.fixture(scope="module", params=VARIANTS)
def surveyed(request, float64):
    """What the update reports, the old actor, the slow pairs, and the slow (gain, KL) of any other actor."""
    spec, settings = VARIANTS[request.param]
    settings = dict(settings)
    goals_end = settings.pop("goals_end", True)
    algorithm = line.htrpo(step_rule=Surveyor(), **settings)
    learner = line.learner_for(algorithm, spec)

    def survey(learner, rollout):
        values = algorithm.update(learner, rollout, line.goals_that(goals_end), key=jax.random.key(0))[1]
        return {name: values[name] for name in ("gain", "kl", "gradient", "curvature", "pairs", "pair_success_rate")}

    actor, pairs = learner.model.actor, line.slow_pairs(algorithm, learner.model, line.LINGERING, goals_end)
    values = jax.device_get(jax.jit(survey)(learner, line.rollout_of(line.LINGERING, spec)))
    return values, actor, pairs, lambda new: line.slow_gain_and_kl(algorithm, pairs, actor, new)


def test_the_gradient_is_that_of_a_slow_loop(surveyed):
    values, actor, _, slow = surveyed
    np.testing.assert_allclose(values["gradient"], slope(lambda new: slow(new)[0], actor), rtol=1e-5, atol=1e-7)


def test_the_gain_and_the_kl_of_another_policy_are_those_of_a_slow_loop(surveyed):
    values, actor, _, slow = surveyed
    new = line.moved(actor, change_of(len(values["gradient"])))
    assert (values["gain"], values["kl"]) == pytest.approx(slow(new), rel=1e-5)


def test_the_fisher_product_is_the_curvature_of_that_kl_with_damping(surveyed):
    values, actor, _, slow = surveyed
    change = change_of(len(values["gradient"]))
    curvature = sum(slow(line.moved(actor, size * change))[1] for size in (-1e-3, 1e-3)) / 1e-6
    assert values["curvature"] == pytest.approx(curvature + line.PLAIN["cg_damping"] * change @ change, rel=1e-4)


def test_the_pairs_that_fail_are_counted_with_those_that_arrive(surveyed):
    values, _, pairs, _ = surveyed
    arrived = [any(step.after == step.goal for step in pair) for pair in pairs]
    assert (values["pairs"], values["pair_success_rate"]) == pytest.approx((len(pairs), np.mean(arrived)))


def test_over_every_action_the_quadratic_kl_is_near_the_kl_and_its_hessian_is_the_fisher_matrix():
    old, new = np.array([0.2, 0.3, 0.5]), np.array([0.25, 0.25, 0.5])
    blank = jax.tree.map(np.zeros_like, line.learner_for(line.htrpo()).model.actor)
    actor, other = (eqx.tree_at(lambda actor: actor.network.head.bias, blank, np.log(p)) for p in (old, new))
    inputs = Inputs((np.zeros((3, 1)),) * 2, np.ones((3, 3), bool))
    samples = Samples(inputs, (np.arange(3)[:, None],), np.ones(3, bool), None, None, 7 * old)

    @jax.jit
    def measured():
        exact, quadratic = (Surrogate(actor, samples, kind) for kind in ("exact", "quadratic"))
        kls = [surrogate.kl(other(inputs)) for surrogate in (exact, quadratic)]

        def by_bias(bias):
            return quadratic.kl(eqx.tree_at(lambda actor: actor.network.head.bias, actor, bias)(inputs))

        at = np.log(old)
        return kls, jax.value_and_grad(by_bias)(at), jax.hessian(by_bias)(at), quadratic.explicit_fisher()

    kls, at_rest, hessian, explicit = measured()
    np.testing.assert_allclose(kls, [0.010068, 0.009965], atol=1e-6)
    np.testing.assert_allclose(ravel_pytree(at_rest)[0], 0, atol=1e-12)
    np.testing.assert_allclose([hessian, explicit[-3:, -3:]], [np.diag(old) - np.outer(old, old)] * 2)
