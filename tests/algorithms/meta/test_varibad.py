"""variBAD's loss for its policy, and its updates, on trials that are played once."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from surefoot.algorithms.meta.actor_critic import policy_batch, policy_loss, value_loss
from surefoot.algorithms.meta.parts import Progress, parts_of
from tests.algorithms.meta.believers import (
    KEY,
    LENGTHS,
    RL2,
    ROOM,
    TASKS,
    beliefs_in,
    model_of,
    part,
    played,
    same,
    size_of,
    varibad,
    with_junk,
)

LIMITS = {"policy": 1e-3, "encoder": 2e-3, "decoders": 3e-3}
UPDATE = {"epochs": 2, "minibatch_size": 2 * ROOM, "learning_rate": 0.01, "vae_learning_rate": 0.02}
UPDATE |= dict(zip(("max_gradient_norm", "max_encoder_norm", "max_decoder_norm"), LIMITS.values(), strict=True))
MODES = {
    "joint": {"joint": True, "vae_updates": 4},
    "a2c": {"learner": "a2c", "optimiser": "rmsprop", "vae_updates": 1},
}


@pytest.fixture(scope="module")
def trials():
    return played(model_of())


@functools.cache
def lessons_by(**settings):
    return jax.jit(part(policy_batch, **settings))


@functools.cache
def gradient_by(**settings):
    return jax.jit(jax.value_and_grad(part(policy_loss, **settings), has_aux=True))


def in_reward_units(critic, outputs):
    return critic.targets.mean + np.asarray(critic.scale) * outputs


@pytest.mark.parametrize(
    ("kind", "expected"), [("clipped-huber", 0.7), ("huber", 1.0), ("clipped", 1.805), ("plain", 1.125)]
)
def test_the_four_value_losses(kind, expected):
    assert jax.jit(value_loss, static_argnums=0)(kind, 0.5, 0.0, 2.0, 0.1) == pytest.approx(expected)


@pytest.mark.parametrize(("learner", "error"), [("ppo", 0.7), ("a2c", 2.25)])
def test_the_loss_of_each_learner(trials, learner, error):
    model, batch = jax.device_get(lessons_by()(model_of(), trials))
    valid, sign = trials.transition.valid, np.resize(np.float32([1, -1]), batch.value.shape)
    batch = dataclasses.replace(
        batch, value=batch.value - 0.5, target=batch.value + 1.5, log_prob=batch.log_prob - 0.5, advantage=sign
    )
    (total, values), _ = jax.device_get(gradient_by(learner=learner)(model, with_junk(batch, valid)))
    assert values["value_loss"] == pytest.approx(error, rel=1e-5)
    # Half of the advantages are 1, where the ratio is clipped, and half are −1, where it is not.
    assert values["policy_loss"] == pytest.approx((np.exp(0.5) - 1.1) / 2 if learner == "ppo" else 0, abs=1e-5)
    assert total == pytest.approx(values["policy_loss"] + 0.5 * error - 0.01 * values["entropy"], rel=1e-5)


def test_at_a_ratio_of_one_both_learners_move_the_actor_alike(trials):
    model, batch = lessons_by()(model_of(), trials)
    ppo, a2c = (gradient_by(learner=learner)(model, batch)[1].actor for learner in ("ppo", "a2c"))
    assert size_of(ppo) > 0.01
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), ppo, a2c)


@pytest.mark.parametrize(
    "settings", [{}, {"learner": "a2c", "bootstrap_trials": True}], ids=["ppo", "a2c-bootstrapped"]
)
def test_returns_run_across_episodes_to_the_end_of_the_trial(trials, settings):
    @jax.jit
    def final_values(model):
        belief = jax.tree.map(lambda array: array[:, -1], beliefs_in(model, trials))
        successor = model.normaliser((trials.transition.successor[0][:, -1],))
        inputs = model.embedded(successor, None, np.zeros(6, bool), model.context(belief, None, None))
        return model.critic.to_values(model.critic.network(inputs))

    model, batch = jax.device_get(lessons_by(**settings)(model_of(), with_junk(trials, trials.transition.valid)))
    value, target = (in_reward_units(model.critic, outputs) for outputs in (batch.value, batch.target))
    # Only task 2 ends at a time limit.
    beyond = np.where(TASKS.ravel() == 2, final_values(model_of()), 0) if settings else np.zeros(6)
    advantage, valid = np.zeros(value.shape), trials.transition.valid
    for trial, length in enumerate(LENGTHS):
        later, following = 0.0, beyond[trial]
        for t in reversed(range(length)):
            error = trials.transition.reward[trial, t] + 0.9 * following - value[trial, t]
            advantage[trial, t] = later = error + 0.9 * 0.8 * later
            following = value[trial, t]
    advantage = advantage[valid]
    np.testing.assert_allclose(target[valid], value[valid] + advantage, atol=1e-4)
    scaled = advantage / model.critic.scale if settings else (advantage - advantage.mean()) / advantage.std()
    np.testing.assert_allclose(batch.advantage[valid], scaled, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{}, RL2, {"joint": True, "sample_latent": True, "inputs": ("state", "latent", "belief", "task")}],
    ids=["plain", "rl2", "joint-with-every-input"],
)
def test_first_ratios_are_one_and_only_a_joint_loss_reaches_the_encoder(trials, settings):
    if settings.get("sample_latent"):
        trials = dataclasses.replace(trials, noise=np.random.default_rng(0).normal(size=(6, ROOM, 2)).astype("f"))
    model, batch = lessons_by()(model_of(**settings), trials)
    joint = {"joint": True} if settings else {"learner": "ppo"}
    (_, values), gradient = jax.device_get(gradient_by(**joint)(model, batch))
    assert values["kl"] == pytest.approx(0, abs=1e-9)
    assert all(0 < size_of(leaf) < np.inf for leaf in jax.tree.leaves(parts_of(gradient)["policy"]))
    assert (size_of(gradient.inference.embeddings) > 0) == (size_of(gradient.inference) > 0) == bool(settings)
    assert size_of(gradient.decoders) == 0


def updating_with(**settings):
    algorithm, trials = varibad(**UPDATE, **settings), played(model_of())
    like = jax.eval_shape(algorithm.init_learner, model_of(), trials)
    learner = dataclasses.replace(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like), model=model_of())
    update = jax.jit(
        lambda learner, trials, ready, decay: algorithm.update(learner, trials, ready=ready, decay=decay, key=KEY)
    )

    def once(learner=learner, trials=trials, *, ready=True, decay=1.0):
        return jax.device_get(update(learner, trials, ready, decay))

    return once


@functools.cache
def updating(mode):
    return updating_with(**MODES[mode])


def squares_in(learner, name):
    """An optimiser's running mean of its gradient's squared norm."""
    return sum(leaf.sum() for leaf in jax.tree.leaves(learner.opt_states[name].nu))


def steps_of(learner):
    return [int(learner.opt_states[name].count) for name in LIMITS]


@pytest.mark.parametrize(("joint", "first", "second"), [(False, 9, 13), (True, 11, 17)])
def test_the_steps_that_ppo_asks_for_through_the_warm_up_and_pretraining(monkeypatch, joint, first, second):
    def only_count(loss, model, moments, optimisers, count):
        return Progress(
            {}, {name: moments[name]._replace(count=moments[name].count + count) for name in optimisers}
        ), {}

    monkeypatch.setattr("surefoot.algorithms.meta.varibad.minimise", only_count)
    update = updating_with(joint=joint, vae_updates=4, pretraining_updates=5)
    learner, _ = update(ready=False)
    assert steps_of(learner) == [0, 0, 0]
    learner, _ = update(learner)
    assert steps_of(learner) == [6, first, first]
    assert steps_of(update(learner)[0]) == [12, second, second]


@pytest.mark.parametrize("mode", MODES)
def test_the_warm_up_stores_trials_and_trains_nothing(mode):
    learner, _ = updating(mode)(ready=False)
    assert learner.replay.filled == 6
    for name in ("actor", "inference", "decoders"):
        assert same(getattr(learner.model, name), getattr(model_of(), name))


def test_a_joint_update_steps_every_part_on_each_minibatch_within_its_own_limit():
    learner, _ = updating("joint")()
    assert steps_of(learner) == [6, 6, 6]
    for name, limit in LIMITS.items():
        assert squares_in(learner, name) == pytest.approx((1 - 0.999**6) * limit**2, rel=1e-3)


def test_a2c_takes_one_step_of_each_optimiser_from_the_inputs_that_played():
    learner, values = updating("a2c")()
    for (name, limit), share in zip(LIMITS.items(), (0.01, 0.001, 0.001), strict=True):
        assert squares_in(learner, name) == pytest.approx(share * limit**2, rel=1e-3)
    assert all(leaf.any() for leaf in jax.tree.leaves(learner.opt_states["decoders"].mu))
    assert learner.opt_states["encoder"].count == learner.opt_states["decoders"].count == 1
    assert values["kl"] == pytest.approx(0, abs=1e-9)
    moved = learner.model.inference.head.bias - model_of().inference.head.bias
    np.testing.assert_allclose(np.abs(moved), UPDATE["vae_learning_rate"], rtol=0.01)


@pytest.mark.parametrize(("mode", "still"), [("a2c", False), ("joint", True)])
def test_the_schedule_slows_the_encoder_only_when_it_is_joint(mode, still):
    before, _ = updating(mode)()
    after, _ = updating(mode)(before, decay=0.0)
    assert same(after.model.actor, before.model.actor)
    assert same(after.model.inference, before.model.inference) == still


def test_an_update_ignores_padding_and_hints(trials):
    spoilt = with_junk(trials, trials.transition.valid)
    spoilt = dataclasses.replace(spoilt, view=dataclasses.replace(spoilt.view, hints=np.nan * spoilt.view.hints))
    clean, other = (updating("joint")(trials=each)[0].model for each in (trials, spoilt))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), clean, other)


def test_the_moments_take_in_the_latents_that_the_policy_saw(trials):
    after, before = updating("a2c")()[0].model.moments["latent"], model_of().moments["latent"]
    beliefs = jax.device_get(beliefs_in(model_of(), trials))
    seen = np.concatenate([beliefs.mean, 2 * beliefs.log_std], axis=-1)[:, :-1][trials.transition.valid]
    np.testing.assert_allclose(after.mean, (10 * before.mean + seen.sum(axis=0)) / (10 + len(seen)), atol=1e-5)


def test_the_normaliser_takes_in_the_observations_that_end_episodes(trials):
    """An entry that varies only there would otherwise have no spread, and reach the encoder as ±10."""
    after, before = updating("a2c")()[0].model.normaliser.moments[0], model_of().normaliser.moments[0]
    taken = trials.transition
    seen = np.concatenate([trials.view.observation[0][taken.valid], taken.successor[0][taken.finished]])
    np.testing.assert_allclose(after.mean, (10 * before.mean + seen.sum(axis=0)) / (10 + len(seen)), atol=1e-5)
