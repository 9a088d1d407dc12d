"""The safe family's `step` and `update`, fed directly."""

import dataclasses
import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.experience.episode_cost import EpisodeCost
from surefoot.experience.rollout import collect
from surefoot.settings import settings_of
from tests.algorithms.safe.toys import Steady, Throttles
from tests.experience.walk import Walk

KEY = jax.random.key(0)
SMALL = {"batch_steps": 400, "hidden_sizes": (4,), "critic_epochs": 1, "gamma": 0.99, "gae_lambda": 0.95}
SMALL |= {"initial_std": 1.0, "max_kl": 0.01}
NO_PRICE = sf.ProjectedMultiplier()


def envs_of(env, copies=4, **kwargs):
    return Envs(resolve(env, kwargs)[1], copies)


def updated(algorithm, env=Throttles, **kwargs):
    """The change in the actor after one step, and what the step logged."""
    envs = envs_of(env, **kwargs)

    def once(key):
        before = algorithm.init(envs, 10**6, key)
        after, metrics = algorithm.step(envs, before)
        old, new = (ravel_pytree(state.learner.model.actor)[0] for state in (before, after))
        return new - old, metrics.values

    return jax.jit(once)(KEY)


@pytest.mark.parametrize(
    ("limited", "free"),
    [
        (sf.CPO(cost_limit=1e9, **SMALL), sf.TRPO(**SMALL)),
        (sf.TRPOLagrangian(cost_limit=1e9, multiplier=NO_PRICE, **SMALL), sf.TRPO(**SMALL)),
        (sf.PPOLagrangian(cost_limit=1e9, multiplier=NO_PRICE, **SMALL), sf.PPO(**SMALL)),
    ],
    ids=["cpo", "trpo-lagrangian", "ppo-lagrangian"],
)
def test_a_huge_limit_gives_the_unconstrained_update(limited, free):
    change, expected = updated(limited)[0], updated(free)[0]
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(change, expected, atol=1e-5)


def test_cpo_shares_the_gap_over_an_episodes_steps_and_adds_the_margin():
    algorithm = sf.CPO(cost_limit=8, headroom=0, margin_rate=0.05, **SMALL)
    _, values = updated(algorithm, Steady)
    assert values["margin"] == pytest.approx(0.05 * (10 - 8), rel=1e-4)
    assert values["gap"] == pytest.approx((10 - 8 + 0.1) / 50, rel=1e-4)


def test_the_margin_integrates_violations_and_is_never_negative():
    algorithm, margins = sf.CPO(cost_limit=25, headroom=0, margin_rate=0.05), [jnp.zeros(1)]
    for cost in (35, 30, 5):
        margins.append(
            algorithm.margins_after(margins[-1], dataclasses.replace(EpisodeCost.unknown(1), cost=jnp.array([cost])))
        )
    np.testing.assert_allclose(np.ravel(margins[1:]), (0.5, 0.75, 0))


def test_cpo_far_over_its_limit_takes_a_recovery_step():
    _, values = updated(sf.CPO(cost_limit=0.1, **SMALL))
    assert (values["case"], values["accepted"]) == (0, 1)
    assert values["expected_cost_rise"] < 0
    assert 0 < values["kl"] <= 0.01


@pytest.mark.exhaustive
def test_each_form_of_the_penalty_is_a_different_update():
    priced = {"cost_limit": 0.1, "multiplier": sf.ProjectedMultiplier(initial=1), "learning_rate": 0.01, **SMALL}
    forms = [{}, {"clip_costs": False}, {"penalty": "reward"}]
    first, second, third = (updated(sf.PPOLagrangian(**priced, **form))[0] for form in forms)
    assert min(np.abs(a - b).max() for a, b in [(first, second), (first, third), (second, third)]) > 1e-3
    assert max(first[-1], second[-1], third[-1]) < 0  # Each narrows the spread, which is what costs.


def test_spending_counts_whole_episodes_across_batches_and_keeps_its_last_estimate():
    envs, algorithm = envs_of(Steady), sf.CPO(**SMALL)
    state = jax.jit(partial(algorithm.init, envs, 1))(KEY)
    more = jax.jit(lambda stream: collect(envs.batch(), state.learner.model, stream, 20, KEY))
    stream, episode_cost, seen = state.stream, EpisodeCost.unknown(1), []
    for _ in range(4):
        stream, rollout = more(stream)
        episode_cost = episode_cost.after(rollout)
        seen.append((episode_cost.cost[0], episode_cost.length, episode_cost.known))
    np.testing.assert_allclose(seen, [(4, 20, 0), (8, 40, 0), (10, 50, 1), (10, 50, 1)], rtol=1e-5)


def test_whole_episodes_with_masks_memory_and_no_critic():
    algorithm = sf.CPO(cost_limit=0, critic=False, recurrent=True, memory_size=2, hidden_sizes=(2,), batch_steps=32)
    change, values = updated(algorithm, Walk, kind="masked")
    assert values["gap"] == pytest.approx(0.25)  # A step's cost.
    assert all(np.isfinite(value).all() for value in (change, *values.values()))


@pytest.mark.parametrize("cls", [sf.CPO, sf.TRPOLagrangian, sf.PPOLagrangian])
def test_each_default_is_that_of_the_nearest_class_to_state_it(cls):
    # A dataclass takes a field from its first base, even where that only inherits it and the second restates it.
    for name, setting in settings_of(cls).items():
        nearest = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
        assert setting.default == settings_of(nearest)[name].default, f"Restate {name} in {cls.__name__}."


def test_each_critic_is_in_its_own_units_with_its_own_discount_and_the_price_waits_for_an_episode():
    envs = envs_of(Steady, copies=16)
    settings = {"batch_steps": 16 * 20, "hidden_sizes": (4,), "gamma": 0.9, "cost_gamma": 0.5, "schedule": "constant"}
    algorithm = sf.TRPOLagrangian(cost_limit=0, multiplier=sf.ProjectedMultiplier(rate=0.01), **settings)

    def train(key):
        return jax.lax.scan(lambda state, _: algorithm.step(envs, state), algorithm.init(envs, 1, key), length=60)

    state, metrics = jax.jit(train)(KEY)
    model, seen = state.learner.model, (jnp.full((1, 1), 0.5),)
    assert model.value(seen)[0] == pytest.approx(10, rel=0.02)
    cost_model = dataclasses.replace(model, critic=state.learner.cost_critics[0].critic)
    assert cost_model.value(seen)[0] == pytest.approx(0.4, rel=0.02)
    np.testing.assert_allclose(metrics.values["multiplier"][:4], (0, 0, 0.14, 0.28), rtol=1e-4)


@pytest.mark.parametrize(
    ("env", "limit", "message"),
    [("surefoot/CartPole", 1, r"reported none.*info\[\"cost\"\]"), (Steady, (1, 2), "1 cost.*2 limit")],
)
def test_costs_and_limits_must_match(env, limit, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.train(sf.CPO(cost_limit=limit), env)


@pytest.mark.parametrize("limit", [(), (1,) * 9, float("nan"), "many"])
def test_bad_limits_are_refused(limit):
    with pytest.raises(sf.SurefootError, match="cost_limit"):
        sf.CPO(cost_limit=limit)
