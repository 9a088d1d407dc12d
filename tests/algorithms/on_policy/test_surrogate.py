"""The local problem that a real actor poses."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.networks.network import Inputs
from surefoot.parts import Samples
from surefoot.updates.surrogate import Surrogate, TrustRegionSettings
from tests.algorithms.on_policy.batches import flat, gain_and_kl, learner_for, rollout_for, textbook, tiny
from tests.maths.problems import CHANCES, PAYOUTS, close


def posed(model, rollout, advantage, fraction=1.0, key=None):
    samples = Samples.of(jax.tree.map(jnp.asarray, rollout), model.normaliser, 4)
    surrogate = Surrogate(model.actor, samples)
    settings = TrustRegionSettings(
        max_kl=0.01, entropy_weight=0.3, cg_steps=10, cg_damping=0.1, fisher_fraction=fraction
    )
    return surrogate, surrogate.problem(samples.arrange(advantage), settings, 1.0, key)


def batch(kind, recurrent=False):
    model = learner_for(tiny(sf.TRPO, recurrent=recurrent), kind).model
    return model, rollout_for(model), rollout_for(model).transition.reward


@pytest.mark.parametrize(
    ("kind", "recurrent"),
    [("gaussian", False), ("categorical", False), ("mixed", False), ("masked", False), ("masked", True)],
)
def test_gradient_fisher_and_measurements_match_the_textbook(kind, recurrent):
    model, rollout, advantage = batch(kind, recurrent)
    params, moved = flat(model.actor), jax.tree.map(lambda leaf: 1.1 * leaf, model.actor)

    @jax.jit
    def read(model, rollout, candidates):
        problem = posed(model, rollout, advantage)[1]
        return (
            problem.gradient,
            jax.vmap(problem.fisher_product)(jnp.eye(len(params))),
            jax.vmap(problem.measure)(candidates),
        )

    gradient, damped, (gain, kl) = jax.device_get(read(model, rollout, np.array([params, flat(moved)])))
    expected_gradient, hessian = textbook(model, rollout, advantage, 0.3)
    fisher = damped - 0.1 * np.eye(len(params))
    close(gradient, expected_gradient, 1e-10)
    close(fisher, hessian, 1e-8)
    close(fisher, fisher.T, 1e-12)
    assert np.linalg.eigvalsh(fisher).min() > -1e-12 and np.trace(fisher) > 0.1
    close([gain[0], kl[0]], 0, 1e-14)  # ρ = 1 at θ_old.
    close([gain[1], kl[1]], gain_and_kl(model, moved, rollout, advantage, 0.3), 1e-12)


def test_the_hessian_product_is_that_of_the_objective_at_the_old_parameters():
    model, rollout, advantage = batch("gaussian")
    vector = np.random.default_rng(1).normal(size=flat(model.actor).shape)

    @jax.jit
    def read(model):
        problem = posed(model, rollout, advantage)[1]
        slopes = jax.vmap(jax.grad(lambda at: problem.measure(at)[0]))(problem.params + np.outer([1e-6, -1e-6], vector))
        return problem.hessian_product(vector), (slopes[0] - slopes[1]) / 2e-6

    np.testing.assert_allclose(*read(model), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_subsample_is_whole_valid_rows_drawn_once(recurrent):
    model, rollout, advantage = batch("gaussian", recurrent)
    samples = jax.device_get(jax.jit(Samples.of, static_argnums=2)(rollout, model.normaliser, 4))
    rows, vector = len(samples.valid), np.random.default_rng(1).normal(size=flat(model.actor).shape)

    @jax.jit
    @jax.vmap
    def twice(key):
        return jax.lax.map(posed(model, rollout, advantage, 2 / rows, key)[1].fisher_product, np.array([vector] * 2))

    @jax.jit
    @jax.vmap
    def of_one_row(row):
        return Surrogate(model.actor, jax.tree.map(lambda array: array[None], row)).fisher_product(1.0, None)(vector)

    alone, counts = np.asarray(of_one_row(samples)), samples.valid.reshape(rows, -1).sum(axis=1)
    pairs = [[i, j] for i in np.flatnonzero(counts) for j in np.flatnonzero(counts[:i])]
    possible = np.array([np.average(alone[pair], axis=0, weights=counts[pair]) for pair in pairs]) + 0.1 * vector
    products = np.asarray(twice(jax.random.split(jax.random.key(0), 20)))
    close(products[:, 0], products[:, 1], 0)
    distances = np.abs(products[:, :1] - possible).max(axis=-1)
    close(distances.min(axis=1), 0, 1e-10)
    assert len(set(distances.argmin(axis=1))) > 5


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_explicit_fisher_is_the_mean_outer_product_of_every_valid_steps_score(recurrent, monkeypatch):
    monkeypatch.setattr("surefoot.updates.surrogate._SCORES_AT_ONCE", 13)
    model, rollout, advantage = batch("gaussian", recurrent)

    @jax.jit
    def read(model):
        surrogate, problem = posed(model, rollout, advantage)
        scores = jax.jacfwd(lambda at: surrogate.distribution(at).log_prob(surrogate.samples.action))(problem.params)
        return problem.explicit_fisher(), scores, surrogate.samples.valid

    fisher, scores, valid = jax.device_get(read(model))
    close(fisher, scores[valid].T @ scores[valid] / rollout.transition.valid.sum(), 1e-10)


def test_a_bandit_sampled_in_proportion_gives_the_exact_gradient_and_fisher():
    actor = learner_for(tiny(sf.TRPO, hidden_sizes=()), "categorical").model.actor
    head = dataclasses.replace(actor.network.head, bias=np.log(CHANCES))
    actor = jax.tree.unflatten(jax.tree.structure(actor), jax.tree.leaves(head))
    arms = np.repeat(np.arange(3), [2, 3, 5])
    samples = Samples(Inputs((np.zeros((10, 2)),)), (arms[:, None],), np.ones(10, bool), None, None)

    @jax.jit
    def read(baseline):
        surrogate = Surrogate(actor, samples)
        exact = jax.vmap(surrogate.fisher_product(1.0, None))(jnp.eye(9))
        return surrogate.gradient(PAYOUTS[arms] - baseline)[-3:], surrogate.explicit_fisher(), exact

    for baseline in (0.0, 17.0):
        gradient, explicit, exact = read(baseline)
        close(gradient, [-0.04, -0.36, 0.4], 1e-12)
    close(explicit, exact, 1e-12)
    close(exact[-3:, -3:], np.diag(CHANCES) - np.outer(CHANCES, CHANCES), 1e-12)
