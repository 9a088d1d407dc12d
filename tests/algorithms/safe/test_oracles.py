"""Whole updates on a made-up rollout, against dense algebra and plain loops."""

import dataclasses
import functools
import types

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.batch import Episode
from surefoot.updates.policy_gradient import CostCritic
from tests.algorithms.on_policy import batches
from tests.algorithms.on_policy.batches import changed, flat, slow_advantages, textbook, tiny, update
from tests.experience.walk import scrambled, walk
from tests.maths.problems import close

REWARD, COST, DELTA, DAMPING = (0.9, 0.8), (0.6, 0.5), 1e-4, 0.1
SHARED = dict(zip(("gamma", "gae_lambda", "cost_gamma", "cost_gae_lambda"), REWARD + COST, strict=True), headroom=0)
NATURAL = {"max_kl": DELTA, "cg_steps": 50, "cg_damping": DAMPING, "fisher_fraction": 1.0, **SHARED}


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64():
        yield


def held_at(price):
    return sf.ProjectedMultiplier(initial=price, rate=1e-30)


def learner_for(algorithm):
    """A learner with the same random weights, whatever the algorithm, and with everything else at rest."""
    shapes = jax.eval_shape(lambda: algorithm.init_learner(walk(), jax.random.key(0)))
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    model = batches.learner_for(tiny(sf.A2C)).model
    critic = dataclasses.replace(model.critic, network=scrambled(model.critic.network, seed=1))
    critics = (CostCritic(critic, blank.cost_critics[0].state),)
    control = jax.jit(lambda: algorithm.init_learner(walk(), jax.random.key(0)).control)()
    return dataclasses.replace(blank, model=model, cost_critics=critics, control=control)


@functools.cache
def problem():
    """A rollout whose copies finish unequal numbers of episodes of unequal length, and its g, b, H, J_c and T̄."""
    learner = learner_for(tiny(sf.CPO))
    model, rollout = learner.model, batches.rollout_for(learner.model)
    steps = rollout.transition
    length = 2 + np.arange(steps.valid.size).reshape(steps.valid.shape)
    rollout = changed(rollout, episode=Episode(steps.episode.reward, length, steps.episode.costs))
    reward = batches.standardised(slow_advantages(model, rollout, *REWARD), steps.valid)
    cost_model = dataclasses.replace(model, critic=learner.cost_critics[0].critic)
    cost = slow_advantages(cost_model, changed(rollout, reward=steps.costs[..., 0]), *COST)
    (g, fisher), (b, _) = (textbook(model, rollout, each) for each in (reward, cost - cost[steps.valid].mean()))
    return types.SimpleNamespace(
        rollout=rollout,
        cost_unit=cost[steps.valid].std(),
        g=np.asarray(g),
        b=np.asarray(b),
        h=np.asarray(fisher) + DAMPING * np.eye(len(g)),
        cost=steps.episode.costs[steps.finished].mean(),
        length=length[steps.finished].mean(),
    )


@functools.cache
def tight():
    """CPO's problem in case 1, solved by the paper's formulas, and a CPO whose limit poses it."""
    known = problem()
    v, w = np.linalg.solve(known.h, known.g), np.linalg.solve(known.h, known.b)
    q, r, s = known.g @ v, known.b @ v, known.b @ w
    c = 0.9 * np.sqrt(2 * DELTA * s)
    a, b = q - r**2 / s, 2 * DELTA - c**2 / s
    lam = np.sqrt(a / b)
    nu = (r + lam * c) / s
    columns = {"case": 1, "gap": c, "q": q, "r": r, "s": s, "A": a, "B": b, "kl_multiplier": lam, "multiplier": nu}
    return (
        tiny(sf.CPO, cost_limit=known.cost - c * known.length, shrink=0.8, margin_rate=0, **NATURAL),
        (v - nu * w) / lam,
        columns,
    )


def moved(algorithm, decay=1.0):
    learner = learner_for(algorithm)
    after, values = update(algorithm, learner, problem().rollout, decay)
    return flat(after.model.actor) - flat(learner.model.actor), values


def test_cpo_takes_the_papers_step_and_logs_its_scalars():
    algorithm, step, columns = tight()
    change, values = moved(algorithm)
    assert {name: float(values[name]) for name in columns} == pytest.approx(columns, rel=1e-6)
    close(change, 0.8 ** values["backtracks"] * step, 1e-8)


def test_cpo_with_no_trust_region_left_stands_still():
    change, values = moved(tight()[0], decay=0.0)
    assert not change.any()
    assert np.isfinite(flat(values)).all()


def test_trpo_lagrangian_at_cpos_multiplier_takes_cpos_step():
    # That step is the KL-normalised one for g − ν·b, so this also shows that 1/(1 + ν) does not change it.
    _, step, columns = tight()
    price, rule = held_at(columns["multiplier"] * problem().cost_unit), sf.NaturalGradient()
    close(moved(tiny(sf.TRPOLagrangian, multiplier=price, step_rule=rule, **NATURAL))[0], step, 1e-8)


@pytest.mark.parametrize("clip_costs", [True, False])
def test_both_forms_of_ppo_lagrangian_start_along_the_lagrangians_gradient(clip_costs):
    settings = {"multiplier": held_at(2), "clip_costs": clip_costs, "epochs": 1, "max_gradient_norm": None}
    algorithm, known = tiny(sf.PPOLagrangian, **settings, **SHARED), problem()
    after, _ = update(algorithm, learner_for(algorithm), known.rollout)
    # After one step, Adam's first moment is a tenth of the loss's gradient.
    close(-10 * flat(after.opt_state.opt_state.mu), (known.g - 2 * known.b / known.cost_unit) / 3, 1e-8)


def test_every_shard_takes_the_step_of_the_whole_batch():
    algorithm, rollout = tight()[0], problem().rollout
    learner = learner_for(algorithm)

    def one(shard):
        return algorithm.update(learner, dataclasses.replace(shard, axis_name="shard"), key=jax.random.key(0))

    shards = jax.tree.map(lambda array: np.stack(np.split(array, 4, axis=1)), rollout)
    results, whole = (
        jax.device_get(jax.jit(jax.vmap(one, axis_name="shard"))(shards)),
        update(algorithm, learner, rollout),
    )
    for i in range(4):
        close(flat(jax.tree.map(lambda array, i=i: array[i], results)), flat(whole), 1e-7)
