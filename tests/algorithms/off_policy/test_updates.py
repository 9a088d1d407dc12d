"""Each update against its equations, written out in NumPy and differentiated numerically."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.maths.bounded import Jittered, Squashed
from surefoot.updates.actualization import actualization_error
from tests.algorithms.off_policy.learners import (
    BATCH,
    NOISE,
    PRICES,
    TINY,
    assert_descends,
    flat,
    learner_of,
    made,
    run,
    same,
    updated,
)

S, A, NEXT = BATCH.observation[0], BATCH.action, BATCH.successor[0]
TD3 = TINY | {"policy_delay": 1, "target_noise": 0.4, "target_noise_clip": 0.7}
LIMITS = {"cost_limit": (1, 2)}


def q(critics, state, action):
    return np.concatenate([run(critic, state, action) for critic in critics], axis=-1)


def greedy(actor, state):
    return np.tanh(run(actor, state))


def sampled(actor, state, noise):
    """The action, its log-probability, and the mean squares of the actor's outputs."""
    centre, log_std = np.split(run(actor, state), 2, axis=-1)
    action = np.tanh(centre + np.exp(log_std) * noise)
    stretch = np.exp(log_std) / np.cosh(centre + np.exp(log_std) * noise) ** 2
    density = np.exp(-(noise.astype(float) ** 2) / 2) / np.sqrt(2 * np.pi) / stretch
    return action, np.log(density).sum(axis=-1), np.mean(centre**2) + np.mean(log_std**2)


def price(learner, action):
    return run(learner.cost_critic, S, action) @ PRICES if learner.cost_critic else 0


def assert_critics_regress(before, after, next_value, next_action):
    target = BATCH.reward + BATCH.discount * next_value

    def loss(networks):
        critics, cost_critic = networks
        total = sum(np.mean((run(critic, S, A)[:, 0] - target) ** 2) for critic in critics)
        if cost_critic:
            to_come = run(before.targets.cost_critic, NEXT, next_action)
            for i in range(2):
                cost_target = BATCH.costs[:, i] + BATCH.discount * to_come[:, i]
                total += np.mean((run(cost_critic, S, A)[:, i] - cost_target) ** 2)
        return total

    old, new = ((learner.model.critics, learner.cost_critic) for learner in (before, after))
    assert_descends(loss, old, new, after.critic_opt_state.mu, 0.05)


def assert_actor_descends(loss, before, after):
    assert_descends(loss, before.model.actor, after.model.actor, after.actor_opt_state.mu, 0.02)


def assert_targets_follow(before, after, *names):
    names = {*names, "cost_critic"} if before.cost_critic else set(names)
    assert {name for name, target in vars(after.targets).items() if target is not None} == names
    for name in names:
        online = getattr(after if name == "cost_critic" else after.model, name)
        expected = 0.75 * flat(getattr(before.targets, name)) + 0.25 * flat(online)
        np.testing.assert_allclose(flat(getattr(after.targets, name)), expected, atol=1e-6)


def stepped(algorithm):
    before = learner_of(algorithm)
    return before, updated(algorithm, before)[0]


@pytest.mark.parametrize("limits", [{}, LIMITS], ids=["free", "limited"])
def test_ddpg_fits_its_critic_then_climbs_the_new_one(limits):
    before, after = stepped(sf.DDPG(**TINY, **limits))
    next_action = greedy(before.targets.actor, NEXT)
    assert_critics_regress(before, after, q(before.targets.critics, NEXT, next_action)[:, 0], next_action)

    def loss(actor):
        return np.mean(price(after, greedy(actor, S)) - q(after.model.critics, S, greedy(actor, S))[:, 0])

    assert_actor_descends(loss, before, after)
    assert_targets_follow(before, after, "actor", "critics")


def first(values, axis):
    return values.take(0, axis)


@pytest.mark.parametrize(
    ("settings", "critics", "bootstrap", "guide"),
    [
        ({"variant": "standard"}, 2, np.min, first),
        ({"variant": "max-target"}, 2, np.max, first),
        ({"variant": "actor-on-minimum"}, 2, np.min, np.min),
        ({"variant": "single-critic"}, 1, first, first),
        ({"variant": "standard", "actualization_weight": 3, **LIMITS}, 2, np.min, first),
    ],
    ids=["standard", "max-target", "actor-on-minimum", "single-critic", "limited and actualized"],
)
def test_td3_uses_its_critics_as_its_variant_says(settings, critics, bootstrap, guide):
    before, after = stepped(sf.TD3(**TD3, **settings))
    assert len(after.model.critics) == critics
    unclipped = greedy(before.targets.actor, NEXT) + np.clip(0.4 * NOISE[0], -0.7, 0.7)
    assert np.abs(unclipped).max() > 1, "The minibatch must reach both clips."
    next_action = np.clip(unclipped, -1, 1)
    assert_critics_regress(before, after, bootstrap(q(before.targets.critics, NEXT, next_action), 1), next_action)

    def loss(actor):
        action = greedy(actor, S)
        outcome = 3 * run(after.extra_state.network, S, action)[:, 0] if after.extra_state else 0
        return np.mean(price(after, action) - guide(q(after.model.critics, S, action), 1) - outcome)

    assert_actor_descends(loss, before, after)
    assert_targets_follow(before, after, "actor", "critics")


@pytest.mark.parametrize("limits", [{}, LIMITS], ids=["free", "limited"])
def test_modern_sac_bootstraps_from_the_current_actor_and_learns_its_temperature(limits):
    before, after = stepped(sf.SAC(**TINY, **limits, form="modern", initial_temperature=0.5))
    next_action, next_log_prob, _ = sampled(before.model.actor, NEXT, NOISE[0])
    next_value = q(before.targets.critics, NEXT, next_action).min(axis=1) - 0.5 * next_log_prob
    assert_critics_regress(before, after, next_value, next_action)

    def loss(actor):
        action, log_prob, _ = sampled(actor, S, NOISE[1])
        return np.mean(0.5 * log_prob + price(after, action) - q(after.model.critics, S, action).min(axis=1))

    assert_actor_descends(loss, before, after)
    assert_targets_follow(before, after, "critics")
    excess = np.mean(sampled(before.model.actor, S, NOISE[1])[1] - 2)
    own = after.extra_state
    assert_descends(lambda log: -log * excess, np.log(0.5), own.log_temperature, own.temperature_opt_state.mu, 0.02)


def test_sac_with_a_value_network_bootstraps_from_its_target_and_keeps_its_temperature():
    before, after = stepped(sf.SAC(**TINY, form="value-network"))
    assert_critics_regress(before, after, run(before.targets.state_critic, NEXT)[:, 0], None)

    def soft_value(actor):
        action, log_prob, _ = sampled(actor, S, NOISE[1])
        return q(after.model.critics, S, action).min(axis=1) - 0.2 * log_prob

    def value_loss(network):
        return np.mean((run(network, S)[:, 0] - soft_value(before.model.actor)) ** 2)

    assert_actor_descends(lambda actor: 1e-3 * sampled(actor, S, 0 * S)[2] - soft_value(actor).mean(), before, after)
    assert_descends(
        value_loss, before.model.state_critic, after.model.state_critic, after.extra_state.value_opt_state.mu, 0.05
    )
    assert_targets_follow(before, after, "state_critic")
    assert np.exp(after.extra_state.log_temperature) == pytest.approx(0.2)


def test_deterministic_sac_uses_its_clipped_noisy_action_everywhere_and_no_entropy():
    before, after = stepped(sf.SAC(**TINY, form="deterministic", noise_std=0.3))

    def noisy(actor, state, noise):
        return np.clip(greedy(actor, state) + 0.3 * noise, -1, 1)

    next_action = noisy(before.model.actor, NEXT, NOISE[0])
    assert_critics_regress(before, after, q(before.targets.critics, NEXT, next_action).min(axis=1), next_action)

    def loss(actor):
        value = q(after.model.critics, S, noisy(actor, S, NOISE[1])).min(axis=1)
        return 1e-3 * np.mean(greedy(actor, S) ** 2) - value.mean()

    assert_actor_descends(loss, before, after)
    assert_targets_follow(before, after, "critics")


def constant(network, *outputs):
    blank = jax.tree.map(np.zeros_like, network)
    return eqx.tree_at(lambda found: found.network.head.bias, blank, np.float32(outputs))


def target_of(algorithm, next_values):
    """The target for a reward of 1 at γ = 0.99, read from the loss of critics that answer 0."""
    learner = learner_of(algorithm)
    model, critics = learner.model, learner.model.critics
    actor = constant(model.actor, 0.5, 0.5, *[np.log(0.5)] * 2 * bool(model.actor.action_std.log_std_range))
    model = dataclasses.replace(model, actor=actor, critics=tuple(constant(critic, 0) for critic in critics))
    targets = dataclasses.replace(learner.targets, critics=tuple(map(constant, critics, next_values)))
    batch = dataclasses.replace(BATCH, reward=np.ones_like(BATCH.reward), discount=np.full_like(BATCH.reward, 0.99))
    learner = dataclasses.replace(learner, model=model, targets=targets)
    return np.sqrt(updated(algorithm, learner, batch, np.ones_like(NOISE))[1]["critic_loss"] / len(critics))


@pytest.mark.parametrize(
    ("algorithm", "next_values", "target"),
    [
        (sf.TD3(**TINY, variant="standard"), (10, 8), 8.92),
        (sf.TD3(**TINY, variant="standard"), (8, 10), 8.92),
        (sf.TD3(**TINY, variant="max-target"), (8, 10), 10.9),
        (sf.TD3(**TINY, variant="single-critic"), (10, 8), 10.9),
        (sf.SAC(**TINY, form="modern", temperature=0.1), (10, 8), 8.891929),  # Two entries, each of log π = 0.141770.
        (sf.SAC(**TINY, form="deterministic"), (10, 8), 8.92),
    ],
)
def test_targets_worked_by_hand(algorithm, next_values, target):
    assert target_of(algorithm, next_values) == pytest.approx(target, rel=1e-5)


def test_the_regulariser_worked_by_hand():
    distribution = Squashed(np.float32([0.5]), np.log(np.float32([0.5])))
    assert sf.SAC(form="value-network").regulariser(distribution) == pytest.approx(0.00073045, rel=1e-4)


def test_td3_with_one_critic_no_smoothing_and_no_delay_is_ddpg():
    td3 = sf.TD3(**TINY, variant="single-critic", target_noise=0, policy_delay=1)
    np.testing.assert_allclose(flat(stepped(td3)[1]), flat(stepped(sf.DDPG(**TINY))[1]), atol=1e-6)


def test_the_smoothing_noise_has_its_known_spread():
    noise = np.linspace(-6, 6, 24_001, dtype=np.float32)
    jitter = np.asarray(Jittered(np.zeros_like(noise), 0.1).smoothed(noise, 0.2, 0.5))
    assert np.average(jitter**2, weights=np.exp(-(noise**2) / 2)) ** 0.5 == pytest.approx(0.19774, abs=1e-5)


def movements(algorithm, count, *parts):
    """Whether each part of the learner moved, in each of several updates."""
    learners = [learner_of(algorithm)]
    for _ in range(count):
        learners.append(updated(algorithm, learners[-1])[0])
    return [[not same(part(learners[i]), part(learners[i + 1])) for i in range(count)] for part in parts]


@pytest.mark.parametrize("delay_targets", [True, False])
def test_between_its_steps_the_delayed_actor_does_not_move_even_by_momentum(delay_targets):
    actor, actor_target, critic_targets, *critics = movements(
        sf.TD3(**TINY, policy_delay=2, delay_targets=delay_targets),
        4,
        lambda learner: (learner.model.actor, learner.actor_opt_state),
        lambda learner: learner.targets.actor,
        lambda learner: learner.targets.critics,
        lambda learner: learner.model.critics[0],
        lambda learner: learner.model.critics[1],
    )
    assert actor == actor_target == [False, True, False, True]
    assert critic_targets == (actor if delay_targets else [True] * 4)
    assert critics == [[True] * 4] * 2


def test_targets_that_are_not_delayed_still_move_only_once_in_an_update():
    assert_targets_follow(*stepped(sf.TD3(**TD3, delay_targets=False)), "actor", "critics")


def test_sac_moves_its_targets_at_its_interval():
    algorithm = sf.SAC(**TINY, form="value-network", target_update_interval=2)
    assert movements(algorithm, 3, lambda learner: learner.targets) == [[False, True, False]]


def test_twin_critics_start_apart_and_targets_start_as_copies():
    learner = made(sf.TD3(**TINY))
    assert not same(*learner.model.critics)
    assert same(learner.targets, (learner.model.actor, learner.model.critics))


def test_the_actualization_loss_worked_by_hand():
    loss, gradient = jax.value_and_grad(actualization_error)(1.0, 0.5, 0.2, 10.0)
    assert (loss, gradient) == (pytest.approx(0.64), pytest.approx(-1.6))


def test_the_actualization_network_learns_only_from_the_returns_of_finished_episodes():
    before, after = stepped(sf.TD3(**TD3, actualization_weight=3, actualization_rate=0.3, actualization_scale=4))
    over, network = BATCH.finished, before.extra_state.network
    target = 0.3 * 4 * BATCH.episode_return + 0.7 * run(network, S, A)[:, 0]

    def loss(head):
        changed = eqx.tree_at(lambda found: found.network.head, network, head)
        return np.mean((run(changed, S, A)[:, 0] - target)[over] ** 2)

    heads = (found.network.head for found in (network, after.extra_state.network, after.extra_state.opt_state.mu))
    assert_descends(loss, *heads, 0.05)
