import functools

import jax
import numpy as np
import pytest

from surefoot.algorithms.hindsight.pairs import Relabeller
from surefoot.updates.step_rules import TrustRegion
from tests.algorithms.hindsight import line
from tests.algorithms.off_policy.learners import flat, same, slope

pytestmark = pytest.mark.usefixtures("float64")

MAX_KL = 1e-3
ALGORITHM = line.htrpo(step_rule=TrustRegion(accept="guarded_ratio", shrink=0.5), max_kl=MAX_KL, cg_steps=10)


@functools.partial(jax.jit, static_argnums=0)
def _update(algorithm, learner, rollout, decay):
    return algorithm.update(learner, rollout, line.GOALS, decay=decay, key=jax.random.key(0))


def update(algorithm=ALGORITHM, decay=1.0, **rollout):
    """The learner before and after, and what the update reports."""
    learner = line.learner_for(algorithm)
    return learner, *jax.device_get(_update(algorithm, learner, line.rollout_of(**rollout), decay))


@pytest.mark.parametrize("decay", [1.0, 0.1])
def test_the_step_gains_and_goes_to_the_limit_of_the_weighted_mean_kl(decay):
    before, after, values = update(decay=decay)
    pairs = line.slow_pairs(ALGORITHM, before.model)
    gain, kl = line.slow_gain_and_kl(ALGORITHM, pairs, before.model.actor, after.model.actor)
    assert gain > 0
    assert 0.5 < kl / (decay * MAX_KL) < 1.5
    assert (values["gain"], values["kl"], values["goals"], values["skipped"]) == pytest.approx((gain, kl, 4, 0))


def test_the_critic_is_fitted_to_one_step_targets_without_weights():
    before, after, values = update()
    steps = line.steps_of(line.slow_pairs(ALGORITHM, before.model))
    errors = [step.target - line.value(before.model.critic, step.cell, step.goal) for step in steps]
    assert values["value_loss"] * after.model.critic.scale**2 == pytest.approx(np.mean(np.square(errors)), rel=1e-5)
    assert not same(before.model.critic.network.hidden, after.model.critic.network.hidden)


def test_the_normaliser_takes_in_the_real_goals_and_the_achieved_ones():
    moments = update()[1].model.normaliser.moments[1]
    goals = [goal for real, cells, _ in line.WALKS for cell in cells[1:] for goal in (real, cell)]
    assert moments.mean[0] == pytest.approx((sum(goals) + line.MOMENT**2) / (len(goals) + line.MOMENT))


@pytest.mark.parametrize("padding", [2, 7])
def test_what_the_steps_that_were_not_taken_hold_changes_nothing(padding):
    np.testing.assert_allclose(flat(update(padding=padding)[1:]), flat(update()[1:]), atol=1e-8, equal_nan=False)


def test_a_batch_in_which_nothing_moved_is_skipped():
    before, after, values = update(walks=[(5, [cell] * 5, False) for cell in range(4)])
    assert (values["skipped"], values["goals"], values["pairs"]) == (True, 0, 0)
    assert same(*((each.model.actor, each.model.critic, each.critic_state) for each in (before, after)))
    assert np.isfinite(flat(after)).all()


def test_the_policy_gradient_is_one_adam_step_on_the_sum_over_steps_for_each_pair():
    algorithm = line.htrpo(method="policy-gradient", learning_rate=0.02, critic=False)
    before, after, values = update(algorithm, decay=0.5)
    actor, pairs = before.model.actor, line.slow_pairs(algorithm, before.model)
    mass = sum(line.GAMMA**step.t * step.w for step in line.steps_of(pairs))
    gradient = slope(lambda new: line.slow_gain_and_kl(algorithm, pairs, actor, new)[0], actor) * mass / len(pairs)
    assert values["gradient_norm"] == pytest.approx(np.linalg.norm(gradient), rel=1e-5)
    np.testing.assert_allclose(flat(after.model.actor) - flat(actor), 0.01 * np.sign(gradient), rtol=0.02)


@pytest.mark.parametrize("critic", [True, False])
def test_sums_over_a_few_drawn_rows_are_unbiased(critic):
    algorithm, draws = line.htrpo(goals=4, sample_steps=12, critic=critic), 2000
    model = line.learner_for(algorithm).model

    def draw(model, rollout, keys):
        return jax.lax.map(
            functools.partial(algorithm.relabel, Relabeller(rollout, model, line.GOALS, line.GAMMA)), keys
        )

    keys = jax.random.split(jax.random.key(0), draws)
    for_actor, for_critic, _ = jax.device_get(jax.jit(draw)(model, line.rollout_of(), keys))
    assert for_actor.step.shape == (draws, 12)
    expected = np.zeros((3, line.TIME, 5))
    for step in line.steps_of(line.slow_pairs(algorithm, model)):
        discount = line.GAMMA**step.t
        expected[:, step.t, step.goal] += 1, discount * step.w, 0 if critic else discount * step.signal
    found = np.zeros_like(expected)
    for total, rows, factor in zip(
        found, (for_critic, for_actor, for_actor), (1, 1, for_actor.weighted_return), strict=True
    ):
        np.add.at(total, (rows.step // len(line.WALKS), rows.goal[..., 0].astype(int)), rows.weight * factor / draws)
    np.testing.assert_allclose(found, expected, rtol=0.12)


def test_with_every_goal_memory_grows_with_the_steps_and_not_with_their_square(monkeypatch):
    monkeypatch.setattr("surefoot.algorithms.hindsight.pairs._ENTRIES_A_CALL", 2**16)
    algorithm, rollout = line.htrpo(goals=None, sample_steps=256), line.rollout_of(line.WALKS * 1024)

    def relabel(model, rollout):
        return algorithm.relabel(Relabeller(rollout, model, line.GOALS, line.GAMMA), jax.random.key(0))

    used = jax.jit(relabel).lower(line.learner_for(algorithm).model, rollout).compile().memory_analysis()
    # A single flag for each step and goal would take 16,384 bytes a step.
    assert 0 < used.temp_size_in_bytes + used.output_size_in_bytes < 1000 * rollout.first.size


def test_the_rows_that_are_drawn_go_to_the_goals_that_there_are():
    algorithm = line.htrpo(goals=64, sample_steps=128)

    def weights(model, rollout):
        return algorithm.relabel(Relabeller(rollout, model, line.GOALS, line.GAMMA), jax.random.key(0))[0].weight

    assert np.count_nonzero(jax.jit(weights)(line.learner_for(algorithm).model, line.rollout_of(line.WALKS * 4))) > 64
