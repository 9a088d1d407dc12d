"""Saving, loading and fine-tuning the policies of this family."""

import dataclasses

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.training.fine_tuning import started_from
from tests.algorithms.off_policy.learners import BATCH, TINY, made, run, same, spec_of
from tests.experience.walk import scrambled

ALGORITHMS = {"ddpg": sf.DDPG(**TINY), "td3": sf.TD3(**TINY, noise_std=0.3)}
ALGORITHMS |= {form: sf.SAC(**TINY, form=form) for form in ("modern", "value-network", "deterministic")}


def model_of(name, seed=0):
    def make():
        if name == "on-policy":
            return Model.make(spec_of(), Architecture((4,), "tanh"), key=jax.random.key(0))
        return made(ALGORITHMS[name]).model

    model = scrambled(jax.eval_shape(make), seed)
    return dataclasses.replace(model, normaliser=jax.tree.map(np.abs, model.normaliser))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_policy_loads_as_it_was_saved_with_its_way_of_sampling(name, tmp_path):
    policy = sf.Policy(model_of(name), deterministic=False)
    sf.save(policy, tmp_path / "policy.safetensors")
    loaded = sf.load(tmp_path / "policy.safetensors")
    assert loaded == policy
    assert jax.tree.structure(loaded.model) == jax.tree.structure(policy.model)


@pytest.mark.parametrize("name", ["td3", "value-network"])
def test_a_policy_acts_and_values_from_raw_observations(name):
    model, raw = model_of(name), BATCH.observation[0]
    moments = model.normaliser.moments[0]
    seen = (raw - moments.mean) / np.maximum(np.sqrt(moments.variance), model.normaliser.least_spread)
    action = np.tanh(run(model.actor, seen)[:, :2])
    values = [run(model.state_critic, seen)] if model.state_critic else [run(q, seen, action) for q in model.critics]
    np.testing.assert_allclose(sf.Policy(model).act(raw), action, atol=1e-4)
    np.testing.assert_allclose(sf.Policy(model).value(raw), np.mean(values, axis=0)[:, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("start", "then"),
    [
        ("ddpg", "td3"),
        ("td3", "ddpg"),
        ("td3", "deterministic"),
        ("modern", "value-network"),
        ("value-network", "modern"),
    ],
)
def test_fine_tuning_takes_what_both_have_and_leaves_the_rest_fresh(start, then):
    old, fresh = model_of(start, seed=1), model_of(then)
    model = started_from(fresh, sf.Policy(old))
    assert same((model.actor, model.normaliser), (old.actor, old.normaliser))
    assert same(model.critics, (*old.critics, *fresh.critics[len(old.critics) :])[: len(fresh.critics)])
    assert model.actor.action_std == fresh.actor.action_std
    assert model.state_critic is fresh.state_critic is None or same(model.state_critic, fresh.state_critic)


@pytest.mark.parametrize(
    ("start", "then", "message"),
    [
        ("on-policy", "modern", "the on-policy family.*its own family"),
        ("td3", "on-policy", "the off-policy family.*its own family"),
        ("td3", "modern", "kind of actor"),
    ],
)
def test_fine_tuning_refuses_an_actor_of_another_kind(start, then, message):
    with pytest.raises(sf.SurefootError, match=message):
        started_from(model_of(then), sf.Policy(model_of(start)))
